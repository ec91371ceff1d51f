"""Two hypotheses about a point of the plane, under which its direction is uniform. Only its magnitude counts."""

from contextlib import suppress

import numpy as np

from estimo.engines.decision.judges import Design, Goal, Judge, Tally
from estimo.engines.decision.line import LineJudge
from estimo.engines.decision.plane import plane_logs, plane_rows
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.text import ElementSource
from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.models.expression import Expr, apply, guard, nodes, number, substitute, symbol

_DIRECTIONS = np.exp(2.4j * np.arange(6))[:, None]
"""Turned by the golden angle, so that no symmetry but that of a circle makes them alike."""


class RingJudge(Judge):
    method = "quadrature"

    def __init__(self, rivals: Rivals, radial: LineJudge) -> None:
        super().__init__(rivals)
        self._radial, self.slack = radial, radial.slack

    def split(self, levels: Array) -> Tally:
        return self._radial.split(levels)

    def landmarks(self) -> Array:
        return self._radial.landmarks()

    def level_for(self, goal: Goal) -> float:
        return self._radial.level_for(goal)

    def solve(self, goal: Goal) -> Design:
        return super().solve(goal).untied(1e-9)


def ring_judge(rivals: Rivals) -> Judge | None:
    if (logs := plane_logs(rivals)) is None or any(map(_may_hide_a_spot, logs)):
        return None
    drawn = np.vstack([source.draw(4, np.random.default_rng(0)) for source in rivals.sources])
    if not _is_round(rivals, np.linalg.norm(drawn, axis=1)):
        return None
    x = symbol("x")
    around = apply("log", 2 * np.pi * x) + guard(x > 0)
    sources = [ElementSource(substitute(log, {"u": x, "v": number(0)}) + around, False) for log in logs]
    with suppress(PrecisionError):
        radial = LineJudge(Rivals(sources))
        radii = np.concatenate(
            [one.masses.edges[1 :: len(one.masses.edges) // 16 + 1] for one in sources if one.masses]
        )
        return RingJudge(rivals, radial) if _is_round(rivals, radii) else None
    return None


def _may_hide_a_spot(log: Expr) -> bool:
    """A component of a mixture, or a piece of a density, could lie between the directions that are compared."""
    return any(
        node.op in ("logsum", "lt", "le") or (node.op == "integral" and node.value.discrete) for node in nodes([log])
    )


def _is_round(rivals: Rivals, radii: Array) -> bool:
    points = radii * _DIRECTIONS
    logs = rivals.logs(plane_rows(rivals, points.real, points.imag)).reshape(2, *points.shape)
    return bool(np.allclose(logs, logs[:, :1], 1e-12, 1e-11))

"""Summits at kinks and on constraints, as the limit of smooth problems: kinks are rounded, and constraints repel."""

from dataclasses import replace

import numpy as np

from estimo.engines.jumps import can_jump
from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.diagnosis import diagnose, mark_pinpoints
from estimo.engines.likelihood.forms import Piece, joined, kinks
from estimo.engines.likelihood.landscape import Landscape, Terrain
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.surface import Outcome, Summits, Surface
from estimo.engines.likelihood.tape import Data, Tape
from estimo.inputs import Array
from estimo.models.expression import Expr, apply, nodes, symbol

_SOFTNESS = symbol("#softness")
_STAGES = 0.1 ** np.arange(1.3, 12)
_TELLING = 4
"""The stage at which a direction without curvature stands out best from rounding."""


class Smoothing:
    def __init__(self, region: Region, complex_symbols: frozenset[str]) -> None:
        found = kinks(region.body, region.unknowns, complex_symbols)
        self.is_needed, self.has_kinks = bool(found or region.margins), bool(found)
        self._has_jumps = can_jump(region.body, region.unknowns)
        gaps = {node: node.args[0] if node.op == "abs" else node.args[0] - node.args[1] for node, _ in found}
        widths = {node: symbol(f"#width {place}") for place, node in enumerate(gaps)}
        groups = dict(found)
        sizes = [Piece(apply("abs", gap), groups[n]).mean() for n, gap in gaps.items()]
        self._names = [_SOFTNESS.value, *(width.value for width in widths.values())]
        self._sizes = Tape(sizes, region.unknowns)
        barrier = joined(Piece(apply("log", margin), group) for margin, group in region.margins)
        body = _rounded(region.body, widths) + _SOFTNESS * barrier
        self._landscape = Landscape(body / _SOFTNESS, joined(region.others), region.unknowns, complex_symbols)

    def follow(self, surface: Surface, rows: Array, starts: Array) -> Summits:
        """The summits that are reached from starts strictly inside the constraints."""
        sizes, each = self._sizes.table(surface.data, rows, starts), np.arange(len(rows))
        values = np.column_stack([each, np.where(sizes > 0, sizes, 1.0)])
        before, point, holds, path = starts, starts, [], []
        for stage, softness in enumerate(_STAGES):
            values[:, 0] = softness
            data = Data(surface.data.given(rows, self._names, values))
            soft = Terrain(
                self._landscape, data, surface.low[rows], surface.high[rows], surface.is_scale, surface.periods
            )
            if stage > 1:  # near its end the path is a straight line
                ahead = np.clip(point + 0.1 * (point - before), soft.low, soft.high)
                before, point = (
                    point,
                    np.where((soft.heights(each, ahead) > soft.heights(each, point))[:, None], ahead, point),
                )
            ends = climb(soft, each, point, 40 if stage else 200, near=1e-3 if stage else None)
            if not stage:
                first = ends = diagnose(soft, each, ends)
            if stage in (0, _TELLING):
                _, _, slope, curvature = soft.expand(each, ends.point)
                holds.append((softness * curvature, softness * np.abs(slope)))
                is_pinned = (ends.point == soft.low) | (ends.point == soft.high)
            if stage < 2:
                before = point
            point = ends.point
            path.append(point)
            if not first.is_found.any():
                break
            if stage < 3:
                sizes = self._sizes.table(surface.data, rows, point)
                values[:, 1:] = np.where(sizes > 0, sizes, values[:, 1:])
        point = np.where(first.is_found[:, None], _limit(surface, rows, path), first.point)
        height = surface.heights(rows, point)
        if self._has_jumps:  # smoothing leaves those as they are, so that the path may have stalled at one
            first.outcome[first.is_found] = Outcome.UNSETTLED
        if len(holds) > 1:
            stiffnesses = (_stiffness(*hold, is_pinned) for hold in holds)
            first.outcome[first.is_found & _has_faded(*stiffnesses)] = Outcome.NOT_UNIQUE
        found = replace(first, point=point, height=height, noise=first.noise * _STAGES[0] + 1e-10)
        return mark_pinpoints(surface, rows, found)


def _limit(surface: Surface, rows: Array, path: list[Array]) -> Array:
    """The end of a path. It nears a constraint that barely binds only as the root of the softness, so look ahead."""
    if len(path) < len(_STAGES):
        return path[-1]
    (before, last), root = np.diff(path[-3:], axis=0), 0.1**0.5
    slow = (last - 0.1 * before) * root / (root - 0.1)
    ahead = path[-1] + 0.999 * (slow * root / (1 - root) + (last - slow) / 9)
    ahead = np.clip(ahead, surface.low[rows], surface.high[rows])
    is_better = (np.abs(last / before - root) < 0.01).any(axis=1) & np.isfinite(surface.heights(rows, ahead))
    return np.where(is_better[:, None], ahead, path[-1])


def _rounded(body: Expr, widths: dict[Expr, Expr]) -> Expr:
    result: dict[Expr, Expr] = {}
    for node in nodes([body]):
        args = [result[arg] for arg in node.args]
        if node in widths:
            gap = args[0] if node.op == "abs" else args[0] - args[1]
            size = (gap**2 + (_SOFTNESS * widths[node]) ** 2) ** 0.5
            result[node] = (
                size if node.op == "abs" else 0.5 * (args[0] + args[1] + (size if node.op == "max" else -size))
            )
        else:
            result[node] = apply(node.op, *args, value=node.value) if args else node
    return result[body]


def _stiffness(curvature: Array, slope: Array, is_pinned: Array) -> Array:
    """What holds an unknown on its bound is the slope, where for the others it is the curvature."""
    firmness = np.where(slope > 0, slope, np.einsum("cii->ci", curvature))
    crossed = is_pinned[:, :, None] | is_pinned[:, None]
    return np.where(crossed, (firmness * is_pinned)[:, None] * np.eye(slope.shape[1]), curvature)


def _has_faded(first: Array, later: Array) -> Array:
    """Whether the curvature in some direction vanishes with the softness."""
    unit = np.sqrt(np.abs(np.einsum("cii->ci", first)))
    first, later = (
        np.nan_to_num(part / unit[:, :, None] / unit[:, None], posinf=0, neginf=0) for part in (first, later)
    )
    ratios = np.linalg.eigvals(np.linalg.pinv(first, hermitian=True) @ later)
    return np.abs(ratios).min(axis=1) < 2e-3

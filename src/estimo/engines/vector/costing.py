"""The optimum, to 1e-8, of a cost that does not split over the parts of the target."""

import numpy as np

from estimo.engines.stencils import quadratic, stencil
from estimo.engines.vector.cubature import TOLERANCE, Cubature
from estimo.engines.vector.decisions import PartsCost
from estimo.engines.vector.space import Space
from estimo.inputs import Array

_NUDGE = 2.0**-20
_MOST_STEPS = 12


def settle_estimate(smooth: Cubature, cost: PartsCost, start: Array, spread: Array, hessian: Array) -> Array | None:
    """Newton's method on one observation's expected cost, from a nearby start and a rough Hessian in units of `spread`.

    Most kinks of a cost pass through the estimate, so if smooth grids fail they are cut there. None if that fails too.
    """
    estimate, size, space = start, len(start), smooth.space
    nudge = np.maximum(_NUDGE * spread, 2**10 * np.spacing(np.abs(start)))
    cut, before, tolerance = False, None, TOLERANCE
    for _ in range(_MOST_STEPS):
        cuts = {name: estimate[[part]] for part, name in enumerate(space.chart.unknowns.parts)}
        cubature = Cubature(Space(space.chart, space.data, cuts=cuts)) if cut else smooth
        ends = estimate + np.vstack([np.diag(nudge), -np.diag(nudge)])

        def functions(parts: list[Array], _: Array, ends: Array = ends) -> list[Array]:
            s = np.stack(np.broadcast_arrays(*parts), axis=-1)
            forward, backward = np.split(np.array([cost(s, end) for end in ends]), 2)
            return [
                forward[0],
                *(
                    (a - b) / (ends[i, i] - ends[size + i, i])
                    for i, (a, b) in enumerate(zip(forward, backward, strict=True))
                ),
            ]

        found = cubature.integrate(functions, tolerance=tolerance, patience=5 if cut else 2)
        if not found.resolved[0]:
            if cut:
                return None
            cut, tolerance = True, 1e-4
            continue
        slope = found.means[1:, 0] * spread
        if before is not None and (change := slope - before[1]) @ (moved := before[0]) > 0:
            bent = hessian @ moved
            hessian = hessian + np.outer(change, change) / (change @ moved) - np.outer(bent, bent) / (moved @ bent)
        step = -np.linalg.lstsq(hessian, slope)[0]
        estimate, before = estimate + spread * step, (step, slope)
        size_of_step = np.abs(step / np.maximum(1, 1e-2 * np.abs(estimate) / spread)).max()
        if tolerance == TOLERANCE and size_of_step < 2e-7:  # the Hessian is right to a few parts in a hundred
            return estimate
        tolerance = max(min(tolerance, size_of_step / 100), TOLERANCE)
    return None


def rough_hessian(values: Array, weights: Array, cost: PartsCost, estimate: Array, spread: Array) -> Array:
    risks = np.array([cost(values, estimate + 0.1 * spread * offset) @ weights for offset in stencil(len(estimate))])
    return np.nan_to_num(quadratic(risks, len(estimate))[1] / 0.01, posinf=0.0, neginf=0.0)

"""The global search, on a few thousand draws."""

import numpy as np

from estimo.costs import Cost
from estimo.engines.constrained.families import Family
from estimo.engines.constrained.frames import Frame, Sample, typical
from estimo.engines.gaussian.algebra import lengths, or_one
from estimo.engines.stencils import descend
from estimo.inputs import Array
from estimo.lazy import optimize

_GUESSES, _SCREENING, _FOLLOWED, _FINALISTS = 400, 256, 8, 3


def promising(family: Family, cost: Cost, sample: Sample) -> list[Array]:
    """Local minima of the mean cost, the best first, of which draws cannot rule out that they are the least."""
    size, few = len(family.names), sample.head(_SCREENING * (1 + len(family.names) // 4))
    if len(family.linear) == size:
        starts = [
            _fit_linear(family, np.zeros(size), sample, rounds) for rounds in (1, 8)[: 1 + (cost.kind != "squared")]
        ]
        if cost.kind == "squared":
            return starts
    else:
        starts = []
    if not starts or not (cost.kind and any(_mean_cost(family, cost, w, sample) < np.inf for w in starts)):
        guesses = _guesses(family, few)
        order = np.argsort(_mean_costs(family, cost, guesses, few), kind="stable")
        starts += [guesses[place] for place in order[: 2 if starts else _FOLLOWED]]
    found = [_descend(family, cost, w, sample) for w in starts if _mean_cost(family, cost, w, sample) < np.inf]
    return _finalists(family, cost, found, sample)


def _costs(family: Family, cost: Cost, w: Array, sample: Sample) -> Array:
    return cost(sample.s, family.values(w, sample.x)).sum(axis=1)


def _mean_costs(family: Family, cost: Cost, points: Array, sample: Sample) -> Array:
    return np.fmin(cost(sample.s, family.many(points, sample.x)).sum(axis=2).mean(axis=1), np.inf)


def _mean_cost(family: Family, cost: Cost, w: Array, sample: Sample) -> float:
    return float(_mean_costs(family, cost, w[None], sample)[0])


def _guesses(family: Family, sample: Sample) -> Array:
    """Values on every scale that the units of s and x suggest, with the linear parameters fitted."""
    rng, size = np.random.default_rng(0), len(family.names)
    x = sample.x.real if sample.x.size else sample.s
    s_unit, x_unit = (typical(part - np.median(part, axis=0)) or typical(part) or 1.0 for part in (sample.s, x))
    scales = np.outer([1, s_unit], [1, x_unit, 1 / x_unit, x_unit**2, x_unit**-2]).ravel()
    shape, numbers = (_GUESSES, size), np.arange(_GUESSES)
    w = rng.choice(scales, shape, p=np.array([4, 3, 3, 1, 1, 3, 0, 3, 0, 1]) / 19)
    w = w * np.exp(rng.normal(0, 1.2, shape)) * rng.choice([1, 1, -1], shape)
    places = np.where(rng.random(shape) < 0.7, rng.choice(x.ravel(), shape), rng.choice(sample.s.ravel(), shape))
    w = np.where(rng.random(shape) < np.where(numbers % 8, 0.25, 1)[:, None], places, w)
    w[0] = 1
    for number in numbers[numbers % 4 < 3] if 0 < len(family.linear) < size else ():
        w[number] = _fit_linear(family, w[number], sample, 1)
    return w


def _fit_linear(family: Family, w: Array, sample: Sample, rounds: int) -> Array:
    """Least squares in the linear parameters. Further rounds move it towards the least absolute error."""
    linear, w, weights = list(family.linear), w.copy(), np.ones(sample.s.size)
    w[linear] = 0
    design = family.slopes(w, sample.x)[..., linear].reshape(-1, len(linear))
    gap = (sample.s - family.values(w, sample.x)).ravel()
    if np.isfinite(design).all() and np.isfinite(gap).all():
        unit = or_one(lengths(design.T))
        for _ in range(rounds):
            w[linear] = np.linalg.lstsq(design / unit * weights[:, None], gap * weights, rcond=1e-14)[0] / unit
            if rounds > 1:
                error = np.abs(gap - design @ w[linear])
                weights = np.maximum(error, 0.1 * typical(error) or 1) ** -0.5
    return w


def _descend(family: Family, cost: Cost, w: Array, sample: Sample) -> Array:
    """To within the noise of the draws, in frames that follow the descent."""
    size, least = len(w), _mean_cost(family, cost, w, sample)
    for _ in range(12):
        axes, costs = Frame(family, w, sample).axes, _costs(family, cost, w, sample)
        unit = np.abs(costs - np.median(costs)).mean() or abs(least) or 1.0

        def gains(steps: Array, w: Array = w, axes: Array = axes, least: float = least, unit: float = unit) -> Array:
            return np.clip((_mean_costs(family, cost, w + steps @ axes.T, sample) - least) / unit, -1e6, 1e6)

        if size <= 3 or not family.has_slopes or cost.kind == "hit_or_miss":
            step = descend(gains, np.zeros(size), 2 * np.eye(size), 0.005, rounds=max(3, 40 // size))
        else:
            options = {"gtol": 3e-3, "eps": 1e-5, "maxiter": 30}
            step = optimize.minimize(lambda u: gains(u[None])[0], np.zeros(size), method="BFGS", options=options).x
        if (gain := gains(step[None])[0]) < 0:
            w, least = w + axes @ step, least + gain * unit
        if not -1e6 < gain < -3e-3:
            break
    return w


def _finalists(family: Family, cost: Cost, found: list[Array], sample: Sample) -> list[Array]:
    """Of minima that give the same estimates, as by a change of two signs, the most positive is kept."""
    kept: list[tuple[Array, Array, Array]] = []
    for w in sorted(found, key=lambda w: _mean_cost(family, cost, w, sample)):
        estimates, costs = family.values(w, sample.x), _costs(family, cost, w, sample)
        near = 0.05 * typical(sample.s - estimates)
        twin = next((i for i, (_, other, _) in enumerate(kept) if np.abs(estimates - other).mean() <= near), None)
        if twin is not None:
            if np.sign(w).tolist() > np.sign(kept[twin][0]).tolist() and (np.abs(w) < 2 * np.abs(kept[twin][0])).all():
                kept[twin] = w, *kept[twin][1:]
        elif not kept or (costs - kept[0][2]).mean() < 4 * (costs - kept[0][2]).std() / len(costs) ** 0.5:
            kept.append((w, estimates, costs))
    return [w for w, *_ in kept[:_FINALISTS]]

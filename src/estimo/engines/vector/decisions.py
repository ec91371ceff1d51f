"""The estimate of least mean cost over a sample, for any cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimo.costs import Cost, couples_parts
from estimo.engines.stencils import descend, quadratic, stencil
from estimo.engines.vector.samples import Sample, Summary
from estimo.errors import ModelError, NoEstimate
from estimo.inputs import Array

_SURVEYED, _FINALISTS = 2048, 4
_FAR = np.exp2(np.r_[0:8, 8:44:4])
PartsCost = Callable[[Array, Array], Array]
"""A cost of targets and estimates that have their real parts on a last axis."""


class Decision(NamedTuple):
    value: Array
    stderr: Callable[[], Array]
    """It takes longer than the value, and is not always wanted."""


@dataclass(frozen=True, eq=False)
class Components:
    """How the real parts of a target make up its components."""

    mix: Array
    """A row for each component, with a 1 for its real part and a 1j for any imaginary part."""
    is_vector: bool

    @classmethod
    def of(cls, complex_flags: list[bool], is_vector: bool) -> "Components":
        axes = np.eye(len(complex_flags))
        parts = [unit * axis for axis, flag in zip(axes, complex_flags, strict=True) for unit in (1, 1j)[: 1 + flag]]
        return cls(np.array(parts).T, is_vector)

    @property
    def is_complex(self) -> bool:
        return self.mix.dtype.kind == "c"

    def join(self, parts: Array) -> Array:
        values = parts @ self.mix.T if self.is_complex else parts
        return values if self.is_vector else values[..., 0][()]

    def join_sizes(self, parts: Array) -> Array:
        """Standard deviations and errors add in quadrature."""
        sizes = np.hypot.reduce(np.where(self.mix != 0, parts[..., None, :], 0), axis=-1)
        return sizes if self.is_vector else sizes[..., 0][()]

    def split(self, values: Array) -> Array:
        """From components on a last axis, even if there is only one."""
        if not self.is_complex:
            return values.real
        which, is_imaginary = np.abs(self.mix).argmax(axis=0), self.mix.imag.any(axis=0)
        return np.where(is_imaginary, values.imag[..., which], values.real[..., which])

    def on_parts(self, cost: Cost) -> PartsCost:
        def call(s: Array, est: Array) -> Array:
            values = cost(self.join(s), self.join(est))
            if values.imag.any():
                raise ModelError(f"The cost {cost} is complex. Write it in abs(s - est), or with re and im.")
            return values.real.sum(axis=-1) if self.is_vector and not cost.is_joint else values.real

        return call

    def separate(self, cost: Cost, typical: Callable[[], Array]) -> list[Cost] | None:
        """A cost for each part, if the cost is their sum. That is tried about some `typical` rows of parts."""
        size = self.mix.shape[1]
        if not couples_parts(cost, self.is_complex):
            return [cost] * size
        rows, whole, rng = typical(), self.on_parts(cost), np.random.default_rng(0)
        base = np.sort(rows, axis=0)[len(rows) // 2]

        def alone(part: int, s: Array, est: Array) -> Array:
            pair = np.tile(base, (2, len(s), 1))
            pair[:, :, part] = s, est
            return whole(*pair)

        s, est = base + (rng.choice(rows, (2, 512)) - base) * np.repeat([1, 1, 4, 30], 128)[:, None]
        terms = np.array([alone(part, s[:, part], est[:, part]) for part in range(size)])
        terms = np.vstack([terms, -whole(s, est), (1 - size) * whole(base[None], base[None]) + np.zeros(len(s))])
        known = np.isfinite(terms).all(axis=0)
        if not known[:256].all() or (np.abs(terms.sum(axis=0)) > 1e-12 * np.abs(terms).sum(axis=0))[known].any():
            return None
        return [Cost(cost.label, lambda s, est, part=part: alone(part, s, est)) for part in range(size)]  # type: ignore[misc]


def summarised(sample: Sample, summaries: list[Summary]) -> Decision:
    return Decision(np.array([*map(sample.value, summaries)]), lambda: np.array([*map(sample.stderr, summaries)]))


def decide(sample: Sample, cost: Cost, components: Components, finest: float) -> Decision:
    """The optimum of each part. One that is searched for jointly is found to `finest` of the sample's spread."""
    costs = components.separate(cost, lambda: sample.thinned(256).values)
    if costs is None:
        return search(sample, components.on_parts(cost), cost.label, finest)
    if cost.kind:
        return summarised(sample, [sample.optimum(part, cost) for part in range(len(costs))])
    found = []
    for part, own in enumerate(costs):
        alone = Sample(sample.values[:, [part]], sample.weights, sample.batches)
        found.append(search(alone, Components.of([False], False).on_parts(own), cost.label, finest))
    return Decision(np.hstack([one.value for one in found]), lambda: np.hstack([one.stderr() for one in found]))


def spread_of(sample: Sample) -> Array:
    """A width for each column that heavy tails do not inflate, and that is never zero."""
    low, high = np.transpose([sample.quantile(part, np.array([0.16, 0.84])) for part in range(sample.values.shape[1])])
    whole = np.ptp(sample.values, axis=0)
    return np.where(high > low, (high - low) / 2, np.where(whole > 0, whole, np.where(low != 0, np.abs(low), 1.0)))


def _risks(sample: Sample, cost: PartsCost) -> Callable[[Array], Array]:
    """From rows of estimates to their mean costs, which are infinite where the cost is not defined."""
    held = sample.weights > 0
    values, weights = sample.values[held], sample.weights[held]
    run = max(1, 2**16 // values.size)

    def risks(estimates: Array) -> Array:
        found = [cost(values, estimates[at : at + run, None]) @ weights for at in range(0, len(estimates), run)]
        return np.where(np.isnan(risk := np.hstack(found)), np.inf, risk)

    return risks


def search(sample: Sample, cost: PartsCost, label: str, finest: float) -> Decision:
    """Try estimates across the sample and far beyond it, then descend from the best that lie apart."""
    few, size = sample.thinned(_SURVEYED), sample.values.shape[1]
    spread, centre = spread_of(few), np.hstack([few.quantile(part, 0.5) for part in range(size)])
    frame, rough, fine = np.diag(spread), _risks(few, cost), _risks(sample, cost)
    inner = few.thinned(256).values
    inner = np.vstack([centre, inner, (inner + np.roll(inner, 1, axis=0)) / 2])
    outer = np.vstack(
        [*(centre + sign * far * frame for far in _FAR for sign in (-1, 1)), np.outer([0, 0.5, 1], [1] * size)]
    )
    finalists = _finalists(inner, rough(inner), spread) + _finalists(outer, rough(outer), spread)[:1]
    if not finalists:
        raise NoEstimate(f"The cost {label} is infinite or undefined for some draws, at every estimate tried.")
    found = np.array([descend(rough, start, frame, 0.01) for start in finalists])
    risks = fine(found)
    # As in quadrature, a minimum among the target's values is kept, whatever the cost does beyond them.
    within = ((found >= sample.values.min(axis=0)) & (found <= sample.values.max(axis=0))).all(axis=1)
    start = found[np.where(within | ~(within & (risks < np.inf)).any(), risks, np.inf).argmin()]
    if size == 1:
        start = _zoom(fine, start, spread)
    candidates = np.vstack([descend(fine, start, frame / (1 if size > 1 else 64), finest), *finalists])
    risks = fine(candidates)
    # A cost such as s != est rewards only the values that were drawn.
    value = candidates[risks.argmin() if risks.min() < risks[0] - 1e-9 * abs(risks[0]) else 0]
    if not np.isfinite(risks.min()) or (np.abs(value - centre) > _FAR[-2] * spread).any():
        raise NoEstimate(f"The expected cost {label} has no finite minimum. Check its sign, and where it is defined.")

    def by_batch(estimates: Array) -> Array:
        return np.array(
            [sample.by_batch(np.where(sample.weights > 0, cost(sample.values, one), 0)) for one in estimates]
        )

    def halves(estimates: Array) -> Array:
        return (sample.halves @ by_batch(estimates).T) / (sample.halves @ sample.masses)[:, None]

    return Decision(value, lambda: stderr_of_minimum(fine, halves, value, spread, sample.size))


def _finalists(trials: Array, risks: Array, spread: Array) -> list[Array]:
    found: list[Array] = []
    while len(found) < _FINALISTS and risks.min() < np.inf:
        found.append(trials[risks.argmin()])
        risks = np.where((np.abs(trials - found[-1]) < 0.3 * spread).all(axis=1), np.inf, risks)
    return found


def _zoom(risks: Callable[[Array], Array], start: Array, spread: Array) -> Array:
    """A cost with jumps gives a sample a ragged risk, in which a descent would stop at the first dip."""
    for reach in (0.5, 0.06):
        trials = start + reach * spread * np.linspace(-1, 1, 33)[:, None]
        start = trials[risks(trials).argmin()]
    return start


def stderr_of_minimum(
    whole: Callable[[Array], Array], halves: Callable[[Array], Array], value: Array, spread: Array, draws: float
) -> Array:
    """How far a minimum moves, by one Newton step, when half of the draws are used. `halves` gives a row for each."""
    size, near = len(value), min(draws ** (-1 / 3), 0.25)  # a ragged risk is rough down to this scale
    for wide in (0.25, near):
        hessian = quadratic(whole(value + wide * spread * stencil(size)), size)[1] / wide**2
        if np.isfinite(hessian).all():
            break
    free = np.isfinite(np.diag(hessian))
    points = value + near * spread * np.vstack([np.eye(size)[free], -np.eye(size)[free]])
    error = near * spread / 4  # for a minimum against the edge of where the cost is defined
    if free.any():
        forward, backward = np.split(halves(points) - whole(points), 2, axis=1)
        if not np.isfinite(forward - backward).all():
            return np.full(size, np.inf)
        inverse = np.linalg.pinv(np.nan_to_num(hessian[np.ix_(free, free)], posinf=0.0, neginf=0.0), hermitian=True)
        error[free] = spread[free] * np.sqrt(np.mean(((forward - backward) / (2 * near) @ inverse) ** 2, axis=0))
    return error

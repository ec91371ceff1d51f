"""Noise variances by maximum likelihood: Fisher scoring on the innovations, with the variances kept from below 0."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from estimo.engines.gaussian.algebra import EPSILON, lengths
from estimo.errors import DataError, EstimoError, ModelError, NoEstimate, PrecisionError, listing, suggest
from estimo.filters.kalman.diffuse import diffuse_states, regress, was_strained
from estimo.filters.kalman.passes import Job, new_work, surprises
from estimo.filters.kalman.system import System
from estimo.inputs import Array
from estimo.kernels.kalman_layout import LOGLIK, OWNER
from estimo.lazy import optimize

_MOST_STEPS = 300
_NUDGE = 1e-6
_MOST_GAIN_LEFT = 1e-4
"""At which a search may stall. It is then within a hundredth of a standard error."""


class Variances(NamedTuple):
    system: System
    names: list[str]
    params: Array
    stderr: Array
    loglik: float


class _Point(NamedTuple):
    """Trial variances, and the innovations that they give, with the variances of those."""

    params: Array
    loglik: float
    surprises: Array
    spreads: Array
    freedom: Array | None = None
    """The share of each that tells of the variances, where some is spent on the diffuse states."""


def _groups(system: System) -> dict[str, tuple[Array, float]]:
    """For each set of correlated noises: where its sources' weights lie in the packed model, and its first variance."""
    groups = {}
    for name in "QR":
        root = system.part(name)
        size = root.shape[-2]
        root = root.reshape(-1, size, size + 1)
        places = system.places[name][0] + np.arange(size, root.size, size + 1).reshape(-1, size)
        variances = (root[..., :-1] ** 2 * root[..., -1:]).mean(axis=0).sum(axis=0)
        component = np.arange(size) // system.pair
        linked = (root[..., :-1] != 0).any(axis=0) | (component == component[:, None])
        for _ in range(size.bit_length()):
            linked = (linked | linked.T) @ (linked | linked.T)
        for i in np.flatnonzero((linked.argmax(axis=1) == np.arange(size)) & (variances > 0)):
            groups[f"{name}[{component[i]},{component[i]}]"] = places[:, linked[i]].ravel(), variances[i] * system.pair
    return groups


class _Likelihood:
    def __init__(self, job: Job, vary: Sequence[str]) -> None:
        groups, vary = _groups(job.system), [str(word).replace(" ", "") for word in vary]
        for word in vary:
            if word not in ("Q", "R", *groups):
                raise ModelError(
                    f"vary names {word}, which is no variance to fit. {suggest(word, ['Q', 'R', *groups])}"
                )
        self.names = [name for name in groups if name in vary or name[0] in vary]
        if not self.names:
            raise ModelError(
                "There is no variance to fit. Those that are 0 stay 0, so start them from any other value."
            )
        places, firsts = zip(*(groups[name] for name in self.names), strict=True)
        self.start, self._places = np.array(firsts), np.concatenate(places)
        self._owners = np.repeat(np.arange(len(places)), [len(group) for group in places])
        self._shares = job.system.packed[self._places] / self.start[self._owners]
        self._job, self._work = job, new_work(job.system)
        self._counted, self._regresses = surprises(job.copy(), self._work)[1] > 0, False

    def _job_at(self, params: Array) -> Job:
        self._work[OWNER] = 0
        return Job(self.system(params), self._job.state.copy(), *self._job[2:])

    def relieved(self, point: _Point) -> _Point | None:
        """If the diffuse start strains the filter here, the point by the other route, which is taken from now on."""
        job = self._job_at(point.params)
        surprises(job.copy(), self._work)
        if was_strained(self._work) and len(diffuse_states(job)) and regress(job):
            self._counted, self._regresses = ~np.isnan(job.z), True
            return self.at(point.params)
        return None

    def system(self, params: Array) -> System:
        packed = self._job.system.packed.copy()
        packed[self._places] = self._shares * params[self._owners]
        return System(packed, *self._job.system[1:])

    def at(self, params: Array) -> _Point | None:
        job = self._job_at(params)
        if self._regresses:
            fit = regress(job)
            return fit and _Point(params, float(fit.end[LOGLIK]), fit.surprises, fit.spreads, fit.freedom)
        try:
            found, spreads = (values[self._counted] for values in surprises(job, self._work))
        except EstimoError:
            return None
        # Where a measurement has become certain, the density is of something else.
        return _Point(params, float(job.state[LOGLIK]), found, spreads) if spreads.all() else None

    def rounding(self, point: _Point) -> float:
        """That of the readings, in standard deviations of their surprises."""
        return EPSILON * float(np.max(np.abs(self._job.z[self._counted]) / np.sqrt(point.spreads)))

    def slopes(self, point: _Point, sizes: Array, nudge: float) -> tuple[Array, Array, Array]:
        """The score and the information, in units in which that has a unit diagonal, and those units.

        `sizes` guesses how large a change in each variance is a large one, and is brought up to date.
        """
        sd, changes = np.sqrt(point.spreads), np.zeros((len(sizes), 2, len(point.spreads)))
        steps, rises = np.ones(len(sizes)), np.zeros(len(sizes))
        for j, row in enumerate(changes):
            size = max(sizes[j], point.params[j])
            for _ in range(30):
                params = point.params.copy()
                params[j] += (step := nudge * size)
                if (near := self.at(params)) is None:
                    break
                row[0], row[1] = (near.spreads / point.spreads - 1) * 0.5**0.5, (near.surprises - point.surprises) / sd
                if point.freedom is not None:
                    row *= point.freedom, np.sqrt(point.freedom)
                change, steps[j], rises[j] = np.abs(row[0]).max() / nudge, step, near.loglik - point.loglik
                if 0.03 < change < 30 or size > 1e290:
                    sizes[j] = size / (change or 1)
                    break
                size = max(size / max(change, 1e-9), point.params[j])
        white, rows = point.surprises / sd, changes.reshape(len(sizes), -1)
        length = np.where(rows.any(axis=1), lengths(rows), 1)
        rows /= length[:, None]
        if point.freedom is None:
            score = rows @ np.concatenate([(white * white - 1) * 0.5**0.5, -white])
        else:
            score = rises / length + length / 2 * rows.any(axis=1)
        return score, rows @ rows.T, steps / length


def _bounded_step(score: Array, curvature: Array, least: Array) -> Array:
    """The best step for a quadratic, no part of which is below `least`."""
    values, vectors = np.linalg.eigh(curvature)
    values = np.maximum(values, 1e-10)
    step = vectors @ (score @ vectors / values)
    if (step >= least).all():
        return step
    root = np.sqrt(values)[:, None] * vectors.T
    return least + optimize.nnls(root, root @ (step - least))[0]


def _rescaled(likelihood: _Likelihood, point: _Point) -> _Point:
    """With all the variances scaled alike, until the innovations have their predicted size."""
    for _ in range(8):
        ratio = np.mean((point.surprises / np.sqrt(point.spreads)) ** 2)
        if 0.5 < ratio < 2 or not (trial := likelihood.at(point.params * ratio)) or trial.loglik < point.loglik:
            break
        point = trial
    return point


def _climb(likelihood: _Likelihood, point: _Point) -> tuple[_Point, Array, Array, bool]:
    """Where the climb ends, the information there and its units, and whether that is a peak."""
    point, last = _rescaled(likelihood, point), None
    sizes = np.where(point.params > 0, point.params, likelihood.start)
    for _ in range(_MOST_STEPS):
        if (rounding := likelihood.rounding(point)) > 2e-3 or not point.surprises.any():
            break
        score, information, unit = likelihood.slopes(point, sizes, max(_NUDGE, rounding**0.5))
        curvature, place = information, point.params / unit
        if last is not None:
            # Where the model is not quite true, the information is not the curvature. The last step shows that.
            moved, turned = place - last[0] / unit, last[1] * (unit / last[2]) - score
            pushed = information @ moved
            if 0.01 * (moved @ pushed) < moved @ turned and moved @ pushed < 1:
                curvature = (
                    information
                    + np.outer(turned, turned / (moved @ turned))
                    - np.outer(pushed, pushed / (moved @ pushed))
                )
        # A variance goes to 0 only when it is already slight, lest a long step end on a lesser peak there.
        least = -place * np.where(place < 0.1, 1, 0.99)
        step = _bounded_step(score, curvature, least)
        gain, last, share = float(step @ score), (point.params, score, unit), 1.0
        while share * gain > 1e-11 + 1e-14 * len(point.spreads):
            trial = likelihood.at(np.maximum(place + share * step, 0) * unit)
            if trial and trial.loglik > point.loglik + 0.1 * share * min(gain, 1):
                point = trial
                break
            share *= 0.3
        else:
            return point, information, unit, gain < _MOST_GAIN_LEFT + rounding * len(point.spreads) ** 0.5 * 10
    else:
        return point, information, unit, False
    raise NoEstimate(
        "The model can follow some of the measurements exactly, so the likelihood grows without limit as their noise "
        "shrinks. Remove a sensor that is constant or a copy, or hold its variance by leaving it out of vary."
    )


def _stderr(information: Array, unit: Array) -> Array:
    values, vectors = np.linalg.eigh(information)
    return unit * np.sqrt((vectors**2 / np.maximum(values, 1e-10)).sum(axis=1))


def _other_starts(params: Array, stderr: Array) -> Iterator[Array]:
    """Where a variance is poorly known, there may be one peak with it and one without."""
    for j in np.flatnonzero(params < stderr):
        yield np.where(np.arange(len(params)) == j, 0 if params[j] else 100 * stderr[j], params)


def fit_variances(job: Job, vary: Sequence[str]) -> Variances:
    likelihood = _Likelihood(job, vary)
    start = likelihood.at(likelihood.start)
    count = 0 if start is None else len(start.spreads)
    if start is None or count < len(likelihood.names):
        raise DataError(
            f"There are too few measurements to fit {listing(likelihood.names)}: only {count}, after any "
            "that a diffuse start takes up."
        )
    with np.errstate(all="ignore"):
        best, information, unit, is_peak = _climb(likelihood, start)
        if again := likelihood.relieved(best):
            best, information, unit, is_peak = _climb(likelihood, again)
        for other in _other_starts(best.params, _stderr(information, unit)):
            with suppress(NoEstimate):
                rival = (point := likelihood.at(other)) and _climb(likelihood, point)
                if rival and rival[3] and rival[0].loglik > best.loglik + _MOST_GAIN_LEFT:
                    best, information, unit, is_peak = rival
    if not is_peak:
        raise PrecisionError(
            "The search found no peak of the likelihood. Try other starting variances, or a finite cov."
        )
    values, vectors = np.linalg.eigh(information)
    if values[0] < 1e-9:
        names = [name for name, part in zip(likelihood.names, vectors[:, 0], strict=True) if abs(part) > 0.01]
        problem = "cannot tell apart" if len(names) > 1 else "say nothing of"
        raise NoEstimate(f"The measurements {problem} {listing(names)}. Hold one by leaving it out of vary.")
    return Variances(
        likelihood.system(best.params), likelihood.names, best.params, _stderr(information, unit), best.loglik
    )

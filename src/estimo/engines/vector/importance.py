"""Importance sampling of one posterior by randomised quasi-Monte Carlo, and the checks that it must pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimo.engines.problems.base import Observations
from estimo.engines.vector.chart import chart_for
from estimo.engines.vector.decisions import spread_of
from estimo.engines.vector.peaks import Peaks, find_peaks
from estimo.engines.vector.proposal import Bump, Drawn, draw, refitted
from estimo.engines.vector.samples import Sample
from estimo.engines.vector.space import Space
from estimo.engines.vector.tails import Probes
from estimo.engines.vector.unknowns import MOST_PIECES, Unknowns, require_few
from estimo.errors import ModelError
from estimo.inputs import Array

SCRAMBLES = 16
_SIZES = ((2**11, 0.01), (2**13, 0.03), (2**15, np.inf))
"""Draws in each scramble, and the bound on a mean, in standard deviations, that is good enough to stop at."""
MOST_PARETO = 0.7
_LEAST_EFFECTIVE, _MOST_DISCORD = 500, 0.1
_ROUNDS = 10
_PER_CALL = 2**13


@dataclass
class Proposal:
    """For one piece of a posterior."""

    piece: int
    bumps: list[Bump]
    log_mass: float
    efficiency: float = 0.0


def weigh(space: Space, piece: int, drawn: Drawn) -> tuple[Array, Array]:
    """The parts of the target at some draws, in rows, and log weights whose sum over a scramble is the piece's mass."""
    count, unknowns = drawn.u.shape[1], space.chart.unknowns
    parts, log = np.empty((len(unknowns.parts), count)), np.empty(count)
    for start in range(0, count, _PER_CALL):
        run = slice(start, start + _PER_CALL)
        values, log[run] = space.at(drawn.u[:, run], np.array([piece]))
        for row, part in zip(parts, unknowns.target(values), strict=True):
            row[run] = part
    log = np.fmax(log - drawn.log + space.constant[piece], -np.inf)
    return parts.T, log


def _adapt(space: Space, start: Proposal, share: float, rng: np.random.Generator) -> Proposal:
    """Refit a proposal to its own weighted draws until it is good enough for its share of the mass."""
    best, bumps = start, start.bumps
    count = 256 * max(space.size, 4) * (1 if share > 0.01 else 0.25)
    for number in range(_ROUNDS if share > 1e-4 else 2):
        drawn = draw(bumps, count, 1, rng)
        log = weigh(space, start.piece, drawn)[1]
        # A fit that has collapsed far from the mass would pass for a good one, as rounding makes its weights equal.
        if log.max() <= (best.log_mass - 100 if best.efficiency else -np.inf):
            break
        weights = np.exp(log - log.max())
        efficiency = weights.sum() ** 2 / (weights @ weights) / len(weights)
        if efficiency > 0.9 * best.efficiency:  # the later of two alike has seen more of the tails
            best = Proposal(start.piece, bumps, log.max() + np.log(weights.sum()), efficiency)
        if efficiency > (0.8 - 0.05 * number) * min(1, 4 * share**0.5):
            break
        bumps = refitted(bumps, drawn, weights, grow=number in (2, 4, 6) and efficiency > 0.02)
    return best


def _proposals(space: Space, peaks: Peaks, rng: np.random.Generator) -> list[Proposal]:
    if not len(peaks):
        return []
    masses = np.exp(peaks.log_mass - peaks.log_mass.max())
    masses, proposals = masses / masses.sum(), []
    for piece in np.unique(peaks.piece[masses > 1e-12]):
        own = np.flatnonzero((peaks.piece == piece) & (masses > 1e-12))
        share = masses[own].sum()
        bumps = [Bump.about(masses[i] / share + 0.05 / len(own), peaks.centre[i], peaks.frame[i]) for i in own]
        proposals.append(_adapt(space, Proposal(piece, bumps, peaks.log_mass[own].max()), share, rng))
    return proposals


def _merit(proposals: list[Proposal]) -> float:
    """A proposal that misses some of the mass finds too little of it, however even its weights."""
    logs = np.array([one.log_mass + 0.2 * np.log(one.efficiency) for one in proposals])
    return np.logaddexp.reduce(logs, initial=-np.inf)


class Importance:
    """The weighted draws of one observation's posterior. With the target `given`, they are of the nuisance alone."""

    def __init__(self, unknowns: Unknowns, data: Observations, given: Mapping[str, Array] | None = None) -> None:
        require_few(len(unknowns.names))
        rng, names = np.random.default_rng(0), tuple(given or ())
        charts = [chart_for(unknowns, "prior", None, names)]
        if charts[0].combinations > MOST_PIECES:
            raise ModelError(
                f"The model's mixtures and hidden choices combine in more than {MOST_PIECES:,} ways, which are too "
                "many to search. Use a Markov chain sampler, and give its draws to es.estimate.bayes."
            )
        charts += [chart_for(unknowns, "normal", None, names)] * bool(charts[0].centred_on_priors)
        tried = []
        for space in (Space(chart, data, given) for chart in charts):
            found = find_peaks(space, every_turn=True)
            tried.append((space, _proposals(space, found.peaks, rng), found))
        self.space, self.proposals, found = max(tried, key=lambda entry: _merit(entry[1]))
        self._peaks, self._has_all_peaks = found.peaks, not found.unfinished.size
        self.log_mass = -np.inf
        self.complaint: str | None = None
        """The first check that fails."""
        for count, enough in _SIZES[: 3 if self._has_all_peaks else 1] if self.proposals else ():
            self._draw(count // (4 if given else 1), rng)
            if self.log_mass == -np.inf or (not self.complaint and self._looseness() <= enough):
                break
            if self.sample.size < _LEAST_EFFECTIVE * count / _SIZES[-1][0] / 2:  # more draws would not save it
                break

    def _draw(self, count: int, rng: np.random.Generator) -> None:
        logs = np.array([one.log_mass for one in self.proposals])
        effort = np.exp((logs - logs.max()) * 0.7)
        self.drawn = [
            draw(one.bumps, max(count * share, 8), SCRAMBLES, rng)
            for one, share in zip(self.proposals, effort / effort.sum(), strict=True)
        ]
        found = [weigh(self.space, one.piece, drawn) for one, drawn in zip(self.proposals, self.drawn, strict=True)]
        values = np.concatenate([parts.reshape(SCRAMBLES, -1, parts.shape[1]) for parts, _ in found], axis=1)
        log = np.hstack([log.reshape(SCRAMBLES, -1) for _, log in found]).ravel()
        if log.max() > -np.inf:
            weights = np.exp(log - log.max())
            self.log_mass = log.max() + np.log(weights.sum() / SCRAMBLES)
            values = np.asfortranarray(values.reshape(len(log), -1))
            values[weights == 0] = values[weights.argmax()]  # far out, a square would overflow
            self.sample = Sample(values, weights, SCRAMBLES)
            self.complaint = self._check()

    @property
    def log_mass_stderr(self) -> float:
        return self.sample.by_batch(np.ones(1)).std(ddof=1) * SCRAMBLES**0.5

    def _looseness(self) -> float:
        """The greatest error bound of the evidence and of any part's mean, with the tails clipped."""
        sample, few = self.sample, self.sample.thinned(512)
        standard = np.clip((sample.values - np.median(few.values, axis=0)) / spread_of(few), -4, 4)
        means = np.array([sample.by_batch(column) for column in standard.T]) / sample.by_batch(np.ones(1))
        return sample.coverage * max(self.log_mass_stderr, means.std(axis=1, ddof=1).max() / SCRAMBLES**0.5)

    def _check(self) -> str | None:
        sample = self.sample
        if not self.space.size:
            return None
        if not self._has_all_peaks:
            return "it has a long ridge, or so many peaks that the search kept finding more"
        main = max(range(len(self.drawn)), key=lambda place: self.drawn[place].u.size)
        if (
            self.space.is_beyond_floats(self.drawn[main].u[:, ::19], np.array([self.proposals[main].piece])).mean()
            > 0.01
        ):
            return "a scale has so vague a distribution that it leaves the range of floating point"
        if sample.size < _LEAST_EFFECTIVE:
            return f"the effective sample size is only {sample.size:.0f} of {len(sample.weights):,} draws"
        if (k := pareto_k(sample.weights)) > MOST_PARETO:
            return f"the weights have a heavy tail (Pareto k = {k:.2f}, above {MOST_PARETO})"
        if not (discord := sample.coverage * self.log_mass_stderr) <= _MOST_DISCORD:
            return f"independent scrambles disagree about the evidence by {discord:.0%}"
        return None

    @cached_property
    def probes(self) -> Probes:
        """Through every peak, however slight its mass, and a few draws."""
        peaks, first = self._peaks[: 2**14 // (self.space.size**2 + 1)], self.drawn[0].u[:, :4]
        pieces = np.r_[peaks.piece, np.full(first.shape[1], self.proposals[0].piece)]
        return Probes(self.space, np.hstack([peaks.centre.T, first]), pieces)


def pareto_k(terms: Array, share: float = 5e-3) -> float:
    """The shape of the upper tail of the terms of a sum, by Hill's estimator. From 1/2 on their variance is infinite.

    It is 0 if no term has this share of the sum, since their shape then hardly matters.
    """
    count = min(int(3 * len(terms) ** 0.5), int(np.count_nonzero(terms)) // 5)
    if not count or terms.max() < share * terms.sum():
        return 0.0
    top = np.partition(terms, -count - 1)[-count - 1 :]
    return np.log(top[1:] / top[0]).mean()


def tail_power(sample: Sample, log_sizes: Array) -> float:
    """The power at which the probability of exceeding a size falls, far out. Its mean exists if that is above 1."""
    order = np.argpartition(-log_sizes, len(log_sizes) // 8)[: len(log_sizes) // 8]
    order = order[np.argsort(-log_sizes[order])]
    logs, weights = log_sizes[order], sample.weights[order]
    powers = [0.0]
    for count in np.searchsorted(np.cumsum(weights), [1e-5, 1e-3]):
        if 5 <= count < len(logs):
            powers.append(weights[:count].sum() / (weights[:count] @ (logs[:count] - logs[count])))
    return np.nanmax(powers) or np.inf

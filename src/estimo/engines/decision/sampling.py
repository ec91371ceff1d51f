"""Error probabilities by importance sampling, from a mixture of the hypotheses and of tilts between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.decision.atoms import sums_around
from estimo.engines.decision.judges import Design, Goal, Judge, Tally
from estimo.engines.decision.policies import Likeliest, Policy, Steps, Written
from estimo.engines.decision.rivals import Rivals, rounding
from estimo.engines.decision.tilts import Aim, Sampler, Tilts, tilts_between
from estimo.engines.expectation.montecarlo import STANDARD_ERRORS, mean_and_bound
from estimo.engines.quadrature.panels import row_sums
from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.models.expression import Expr

_BUDGETS = (200_000, 2 * 10**7), (50_000, 10**6), (2000, 0)
"""The most trials and the most values in them, where a density takes no integral, one, or two."""
_FEWEST, _MOST_TILTS, _LONGEST = 2000, 128, 50_000
_UNSEEN = 7.0
"""An event that n draws all miss is less likely than this over n, with a confidence of 99.9%."""
_BOOST = 1e150
"""It keeps the squares of small weights in range."""
_CURVE = (1e-3, 1e-6, 1e-9, 1e-12)


class _Proposal(NamedTuple):
    """Draws from p^(1 - s) q^s, where p and q are two of the hypotheses, or the same one."""

    draw: Sampler
    first: int
    second: int
    s: float
    log_mass: float = 0.0
    is_whole: bool = True
    """Whether it reaches all that either hypothesis does."""

    def log(self, logs: Array) -> Array:
        a, b = logs[self.first], logs[self.second]
        return np.where(np.minimum(a, b) > -np.inf, a + self.s * (b - a) - self.log_mass, -np.inf)


Runs = Iterator[tuple[Array, Array, Array]]
"""Of observations, with their log densities and their weights under each hypothesis."""


class SampleJudge(Judge):
    method = "montecarlo"

    def __init__(self, rivals: Rivals, trials: int | None, seed: Any) -> None:
        super().__init__(rivals)
        self._asked, self._seed = trials, np.random.default_rng(seed).integers(2**63)
        self._between: dict[tuple[int, int], Tilts | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Samplers cannot be pickled, and are made again on use."""
        return {name: value for name, value in vars(self).items() if name != "_general_tilts"} | {"_between": {}}

    def _trials(self, depth: int) -> int:
        if self._asked:
            return self._asked
        if self.rivals.width > _LONGEST:
            raise PrecisionError(
                f"No exact law of this statistic is known, and records of over {_LONGEST:,} values take too long to "
                "simulate. Shorten them, or set trials= to simulate all the same."
            )
        most, values = _BUDGETS[min(max(depth, *(one.is_slow_to_draw for one in self.rivals.sources)), 2)]
        return min(most, max(values // self.rivals.width, _FEWEST))

    def _tilts(self, pairs: Sequence[tuple[int, int]], aims: Sequence[Aim]) -> list[_Proposal]:
        found = []
        self._trials(self.rivals.depth)  # which refuses a record that is too long, before any work on it
        for pair in pairs:
            if pair not in self._between:
                self._between[pair] = tilts_between(self.rivals, *pair)
            if tilts := self._between[pair]:
                chosen = dict(filter(None, map(tilts.aimed, aims)))
                found += [_Proposal(tilts.sampler(s), *pair, s, own, tilts.is_whole) for s, own in chosen.items()]
        return found

    @cached_property
    def _general_tilts(self) -> list[_Proposal]:
        """For a rule of unknown shape: along the curve of two hypotheses, and else between the closest pairs."""
        if self.rivals.count == 2:
            goals = [Goal(1, 1, 0), *(goal for p in _CURVE for goal in (Goal(1, 0, p), Goal(0, 1, -p)))]
            return self._tilts([(0, 1)], [_towards(goal) for goal in goals])
        found = self._tilts(_nearest_pairs(self.rivals), [_at_level(0.0)])
        return sorted(found, key=lambda tilt: -tilt.log_mass)

    def _mixture(self, tilts: Sequence[_Proposal]) -> list[tuple[int, _Proposal]]:
        """The number of draws from each proposal. Half go to the hypotheses themselves, which bounds every weight."""
        own = [_Proposal(source.draw, h, h, h) for h, source in enumerate(self.rivals.sources)]
        share = self._trials(self.rivals.depth) // (2 if tilts else 1)
        return [(max(share // len(kind), 1), proposal) for kind in (own, tilts) for proposal in kind]

    def _draws(self, mixture: Sequence[tuple[int, _Proposal]]) -> Runs:
        rivals, rng = self.rivals, np.random.default_rng(self._seed)
        counts, size = [count for count, _ in mixture], 16 * rivals.rows_at_once // rivals.count + 1
        for count, proposal in mixture:
            for start in range(0, count, size):
                logs = rivals.logs(rows := proposal.draw(min(size, count - start), rng))
                if np.isnan(logs).any():
                    raise PrecisionError("A density could not be computed at one of the hypotheses' own draws.")
                proposals = np.vstack([logs, *(tilt.log(logs) for _, tilt in mixture[rivals.count :])])
                top = proposals.max(axis=0)
                yield rows, logs, np.nan_to_num(np.exp(logs - top) / (counts @ np.exp(proposals - top)))

    def _plain_draws(self, count: int) -> Runs:
        """With no densities."""
        rivals, rng = self.rivals, np.random.default_rng(self._seed)
        for source, own in zip(rivals.sources, np.eye(rivals.count), strict=True):
            for start in range(0, count, rivals.rows_at_once):
                rows = source.draw(min(rivals.rows_at_once, count - start), rng)
                yield rows, rows.T, np.outer(own, np.full(len(rows), 1 / count))

    def draws_for(self, policy: Policy) -> tuple[Runs, float, bool]:
        """With the most that a label can hold unseen, and whether tilts seek out the rare labels."""
        if isinstance(policy, Written) and self.rivals.depth:
            count = max(self._trials(0) // self.rivals.count, 1)
            return self._plain_draws(count), _UNSEEN / count, False
        mixture, count = self._mixture(tilts := self._general_tilts), self.rivals.count
        unseen = _UNSEEN / mixture[0][0]
        if isinstance(policy, Likeliest) and len(tilts) == count * (count - 1) // 2:  # Chernoff's bound
            unseen = np.fmin(unseen, count * np.exp(tilts[0].log_mass) * policy.priors.max() / policy.priors.min())
        return self._draws(mixture), unseen, bool(tilts)

    def draws_near(self, policy: Policy) -> Runs:
        """Some that fall on all sides of the policy's borders."""
        return (
            self._draws(self._mixture(self._at_levels(policy)))
            if isinstance(policy, Steps)
            else self.draws_for(policy)[0]
        )

    def _at_levels(self, steps: Steps) -> list[_Proposal]:
        return self._tilts([(0, 1)], [_at_level(level) for level in steps.levels])

    def _ratios(self, tilts: Sequence[_Proposal]) -> "_Ratios":
        runs = self._draws(mixture := self._mixture(tilts))
        drawn = [np.vstack([logs[1] - logs[0], rounding(logs), weights]) for _, logs, weights in runs]
        return _Ratios(self.rivals, np.hstack(drawn), mixture)

    def tally(self, policy: Policy) -> Tally:
        if isinstance(policy, Steps):
            return self._ratios(self._at_levels(policy)).tally(policy)
        count, (draws, unseen, is_sought) = self.rivals.count, self.draws_for(policy)
        sums = np.zeros((2 * count, len(policy.table)))
        for rows, logs, weights in draws:
            sums += row_sums(policy.label(rows, logs), np.vstack([weights, (_BOOST * weights) ** 2]), len(policy.table))
        mass, error = _estimated(sums[:count].T, sums[count:].T)
        missed = unseen * (~(error < mass / 2) | (not is_sought)) * (mass < mass.max(axis=0))
        # What one label may have missed is counted in the likeliest.
        return Tally(mass, error + missed + (mass == mass.max(axis=0)) * missed.sum(axis=0), True)

    def mean_cost(
        self, policy: Policy, costs: Callable[[Array], Array], priors: Array, formulas: Sequence[Expr]
    ) -> tuple[float, float]:
        terms = []
        for rows, logs, weights in self.draws_for(policy)[0]:
            odds = policy.table[policy.label(rows, logs)].T[:, None]
            terms.append((odds * costs(rows) * (priors[:, None] * weights)).sum(axis=(0, 1)))
        values = np.random.default_rng(0).permutation(np.concatenate(terms))
        return mean_and_bound(values * len(values))

    def solve(self, goal: Goal) -> Design:
        return self._ratios(self._tilts([(0, 1)], [_towards(goal)])).solve(goal)

    def listed(self) -> Judge:
        return self._curve

    @cached_property
    def _curve(self) -> "_Ratios":
        return self._ratios(self._general_tilts)

    def split(self, levels: Array) -> Tally:
        return self._curve.split(levels)

    def landmarks(self) -> Array:
        return self._curve.landmarks()


def _nearest_pairs(rivals: Rivals) -> list[tuple[int, int]]:
    """All of them, or of very many those under which each other's draws are likeliest."""
    pairs, rng = list(combinations(range(rivals.count), 2)), np.random.default_rng(0)
    if len(pairs) <= _MOST_TILTS or rivals.depth:
        return pairs[:_MOST_TILTS]
    logs = np.array([rivals.logs(source.draw(64, rng)).mean(axis=1) for source in rivals.sources])
    gaps = logs.diagonal()[:, None] - logs
    return sorted(pairs, key=lambda pair: gaps[pair] + gaps[pair[::-1]])[:_MOST_TILTS]


def _at_level(level: float) -> Aim:
    return lambda ratio, *_: level - ratio


def _towards(goal: Goal) -> Aim:
    return lambda _, pfa, pm: goal.excess(pfa, pm)


def _estimated(weights: Array, squares: Array) -> tuple[Array, Array]:
    """Masses and their errors, from the sums for each label of the weights and of their boosted squares."""
    mass = weights / (whole := weights.sum(axis=0))
    rest, others = (np.tensordot(1 - np.eye(len(mass)), part, 1) for part in (mass, squares))
    return mass, STANDARD_ERRORS * np.hypot(np.sqrt(squares) * rest, np.sqrt(others) * mass) / _BOOST / whole


class _Ratios(Judge):
    """Weighted draws of the log-likelihood ratio."""

    method = "montecarlo"

    def __init__(self, rivals: Rivals, drawn: Array, mixture: Sequence[tuple[int, _Proposal]]) -> None:
        super().__init__(rivals)
        drawn = drawn[:, ~np.isnan(drawn[0])]
        self._levels, slack, *weights = drawn[:, np.argsort(drawn[0])]
        self._mixture = [(count, one.s, one.log_mass, one.is_whole) for count, one in mixture]
        self._amounts, self.slack = np.vstack([weights, (_BOOST * np.array(weights)) ** 2]), 4 * float(np.median(slack))

    def _unseen(self, levels: Array, way: int, h: int) -> Array:
        """The most that may lie unseen on one side of each level. No draw there weighs more than one at the level."""
        density = sum(
            count * np.exp((s - h) * levels - log_mass) if s != h else count * np.exp(-log_mass)
            for count, s, log_mass, is_whole in self._mixture
            if way * (s - h) >= 0 and (is_whole or way == 1 - 2 * h)
        )
        return np.where(levels == way * np.inf, 0, _UNSEEN / density)

    def split(self, levels: Array) -> Tally:
        sums = sums_around(self._levels, self._amounts, levels - self.slack, levels + self.slack)
        mass, error = _estimated(sums[..., :2], sums[..., 2:])
        below, above = (np.column_stack([self._unseen(levels, way, h) for h in (0, 1)]) for way in (-1, 1))
        error[[0, 2]] += np.where(mass[0] < mass[2], below, above)
        return Tally(mass, error, True)

    def landmarks(self) -> Array:
        finite = self._levels[np.isfinite(self._levels)]
        return finite[np.r_[True, np.diff(finite) > 2 * self.slack]] if len(finite) else np.zeros(1)

    def solve(self, goal: Goal) -> Design:
        policy, (mass, error, _), _ = super().solve(goal)
        assert isinstance(policy, Steps)
        level, chance = policy.levels[0], policy.table[1, 1]
        if np.count_nonzero(np.abs(self._levels - level) <= self.slack) == 1:  # one draw is no tie
            mass, error = (np.insert(policy.table.T @ part, 1, 0, axis=0) for part in (mass, error))
            chance = 0.0
        return Design(Steps.threshold(level, chance, self.slack), Tally(mass, error, True))

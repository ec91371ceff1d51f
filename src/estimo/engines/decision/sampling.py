"""Error probabilities by importance sampling, from a mixture of the hypotheses and of tilts between them."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.decision.atoms import sums_around
from estimo.engines.decision.judges import Design, Goal, Judge, Tally
from estimo.engines.decision.policies import Policy, Steps, Written
from estimo.engines.decision.rivals import Rivals, rounding
from estimo.engines.decision.tilts import Aim, Sampler, tilts_between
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


class _Tilt(NamedTuple):
    draw: Sampler
    first: int
    second: int
    s: float
    log_mass: float

    def log(self, logs: Array) -> Array:
        a, b = logs[self.first], logs[self.second]
        return np.where(np.minimum(a, b) > -np.inf, a + self.s * (b - a) - self.log_mass, -np.inf)


class SampleJudge(Judge):
    method = "montecarlo"

    def __init__(self, rivals: Rivals, trials: int | None, seed: Any) -> None:
        super().__init__(rivals)
        self._asked, self._seed = trials, np.random.default_rng(seed).integers(2**63)
        self._trials = trials or self._usual_trials(max(rivals.depth, *(one.is_slow_to_draw for one in rivals.sources)))

    def _usual_trials(self, depth: int) -> int:
        most, values = _BUDGETS[min(depth, 2)]
        if self.rivals.width > _LONGEST:
            raise PrecisionError(
                f"No exact law of this statistic is known, and records of over {_LONGEST:,} values take too long to "
                "simulate. Shorten them, or set trials= to simulate all the same."
            )
        return min(most, max(values // self.rivals.width, _FEWEST))

    def _tilts(self, pairs: Sequence[tuple[int, int]], aims: Sequence[Aim]) -> list[_Tilt]:
        found = []
        for pair in pairs:
            if tilts := tilts_between(self.rivals, *pair):
                for s in dict.fromkeys(tilts.aimed(aim) for aim in aims):
                    if s is not None:
                        found.append(_Tilt(tilts.sampler(s), *pair, s, tilts.log_mass(np.array([s]))[0]))
        return found

    @cached_property
    def _general_tilts(self) -> list[_Tilt]:
        """For a rule of unknown shape: along the curve of two hypotheses, and else between the closest pairs."""
        if self.rivals.count == 2:
            goals = [Goal(1, 1, 0), *(goal for p in _CURVE for goal in (Goal(1, 0, p), Goal(0, 1, -p)))]
            return self._tilts([(0, 1)], [_towards(goal) for goal in goals])
        found = self._tilts(list(combinations(range(self.rivals.count), 2)), [_at_level(0.0)])
        return sorted(found, key=lambda tilt: -tilt.log_mass)[:_MOST_TILTS]

    def _draws(self, tilts: Sequence[_Tilt]) -> Iterator[tuple[Array, Array, Array]]:
        """Runs of observations, with their log densities and their weights under each hypothesis."""
        rivals, rng = self.rivals, np.random.default_rng(self._seed)
        own = self._own(tilts)
        counts = [own] * rivals.count + [max((self._trials - own * rivals.count) // max(len(tilts), 1), 1)] * len(tilts)
        samplers = [*(source.draw for source in rivals.sources), *(tilt.draw for tilt in tilts)]
        for draw, count in zip(samplers, counts, strict=True):
            for start in range(0, count, size := 16 * rivals.rows_at_once // rivals.count + 1):
                logs = rivals.logs(rows := draw(min(size, count - start), rng))
                if np.isnan(logs).any():
                    raise PrecisionError("A density could not be computed at one of the hypotheses' own draws.")
                proposals = np.vstack([logs, *(tilt.log(logs) for tilt in tilts)])
                top = proposals.max(axis=0)
                weights = np.exp(logs - top) / (counts @ np.exp(proposals - top))
                # A weight that underflows still shows that the place was reached.
                yield rows, logs, np.where(logs > -np.inf, np.maximum(weights, 1e-312), 0)

    def _own(self, tilts: Sequence[_Tilt]) -> int:
        """The number of draws from each hypothesis itself."""
        return max(self._trials // self.rivals.count // (2 if tilts else 1), 1)

    def _plain_draws(self) -> Iterator[tuple[Array, Array, Array]]:
        rivals, rng = self.rivals, np.random.default_rng(self._seed)
        count = (self._asked or self._usual_trials(0)) // rivals.count
        for source, own in zip(rivals.sources, np.eye(rivals.count), strict=True):
            for start in range(0, count, rivals.rows_at_once):
                rows = source.draw(min(rivals.rows_at_once, count - start), rng)
                yield rows, rows.T, np.outer(own, np.full(len(rows), 1 / count))

    def draws_for(self, policy: Policy) -> tuple[Iterator[tuple[Array, Array, Array]], float]:
        if isinstance(policy, Written) and self.rivals.depth:  # it needs no density, and those are slow
            return self._plain_draws(), _UNSEEN / self._own([])
        return self._draws(self._general_tilts), _UNSEEN / self._own(self._general_tilts)

    def _ratios(self, aims: Sequence[Aim] | None) -> "_Ratios":
        tilts = self._general_tilts if aims is None else self._tilts([(0, 1)], aims)
        runs = [np.vstack([logs[1] - logs[0], rounding(logs), weights]) for _, logs, weights in self._draws(tilts)]
        return _Ratios(self.rivals, np.hstack(runs), _UNSEEN / self._own(tilts))

    def tally(self, policy: Policy) -> Tally:
        if isinstance(policy, Steps):
            return self._ratios([_at_level(level) for level in policy.levels]).tally(policy)
        sums, (draws, unseen) = np.zeros((2 * self.rivals.count, len(policy.table))), self.draws_for(policy)
        for rows, logs, weights in draws:
            sums += row_sums(policy.label(rows, logs), np.vstack([weights, (_BOOST * weights) ** 2]), len(policy.table))
        return _estimated(sums[: self.rivals.count].T, sums[self.rivals.count :].T, unseen)

    def mean_cost(
        self, policy: Policy, costs: Callable[[Array], Array], priors: Array, formulas: Sequence[Expr]
    ) -> tuple[float, float]:
        terms = [
            (policy.table[policy.label(rows, logs)].T[:, None] * costs(rows) * (priors[:, None] * weights)).sum(
                axis=(0, 1)
            )
            for rows, logs, weights in self.draws_for(policy)[0]
        ]
        values = np.random.default_rng(0).permutation(np.concatenate(terms))
        return mean_and_bound(values * len(values))

    def solve(self, goal: Goal) -> Design:
        return self._ratios([_towards(goal)]).solve(goal)

    def listed(self) -> Judge:
        return self._curve

    @cached_property
    def _curve(self) -> "_Ratios":
        return self._ratios(None)

    def split(self, levels: Array) -> Tally:
        return self._curve.split(levels)

    def landmarks(self) -> Array:
        return self._curve.landmarks()


def _at_level(level: float) -> Aim:
    return lambda ratio, *_: level - ratio


def _towards(goal: Goal) -> Aim:
    return lambda _, pfa, pm: goal.excess(pfa, pm)


def _estimated(weights: Array, squares: Array, unseen: float) -> Tally:
    """From the sums, for each label, of the weights and of their boosted squares."""
    mass = weights / (whole := weights.sum(axis=0))
    rest, others = (
        np.array([np.delete(part, label, 0).sum(axis=0) for label in range(len(part))]) for part in (mass, squares)
    )
    error = STANDARD_ERRORS * np.hypot(np.sqrt(squares) * rest, np.sqrt(others) * mass) / _BOOST / whole
    return Tally(mass, np.where((mass > 0) & (rest == 0), unseen, error), unseen)


class _Ratios(Judge):
    """Weighted draws of the log-likelihood ratio."""

    method = "montecarlo"

    def __init__(self, rivals: Rivals, drawn: Array, unseen: float) -> None:
        super().__init__(rivals)
        drawn = drawn[:, drawn[2:].any(axis=0)]
        (self._levels, slack, *weights), self._unseen = drawn[:, np.argsort(drawn[0])], unseen
        self._amounts, self.slack = np.vstack([weights, (_BOOST * np.array(weights)) ** 2]), 4 * float(np.median(slack))

    def split(self, levels: Array) -> Tally:
        sums = sums_around(self._levels, self._amounts, levels - self.slack, levels + self.slack)
        return _estimated(sums[..., :2], sums[..., 2:], self._unseen)

    def landmarks(self) -> Array:
        finite = self._levels[np.isfinite(self._levels)]
        return finite[np.r_[True, np.diff(finite) > 2 * self.slack]] if len(finite) else np.zeros(1)

    def solve(self, goal: Goal) -> Design:
        policy, (mass, error, unseen), _ = super().solve(goal)
        assert isinstance(policy, Steps)
        level, chance = policy.levels[0], policy.table[1, 1]
        if np.count_nonzero(np.abs(self._levels - level) <= self.slack) == 1:  # one draw is no tie
            mass, error = ((policy.table.T @ part)[[0, 0, 1]] * [[1], [0], [1]] for part in (mass, error))
            chance = 0.0
        return Design(Steps.threshold(level, chance, self.slack), Tally(mass, error, unseen))

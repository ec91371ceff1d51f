"""A rule of decision, with how often it errs."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from estimo.detect import wording
from estimo.detect.decider import Decider, blended
from estimo.detect.discriminant import Discriminant, discriminant_of
from estimo.detect.functions import Costs
from estimo.detect.regions import Interval, Zone, zones
from estimo.engines.decision.judges import Goal
from estimo.engines.decision.pictures import densities
from estimo.engines.decision.policies import Steps
from estimo.engines.decision.quadratic import GaussianJudge
from estimo.engines.problems.base import Observations
from estimo.errors import ModelError, NoClosedForm, PrecisionError
from estimo.hypotheses import Hypotheses, rivals_of
from estimo.inputs import Array, read_only
from estimo.results import Result, Table, plain

_UNDERFLOW = 1e-305


class Errors(NamedTuple):
    """Bounds on the errors of a detector's figures. Those from sampling are 3.5 standard errors."""

    pfa: float | None
    pd: float | None
    pm: float | None
    risk: float
    confusion: Array


def draw_decisions(odds: Array, labels: Array, seed: Any) -> Array:
    """A decision for each label, from the chances in its row. Only those that are open use up a random number."""
    decisions = odds.argmax(axis=1).take(labels)
    if (is_open := odds.max(axis=1) < 1).any() and (drawn := np.flatnonzero(is_open[labels])).size:
        rng = np.random.default_rng(seed)
        decisions[drawn] = (odds[labels[drawn], :-1].cumsum(axis=1) <= rng.random((len(drawn), 1))).sum(axis=1)
    return decisions


class Detector(Result):
    """Call it on observations to get decisions. It follows one of its `deciders`, drawn with their chances."""

    def __init__(
        self,
        hypotheses: Hypotheses,
        rule: str,
        deciders: Sequence[tuple[float, Decider]],
        costs: Costs,
        priors: Array | None = None,
        goal: Goal | None = None,
        written: Any = None,
    ) -> None:
        self._written = written
        """A rule of the user's own, as it was given."""
        self._hypotheses, self._rule, self._deciders, self._costs, self._goal = hypotheses, rule, deciders, costs, goal
        self._priors = hypotheses.priors if priors is None else read_only(priors)
        self._rivals, self._first = rivals_of(hypotheses), deciders[0][1]
        self._is_binary = self._rivals.count == 2 and costs.decisions >= 2
        table = self._first.policy.table
        self._outcomes = table.argmax(axis=1) if len(deciders) == 1 and table.max(axis=1).min() == 1 else None
        """The decision at each label, unless some are drawn."""
        if self._first.means.method:  # a method that cannot serve is refused at once
            _ = self.method

    def __call__(self, x: Any, seed: Any = None) -> Any:
        """The decisions, as integers in the shape of the batch. `seed` serves a randomised rule."""
        data = self._rivals.observe(x)
        if self._outcomes is not None:
            return self._outcomes.take(self._first.labels(data)).reshape(data.shape)[()]
        if len(self._deciders) > 1:
            odds, labels = self._odds(data), np.arange(len(data.rows))
        else:
            odds, labels = self._first.policy.table, self._first.labels(data)
        return draw_decisions(odds, labels, seed).reshape(data.shape)[()]

    def _odds(self, data: Observations) -> Array:
        return blended(self._deciders, lambda one: one.policy.table[one.labels(data)])

    def probability(self, x: Any) -> Any:
        """With two decisions, the chance of deciding 1. With more, that of each, on a last axis."""
        odds = self._odds(data := self._rivals.observe(x))
        return data.shaped(odds[:, 1], False) if odds.shape[1] == 2 else data.shaped(odds, True)

    def posterior(self, x: Any) -> Array:
        """P(h | x) under `priors`, with a last axis for the hypotheses."""
        return self._rivals.posterior(self._rivals.observe(x), self._priors)

    def statistic(self, x: Any) -> Any:
        """log p(x | 1) - log p(x | 0). With more hypotheses, a last axis holds log p(x | h) - log p(x | 0) for each."""
        data = self._rivals.observe(x)
        values = self._rivals.over(data, lambda run: self._first.statistic(data, run))
        return data.shaped(np.where(np.isnan(values), 0, values) if values.ndim > 1 else values, values.ndim > 1)

    @property
    def hypotheses(self) -> Hypotheses:
        """Those under which its error probabilities hold."""
        return self._hypotheses

    @property
    def rule(self) -> str:
        """The name of the call that designed it, such as "minimax", or "written" for one from `evaluate`."""
        return self._rule

    @property
    def priors(self) -> Array:
        """Those under which `risk` is taken. For a minimax rule they are the least favourable."""
        return self._priors

    @property
    def method(self) -> str:
        """How the error probabilities are found."""
        return self._first.method

    @property
    def _steps(self) -> Steps | None:
        policy = self._first.policy
        return policy if isinstance(policy, Steps) and len(self._deciders) == 1 else None

    @property
    def threshold(self) -> float | None:
        """The value of the statistic at which the decision changes. None unless there is just one."""
        steps = self._steps
        return float(steps.levels[0] + self._first.origin) if steps and len(steps.levels) == 1 else None

    @property
    def randomization(self) -> float | None:
        """The chance of deciding 1 at the threshold."""
        steps = self._steps
        return float(steps.table[1, 1]) if steps and self.threshold is not None and self._is_binary else None

    @property
    def discriminant(self) -> Discriminant | None:
        """For two Gaussian hypotheses, the coefficients of the statistic."""
        judge = self._first.gaussian
        return discriminant_of(judge) if isinstance(judge, GaussianJudge) else None

    @cached_property
    def _zones(self) -> list[Zone] | None:
        return zones(self._deciders) if self._rivals.is_line else None

    def _intervals(self, decision: int | None) -> list[Interval]:
        return [(zone.low, zone.high) for zone in self._zones or () if zone.decision == decision]

    @property
    def regions(self) -> list[list[Interval]] | None:
        """For one real observation, the intervals in which each decision is certain. For counts, both ends are in."""
        return None if self._zones is None else [self._intervals(d) for d in range(self._costs.decisions)]

    @property
    def randomized_region(self) -> list[Interval] | None:
        """The intervals in which the decision is drawn."""
        return None if self._zones is None else self._intervals(None)

    @cached_property
    def _table_of_errors(self) -> tuple[Array, Array, Array]:
        """The confusion matrix, bounds on its errors, and which entries the method resolves."""
        mass = blended(self._deciders, lambda one: one.policy.table.T @ one.tally.mass)
        error = blended(self._deciders, lambda one: one.policy.table.T @ one.tally.error)
        is_resolved = error <= mass / 2 + _UNDERFLOW
        return read_only(np.minimum(mass, 1)), read_only(error), is_resolved

    @property
    def confusion(self) -> Array:
        """confusion[d][h] = P(decide d | h). Entries that the method cannot resolve are masked."""
        mass, _, is_resolved = self._table_of_errors
        return mass if is_resolved.all() else np.ma.array(np.where(is_resolved, mass, np.nan), mask=~is_resolved)

    def _entry(self, decision: int, hypothesis: int, name: str) -> float | None:
        if not self._is_binary:
            return None
        mass, error, is_resolved = (part[decision, hypothesis] for part in self._table_of_errors)
        return self._resolved(name, mass, error, is_resolved)

    def _resolved(self, name: str, value: float, error: float, is_resolved: bool) -> float:
        if not is_resolved:
            hint = " More trials= would narrow that." * (self.method == "montecarlo")
            raise PrecisionError(
                f"{name} cannot be resolved: all that is known is that it is below {value + error:.2g}.{hint}"
            )
        return float(value)

    @property
    def pfa(self) -> float | None:
        """P(decide 1 | 0). It is None with more than two hypotheses, as are `pd` and `pm`."""
        return self._entry(1, 0, "pfa")

    @property
    def pd(self) -> float | None:
        """P(decide 1 | 1)."""
        return self._entry(1, 1, "pd")

    @property
    def pm(self) -> float | None:
        """P(decide 0 | 1)."""
        return self._entry(0, 1, "pm")

    @cached_property
    def _risk(self) -> tuple[float, float, bool]:
        """With a bound on its error, and whether the method resolves it."""
        costs, first, size = self._costs, self._first, np.inf
        if costs.matrix is not None:
            mass, error, is_resolved = self._table_of_errors
            weights = costs.matrix * self._priors
            bound, size = (np.abs(weights) * error).sum(), (np.abs(weights) * mass).sum()
            # Among many sampled entries, one that is too rare to resolve need not spoil their sum.
            if self._steps or self.method != "montecarlo" or (is_resolved | (weights == 0)).all() or not size:
                return (weights * mass).sum(), bound, bound <= size / 2 + _UNDERFLOW

        def mean_cost(one: Decider) -> Array:
            return np.array(first.judge.mean_cost(one.policy, costs, self._priors, costs.formulas))

        with np.errstate(all="ignore"):
            value, bound = blended(self._deciders, mean_cost)
        return value, bound, bound < size / 2

    @property
    def risk(self) -> float:
        """The mean cost under `priors`. Unless costs were given, it is the probability of an error."""
        return self._resolved("The risk", *self._risk)

    @property
    def error(self) -> Errors:
        """Bounds on the errors of `pfa`, `pd`, `pm`, `risk` and `confusion`, under those names."""
        error = self._table_of_errors[1]
        pfa, pd, pm = (float(error[at]) if self._is_binary else None for at in ((1, 0), (1, 1), (0, 1)))
        return Errors(pfa, pd, pm, float(self._risk[1]), error)

    @cached_property
    def _formulas(self) -> dict[str, Any]:
        from estimo.detect.formulas import derive  # it loads SymPy

        with suppress(NoClosedForm):
            return derive(self)
        return {}

    @property
    def formulas(self) -> dict[str, Any]:
        """Those of statistic, threshold, regions, randomization, confusion, pfa, pd, pm and risk that have a closed
        form, as SymPy objects."""
        return dict(self._formulas)

    def _figures(self) -> dict[str, float | None]:
        """None for one that does not apply or is not resolved."""
        found = dict[str, float | None].fromkeys(["pfa", "pd", "pm", "risk"])
        for name in found:
            with suppress(PrecisionError):
                found[name] = getattr(self, name)
        return found

    def plot(self, ax: Any = None) -> Any:
        """The densities over the decision regions. For a vector, those of the statistic, and the threshold."""
        if not (self._rivals.is_line or self._steps):
            raise ModelError("Only a rule for one real observation, or one in the likelihood ratio, can be plotted.")
        changes = [zone.high for zone, later in pairwise(self._zones or ()) if zone.decision != later.decision]
        (ax, unit), named = densities(self._rivals, ax, changes), set()
        left, right = (float(end) * unit for end in ax.get_xlim())
        for zone in (zone for zone in self._zones or () if zone.high >= left and zone.low <= right):
            name, pad = "drawn" if zone.decision is None else f"decide {zone.decision}", 0.5 * zone.is_counted
            colour = "grey" if zone.decision is None else f"C{zone.decision}"
            span = np.clip([float(zone.low - pad) / unit, float(zone.high + pad) / unit], *ax.get_xlim())
            ax.axvspan(*span, color=colour, alpha=0.15, linewidth=0, label="_" * (name in named) + name)
            named.add(name)
        if changes and not any(left <= edge <= right for edge in changes):
            ax.plot([], [], " ", label=f"threshold at {min(changes, key=lambda edge: abs(edge - left)):.4g}")
        for level in self._steps.levels + self._first.origin if self._steps and self._zones is None else ():
            ax.axvline(level / unit, color="black", linestyle="--", label="threshold")
        ax.legend()
        return ax

    def to_dict(self) -> dict[str, Any]:
        return plain(
            {"rule": self._rule, "description": wording.sentences(self), "method": self.method}
            | self._hypotheses.to_dict()
            | {"priors": self._priors, "threshold": self.threshold, "randomization": self.randomization}
            | {"regions": self.regions, "randomized_region": self.randomized_region}
            | self._figures()
            | {"confusion": self.confusion, "error": self.error._asdict()}
        )

    def _table(self) -> Table:
        return wording.table(self)

"""A model with its parameters and its length fixed, so that it can be drawn from or integrated."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.checking import check
from estimo.engines.expectation.charts import Chart, TextCharts
from estimo.engines.expectation.opaque import OpaqueChart
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.logpdf import LogpdfProblem
from estimo.engines.problems.text import TextProblem
from estimo.engines.sampling import draw_factors, record_lengths
from estimo.errors import DataError, ModelError, listing, suggest
from estimo.inputs import Array, as_double, as_numbers, whole_number
from estimo.models.expression import INDEX, Expr, number, substitute
from estimo.models.language import read_model
from estimo.models.specification import Factor, Specification, Written, shown

MOST_ELEMENTS = 10**7


class Experiment:
    """Draws are rows: targets of shape (count, targets), and observations as `Observations.rows` has them."""

    def __init__(self, problem: Problem, at: Mapping[str, Array], n: int | None) -> None:
        self.problem, self.at, self.n = problem, at, n
        self.has_fixed_target = bool(at)
        """Whether the target is the same in every draw."""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        drawn = self.problem.sample(count, rng, self.n)
        return as_double(drawn["s"]).reshape(count, -1), as_double(drawn["x"]).reshape(count, -1)

    def charts(self) -> Iterator[Chart]:
        return iter(())

    @property
    def is_scalar(self) -> bool:
        """Whether an observation is one number, and not a vector."""
        return self.problem.arrange(self._one[0]).is_scalar

    @property
    def width(self) -> int:
        return self._one.shape[1]

    @cached_property
    def _one(self) -> Array:
        return self.draw(1, np.random.default_rng(0))[1]

    @cached_property
    def pilot(self) -> tuple[Array, Array]:
        """A few typical draws."""
        return self.draw(33 if self.width < 10**5 else 3, np.random.default_rng(0))

    def _target(self) -> float | None:
        if self.at and (self.at["s"].ndim or self.at["s"].dtype.kind == "c"):
            raise DataError("at must give s one real value.")
        return float(self.at["s"]) if self.at else None


class _GaussianExperiment(Experiment):
    problem: GaussianProblem

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        s, x = super().draw(count, rng)
        if not self.at:
            return s, x
        if self.at["s"].shape not in ((), s.shape[1:]) or not np.can_cast(self.at["s"], s.dtype):
            raise DataError(f"at must give s {s.shape[1]} {'complex' if s.dtype.kind == 'c' else 'real'} values.")
        model, fixed = self.problem.model.linear, np.broadcast_to(self.at["s"], s.shape).astype(s.dtype)
        return fixed, x + model.noise.join(model.design @ (fixed - s).T).T

    def charts(self) -> Iterator[Chart]:
        if text := self.problem.as_text():
            yield from TextExperiment(text, {"s": self.pilot[0][0]} if self.at else {}, None).charts()


class _FrozenExperiment(Experiment):
    problem: FrozenProblem

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        if (value := self._target()) is None:
            return super().draw(count, rng)
        law, s = self.problem.law, np.full(count, value)
        if not law.log(s[:1], law.discrete)[0] > -np.inf:
            raise DataError(f"at gives s = {value:g}, which its prior rules out.")
        given = self.problem.given(s)
        shape = (count, *np.shape(self.problem.given(s[:1]).quantile(0.5))[1:])
        repeats = (self.n or 1) if shape[1:] == (1,) else 1
        return s[:, None], np.hstack([given.draw(rng, shape).reshape(count, -1) * 1.0 for _ in range(repeats)])

    def charts(self) -> Iterator[Chart]:
        if self.width == 1:
            discrete = self.problem.given(self.pilot[0][:, 0]).discrete
            yield OpaqueChart(self.problem, discrete, self.pilot[1][:, 0], self._target())


class LogpdfExperiment(Experiment):
    """It cannot be drawn from, so `Expectations` finds its pilot."""

    is_scalar, width = True, 1

    def charts(self) -> Iterator[Chart]:
        self.problem.arrange(1.0)
        return (OpaqueChart(self.problem, discrete, np.empty(0), self._target()) for discrete in (False, True))


class TextExperiment(Experiment):
    problem: TextProblem

    def __init__(self, problem: TextProblem, at: Mapping[str, Array], n: int | None) -> None:
        super().__init__(problem, at, n)
        model = problem.spec
        for given in (name for name in problem.variables if not model.is_random(name)):
            hint = f"Averaging over the observations needs the joint density. Add the distribution of {shown(given)}."
            raise model.places[given].error(f"the model is conditional on {shown(given)}", hint)
        known = {name: value for name, value in at.items() if name not in model.members or is_parameter(model, name)}
        self.fixed = _conditions(problem, {name: value for name, value in at.items() if name not in known})
        self.values = {name: number(value) for name, value in (known | self.fixed).items() if not value.ndim}
        """Of the single parameters, and of the targets that are held fixed."""
        spec = with_constants(model, known) if known else model
        self.truths = [
            substitute(spec.definitions.get(name, model.expression(name)), self.values) for name in problem.targets
        ]
        needed = {name for part in (*self.truths, *map(spec.expression, problem.variables)) for name in part.symbols}
        # A list still sets the length where a value of 0 has folded it away.
        self.spec = replace(spec, factors=self._factors(spec, needed), longest=model.longest | spec.longest)
        if unknown := sorted(needed - {*spec.kinds, INDEX}, key=lambda name: model.places[name]):
            example = ", ".join(f'"{shown(name)}": ...' for name in unknown)
            raise ModelError(f"The true value of {listing(map(shown, unknown))} is needed. Pass at={{{example}}}.")
        self.has_fixed_target = all(truth.is_number for truth in self.truths)
        records = [name for name in (*problem.variables, *self.spec.kinds) if name in spec.groups]
        self.lengths = record_lengths(self.spec, records, n, "n")
        if n is not None and n not in self.lengths.values():
            stated = f"states the length {listing(set(self.lengths.values()))}" if records else "has no record x[k]"
            raise DataError(f"n is {n}, but the model {stated}. Leave n out, or change the model.")

    def _factors(self, spec: Specification, needed: set[str]) -> list[Factor]:
        """Those on which the needed variables depend, given the fixed ones. Their parents are added to the needed."""
        kept, above = list[Factor](), set[str]()
        for factor in reversed(spec.factors):
            free = tuple(name for name in factor.variables if name not in self.fixed)
            if len(free) < len(factor.variables) or not above.isdisjoint(free):
                above |= factor.parents & spec.kinds.keys() - self.fixed.keys()
            if len(free) < len(factor.variables):
                self._require_possible(factor)
            if not needed.isdisjoint(free):
                source = factor.source
                if isinstance(source, Written) and free != factor.variables:
                    factor = replace(factor, variables=free, source=replace(source, proportional=True))
                needed |= {*factor.parents, *free}
                kept.insert(0, factor)
        if linked := sorted(above & needed):
            raise ModelError(
                f"The target cannot be held fixed: it depends on {shown(linked[0])}, which the observations also "
                "depend on. Leave it out of at to average over it, or make that variable a target and fix it too."
            )
        return kept

    def _require_possible(self, factor: Factor) -> None:
        guards = [
            term for term in factor.unnormalised.args if term.op == "guard" and term.symbols <= self.values.keys()
        ]
        if any(substitute(term, self.values).value != 0 for term in guards):
            values = listing(f"{name} = {self.fixed[name]:g}" for name in factor.variables if name in self.fixed)
            raise DataError(f"at gives {values}, which its distribution rules out.")

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        draws = draw_factors(self.spec, count, rng, self.lengths, self.fixed)
        s = np.hstack([draws.evaluate(truth, None) for truth in self.truths])
        return as_double(s), as_double(draws.columns(self.problem.variables))

    def charts(self) -> Iterator[Chart]:
        given = {name: self.values[name] for name in self.fixed}
        return TextCharts(self.spec, self.lengths, given).both(
            self.truths, self.problem.targets, self.problem.variables
        )

    @property
    def is_scalar(self) -> bool:
        return self.problem.is_scalar


def is_parameter(spec: Specification, name: str) -> bool:
    return all(part not in spec.kinds and part not in spec.definitions for part in spec.members[name])


def _conditions(problem: TextProblem, at: Mapping[str, Array]) -> dict[str, Array]:
    """The values of the random variables that are held fixed."""
    spec, fixed = problem.spec, dict[str, Array]()
    for name, value in at.items():
        parts = spec.members[name]
        if (
            name in problem.observed
            or not all(part in spec.kinds and part not in spec.groups for part in parts)
            or not parts
        ):
            kind = "observed" if name in problem.observed else "a record or a function of other names"
            raise ModelError(f"at cannot fix {name}, which is {kind}. It takes parameters and single random variables.")
        if value.size != len(parts) or (value.dtype.kind == "c" and spec.kinds[parts[0]] != "complex"):
            raise DataError(f"at must give {name} {len(parts)} real value{'s' * (len(parts) > 1)}.")
        fixed |= dict(zip(parts, map(np.asarray, value.ravel()), strict=True))
    return fixed


def constants_of(spec: Specification) -> dict[str, Any]:
    return {name: part.value if isinstance(part, Expr) else part.entries for name, part in spec.constants.items()}


def with_constants(spec: Specification, values: Mapping[str, Any]) -> Specification:
    """The same text, read with these constants besides or instead of its own."""
    changed = read_model(spec.text, constants_of(spec) | dict(values))
    check(changed)
    return changed


def checked_setting(problem: Problem, at: Any, n: Any) -> tuple[dict[str, Array], int | None]:
    length = None if n is None else whole_number(n, "n", 1, MOST_ELEMENTS)
    if not isinstance(at, Mapping | None):
        raise DataError(f'at must map names to their true values, as in {{"{problem.target.split(",")[0]}": 1.0}}.')
    spec = problem.spec if isinstance(problem, TextProblem) else None
    names = [*spec.members, *spec.constants] if spec else ["s"]
    values = {}
    for name, value in (at or {}).items():
        if name not in names:
            hint = "Pass the length as n=." if name == "n" else suggest(str(name), names)
            raise ModelError(f"at names {name}, which the model does not have. {hint}")
        values[name] = as_double(as_numbers(value, f"The value of {name}"))
        if not np.isfinite(values[name]).all() or not values[name].size:
            raise DataError(f"The value of {name} must be finite.")
    return values, length


def experiment_of(problem: Problem, at: Any = None, n: Any = None) -> Experiment:
    """`at` gives values to parameters, and may hold random targets fixed. `n` is the length of a record."""
    values, length = checked_setting(problem, at, n)
    if isinstance(problem, TextProblem):
        return TextExperiment(problem, values, length)
    kinds = {GaussianProblem: _GaussianExperiment, FrozenProblem: _FrozenExperiment, LogpdfProblem: LogpdfExperiment}
    experiment = next(kinds[kind] for kind in type(problem).__mro__ if kind in kinds)(problem, values, length)
    if length not in (None, experiment.width):
        raise DataError(f"n is {length}, but an observation of this model has {experiment.width} values. Leave n out.")
    return experiment

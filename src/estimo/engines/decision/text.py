"""A hypothesis that was given as model text."""

from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.decision.phases import close_phase_integrals
from estimo.engines.decision.sources import Part, Source
from estimo.engines.decision.spaces import NO_VALUES, for_columns, plain_space
from estimo.engines.expectation.charts import is_discrete
from estimo.engines.expectation.generator import Generator
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.sampling import draw_factors
from estimo.engines.symbolic import SymbolicDensity, is_guard, plan_for, program, reads_records
from estimo.engines.vector.rewriting import close_gaussian_integrals
from estimo.engines.vector.unknowns import nesting
from estimo.inputs import Array, as_double
from estimo.models.distributions import Law, Named
from estimo.models.expression import INDEX, Expr, apply, guard, nodes, substitute, symbol, terms_of, total
from estimo.models.joint import joint, require_values
from estimo.models.operations import OPERATIONS
from estimo.models.programs import Program, Scope


class Formula:
    """A log density that is minus infinity wherever a guard fails, whatever its other terms are there."""

    def __init__(self, log: Expr) -> None:
        terms = terms_of(log)
        terms = [part for t in terms for part in (_split_sum(t) if t.op == "sum" else [t])]
        guards = [term for term in terms if is_guard(term)]
        self._program = program(total(term for term in terms if term not in guards), total(guards))
        self.depth = max(nesting(term) * bool(term.symbols or reads_records(term)) for term in terms)

    def __call__(self, scope: Scope) -> Array:
        log, guards = self._program(scope)
        is_ruled_out = np.count_nonzero(guards)
        return (np.where(guards, -np.inf, np.real(log)) if is_ruled_out else np.real(log)) + np.zeros(len(scope.origin))


def _split_sum(node: Expr) -> list[Expr]:
    """A sum for each guard of an element, and one for the rest."""
    terms = terms_of(node.args[0])
    parts = [*(term for term in terms if term.op == "guard"), total(term for term in terms if term.op != "guard")]
    return [Expr("sum", (part,), node.value) for part in parts]


class ElementSource(Source):
    """One element of a part."""

    def __init__(self, log: Expr, discrete: bool) -> None:
        self._log, self._formula, self.is_continuous = log, Formula(log), not discrete
        self.space, self.depth = plain_space(None), self._formula.depth

    def log(self, rows: Array) -> Array:
        return self._formula(self.space.scope(rows))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return Distribution(self.density()).quantile(np.zeros(count, np.intp), rng.random(count))[:, None]

    def density(self) -> Density:
        return SymbolicDensity(plan_for(self._log, "x", not self.is_continuous), NO_VALUES)


class TextSource(Source):
    def __init__(self, space: TextProblem) -> None:
        self.space, self._spec = space, space.spec
        for variable in (name for name in space.variables if not space.spec.is_random(name)):
            raise space.spec.places[variable].error(f"{variable} is observed but not random", "Give it a distribution.")
        needed = [factor.parents for factor in self._spec.factors]
        require_values(
            self._spec, frozenset().union(*needed, *(self._spec.expression(v).symbols for v in space.variables))
        )
        self._discrete = {name: is_discrete(self._spec, name) for name in space.variables}
        # Each draw from a written density that depends on another variable takes an integral.
        written = (factor for factor in self._spec.factors if not isinstance(factor.source, Law))
        self.is_slow_to_draw = any(factor.parents or factor.variables[1:] for factor in written)

    @cached_property
    def expression(self) -> Expr:
        log = close_gaussian_integrals(joint(self._spec, (), self.space.variables).log_density)
        if (closed := close_phase_integrals(log)) is log:
            return log
        scope = self.space.scope(self.draw(16, np.random.default_rng(0)))
        return closed if np.allclose(Formula(closed)(scope), Formula(log)(scope), 1e-12, 1e-11) else log

    @cached_property
    def _formula(self) -> Formula:
        return Formula(self.expression)

    @cached_property
    def _levels(self) -> dict[str, list[Expr]]:
        """The values at which a continuous variable is clipped."""
        tests = [node.args for node in nodes([self.expression]) if node.op == "close"]
        return {
            name: [level for value, level in tests if value is symbol(name)]
            for name, discrete in self._discrete.items()
            if not discrete and name in self._spec.definitions
        }

    @property
    def depth(self) -> int:  # type: ignore[override]
        return self._formula.depth

    @property
    def is_continuous(self) -> bool:  # type: ignore[override]
        return not (any(self._discrete.values()) or any(self._levels.values()))

    @cached_property
    def angles(self) -> Array:
        return for_columns(self.space, self._spec.angles.__contains__)

    def log(self, rows: Array) -> Array:
        return self.confined(rows, self._formula(self.space.scope(rows)))

    @cached_property
    def _count_exact(self) -> Program:
        counts = []
        for name, discrete in self._discrete.items():
            count = total([discrete, *(apply("close", symbol(name), level) for level in self._levels.get(name, ()))])
            count = apply("min", count, 1)
            counts.append(Expr("sum", (count,), self._spec.groups[name]) if name in self._spec.groups else count)
        return program(total(counts))

    def exact_parts(self, rows: Array) -> Any:
        return 0 if self.is_continuous else self._count_exact(self.space.scope(rows))[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        drawn = draw_factors(self._spec, count, Generator(rng.bit_generator), self._spec.lengths, {})
        return self.wrapped(as_double(drawn.columns(self.space.variables)))

    def _on_one_turn(self, log: Expr, variable: str) -> Expr:
        """An angle's density repeats along the line, so it is integrated over one turn."""
        angle = symbol(variable)
        within = guard((self.turn <= angle) & (angle <= self.turn + 2 * np.pi))
        return log + within if variable in self._spec.angles else log

    def parts(self) -> list[Part] | None:
        spec, found, seen = self._spec, [], set[str]()
        for name in self.space.variables:
            needed = spec.ancestry([name])[1] & spec.kinds.keys()
            is_shared = needed & seen or (name in spec.groups and needed - spec.groups.keys())
            if is_shared or self.space.is_complex(name) or self._levels.get(name):
                return None
            if self._discrete[name] and spec.kinds.get(name) != "integer":
                return None
            seen |= needed
            terms = terms_of(joint(spec, (), [name]).log_density)
            log = self._on_one_turn(total(term.args[0] if term.op == "sum" else term for term in terms), name)
            log = substitute(close_gaussian_integrals(log), {name: symbol("x"), INDEX: symbol("k")})
            law = next((f.source for f in spec.factors if f.variables == (name,) and not f.parents), None)
            size = spec.lengths[spec.groups[name]] if name in spec.groups else 1
            found.append(Part(log, size, self._discrete[name], law if isinstance(law, Named) else None))
        return found

    @cached_property
    def _scalar(self) -> tuple[Expr, bool, Array]:
        """The log density in x, whether x is discrete, and some draws if it is not plainly a whole number."""
        (name,) = self.space.variables
        log = total(term.args[0] if term.op == "sum" else term for term in terms_of(self.expression))
        log = substitute(self._on_one_turn(log, name), {name: symbol("x"), INDEX: total([])})
        is_plain = self.is_continuous or self._spec.kinds.get(name) == "integer"
        return log, self._discrete[name], np.empty(0) if is_plain else self.draw(2**16, np.random.default_rng(0))[:, 0]

    def density(self) -> Density | None:
        log, discrete, drawn = self._scalar
        if not discrete:
            return SymbolicDensity(plan_for(log, "x", False), NO_VALUES)
        is_whole = any(node.op in ("whole", "floor") and "x" in node.symbols for node in nodes([log]))
        is_whole = (is_whole or self.depth > 0) and not (drawn % 1).any()
        return SymbolicDensity(plan_for(log, "x", True), NO_VALUES) if is_whole else None

    def atoms(self) -> Array:
        log, discrete, drawn = self._scalar
        if not len(drawn) or (discrete and self.masses):
            return np.empty(0)
        tests = [node.args for node in nodes([log]) if node.op == "close"]
        values = np.unique([side.value for pair in tests if symbol("x") in pair for side in pair if side.is_number])
        if discrete:  # the values that were drawn, and those of their lattice that are too rare to be
            seen = distinct(drawn)
            step = np.diff(seen).min(initial=np.ptp(seen) or 1)
            reach = int(min(40 * (np.ptp(seen) / step + 1), 2**14))
            lattice = seen[np.abs(seen).argmin()] + step * np.arange(-reach, reach + 1)
            values = distinct(np.r_[values, seen, np.array([float(f"{value:.14g}") for value in lattice])])
        return values[self.log(values[:, None]) > -np.inf]


def distinct(values: Array) -> Array:
    """In order, without those that differ from another by rounding alone."""
    values = np.unique(values)
    return values[np.r_[True, OPERATIONS["close"](values[1:], values[:-1]) == 0][: len(values)]]

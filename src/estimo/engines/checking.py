"""Finding the mistakes in a model that show only in numbers, by following a few seeded draws through it.

A parameter without a value gets trial values. Those may be ones that the model was never meant for, so what
depends on such a parameter is refused only if it fails for all of them.
"""

import numpy as np

from estimo.engines.quadrature.budget import Overspent, budget
from estimo.engines.sampling import Draws
from estimo.errors import listing
from estimo.inputs import Array
from estimo.models.distributions import Law
from estimo.models.expression import INDEX, NEVER, ONE, Expr, apply, guard, nodes, rewrite
from estimo.models.families import Requirement
from estimo.models.specification import Factor, Specification, Written, shown
from estimo.models.tokens import Place

_DRAWS, _INTEGRATED = 512, 16
_MOST_VERIFIED = 3
"""Variables of one density."""
_EXTREME, _PANELS_IF_EXTREME = 1e100, 4e5
"""A density with numbers beyond this size, or its inverse, may be all overflow and rounding. Its check is cut short."""
_BREACH = "the model breaks this assumption"
_TRUNCATION = "An assumption states what is always so. To truncate, write p(s) propto ... for s > 0."


def check(spec: Specification) -> None:
    factors = list(spec.factors)
    while factors and not spec.assumptions and isinstance(law := factors[-1].source, Law) and not _conditions(law):
        factors.pop()
    if factors:
        with np.errstate(all="ignore"):
            _Check(spec).run(factors)


def _conditions(law: Law) -> list[Requirement]:
    """What only draws can decide. A variable itself is defined, since its other draws are dropped."""
    computed = (argument for argument in law.arguments() if argument.op != "symbol")
    defined = [
        (apply("eq", argument, argument), "an argument must be defined")
        for argument in computed
        if not argument.is_number
    ]
    return [requirement for requirement in defined + law.requirements() if not requirement[0].is_number]


class _Check:
    def __init__(self, spec: Specification) -> None:
        self._spec, rng = spec, np.random.default_rng(0)
        sizes = {group: spec.lengths.get(group) or spec.longest.get(group, 8) for group in spec.groups.values()}
        indices = {group: (np.arange(_DRAWS)[:, None] % size) * 1.0 for group, size in sizes.items()}
        self._draws = Draws(spec, _DRAWS, rng, indices)
        self._pending = list(spec.assumptions)
        self._needed = {name for factor in spec.factors for name in factor.parents}
        self._needed |= {name for condition, _ in spec.assumptions for name in condition.symbols}
        self._unsure = self._needed - {*spec.kinds, INDEX}
        for name in sorted(self._unsure):
            self._draws.values[name] = rng.choice(self._trial_values(rng), (_DRAWS, 1))

    def _trial_values(self, rng: np.random.Generator) -> Array:
        """Small whole numbers, and values around and between the numbers that the conditions name."""
        domains = [factor.source.domain for factor in self._spec.factors if isinstance(factor.source, Written)]
        conditions = nodes([*domains, *(condition for condition, _ in self._spec.assumptions)])
        named = np.unique([0, 1, *(node.value for node in conditions if isinstance(node.value, float))])
        named = named[np.isfinite(named)]
        edges = np.r_[named[0] - 3 - abs(named[0]), named, named[-1] + 3 + abs(named[-1])]
        return np.r_[2:14, (edges[:-1] + rng.uniform(0.05, 0.95, (8, len(edges) - 1)) * np.diff(edges)).ravel()]

    def run(self, factors: list[Factor]) -> None:
        self._assume()
        for factor in factors:
            if not self._draws.count:
                return
            group, is_sure = self._spec.groups.get(factor.variables[0]), self._unsure.isdisjoint(factor.parents)
            if isinstance(factor.source, Law):
                self._law(factor, factor.source, group, is_sure)
            else:
                self._density_if_tractable(factor, factor.source, group, is_sure)
            self._unsure.update(() if is_sure else factor.variables)
            self._search_for_breaches(factor, group)
            is_read = bool(self._pending) or factor is not factors[-1]
            if self._draws.count and is_read and not self._needed.isdisjoint(factor.variables):
                try:
                    self._draws.draw(factor)
                except (ValueError, OverflowError):  # valid arguments can still be too extreme for NumPy's samplers
                    return
                self._draws.keep(np.isfinite([self._draws.values[name][:, 0] for name in factor.variables]).all(axis=0))
                self._assume()

    def _example(self, expr: Expr, draw: int) -> str:
        known = sorted(expr.symbols & self._draws.values.keys())
        values = listing(f"{shown(name)} = {self._draws.values[name][draw, 0]:.4g}" for name in known)
        return f" when {values}" if known else ""

    def _require(
        self, condition: Expr, group: str | None, is_sure: bool, place: Place, problem: str, hint: str
    ) -> None:
        if (is_met := self._draws.evaluate(condition, group)[:, 0] > 0).all():
            return
        # A draw can round to the edge of its support.
        loose = rewrite(condition, lambda node: apply("le", *node.args) if node.op == "lt" else None)
        if is_sure and not (holds := self._draws.evaluate(loose, group)[:, 0]).all():
            raise place.error(problem + self._example(condition, int(holds.argmin())), hint)
        self._draws.keep(is_met)

    def _assume(self) -> None:
        for condition, place in [entry for entry in self._pending if entry[0].symbols <= {*self._draws.values, INDEX}]:
            self._pending.remove((condition, place))
            group = self._spec.group_of(condition)
            if self._draws.count and (group or INDEX not in condition.symbols):
                is_sure = self._unsure.isdisjoint(condition.symbols)
                self._require(condition, group, is_sure, place, _BREACH, _TRUNCATION)

    def _search_for_breaches(self, factor: Factor, group: str | None) -> None:
        """Find where a distribution breaks an assumption too rarely for the draws to show it."""
        known = {*self._draws.values, *factor.variables, INDEX} - self._unsure
        for condition, place in self._pending:
            within = {self._spec.groups.get(name) for name in condition.symbols} <= {None, group}
            within &= bool(group) or INDEX not in condition.symbols
            if self._draws.count and within and condition.symbols <= known and len(factor.variables) == 1:
                outside = factor.log_mass(factor.unnormalised + guard(apply("not", condition)))
                if (self._draws.evaluate(outside, group) > -np.inf).any():
                    raise place.error(_BREACH, _TRUNCATION)

    def _law(self, factor: Factor, law: Law, group: str | None, is_sure: bool) -> None:
        hint = "Give the variables in it distributions that keep it in range."
        for condition, words in _conditions(law):
            if self._draws.count:
                self._require(condition, group, is_sure, factor.place, f"{words}, which fails", hint)

    def _density_if_tractable(self, factor: Factor, written: Written, group: str | None, is_sure: bool) -> None:
        problem = f"a density of more than {_MOST_VERIFIED} variables cannot be checked"
        hint = "Write propto in place of =, or split it into conditional densities."
        if len(factor.variables) <= _MOST_VERIFIED - written.proportional:
            sizes = (abs(node.value) for node in nodes([factor.unnormalised]) if node.is_number)
            is_extreme = any(0 < size < 1 / _EXTREME or _EXTREME < size < np.inf for size in sizes)
            try:
                with budget(_PANELS_IF_EXTREME if is_extreme else np.inf):
                    return self._density(factor, written, group, is_sure)
            except Overspent:
                problem = "the numbers of this density are too extreme for its integral to be checked"
                hint = "Rescale its variables."
        if not written.proportional:
            raise factor.place.error(problem, hint)
        return self._draws.keep(np.arange(0))

    def _density(self, factor: Factor, written: Written, group: str | None, is_sure: bool) -> None:
        draws, count = self._draws, len(factor.variables)
        if not is_sure:
            draws.keep(draws.evaluate(written.domain, group)[:, 0] > 0)
        # A parameter of a mass function may have to be whole, which few trial values are.
        most = 3 if count == 3 else _INTEGRATED * (4 if factor.kind == "integer" and count == 1 and not is_sure else 1)
        draws.keep(np.arange(min(draws.count, most)))
        if not draws.count:
            return
        log_mass = factor.log_mass(written.log_size)
        log = draws.evaluate(log_mass, group)[:, 0]
        if (
            written.overlap is not NEVER
            and (draws.evaluate(factor.log_mass(written.overlap), group)[:, 0] > log - 20).all()
        ):
            raise factor.place.error("the pieces of this density overlap", "Give each piece a range of its own.")
        negative = np.zeros(draws.count, bool)
        if written.sign is not ONE:
            negative = (
                draws.evaluate(factor.log_mass(written.log_size + guard(written.sign < 0)), group)[:, 0] > log - 20
            )
        fails = negative | ~(np.isfinite(log) if written.proportional else np.abs(log) < 1e-6)
        if fails.any() and (is_sure or _passes_by_chance(draws, log_mass, fails)):
            draw = int(np.argmin(np.where(fails, negative + 2 * ~np.isfinite(log), 4)))
            problem, hint = _diagnose(factor, log[draw], negative[draw])
            raise factor.place.error(problem + self._example(log_mass, draw), hint)
        draws.keep(~fails)


def _passes_by_chance(draws: Draws, log_mass: Expr, fails: Array) -> bool:
    """Whether it passes at one set of trial values at most."""
    names = sorted(log_mass.symbols & draws.values.keys())
    return len({tuple(draws.values[name][draw, 0] for name in names) for draw in np.flatnonzero(~fails)}) < 2


def _diagnose(factor: Factor, log_mass: float, negative: bool) -> tuple[str, str]:
    verb, ranges = "sums" if factor.kind == "integer" else "integrates", "Check the conditions after `for`."
    if negative:
        return "this density is negative in places", ranges
    if np.isnan(log_mass):
        return "this density is undefined in places, or too rough to integrate", ranges
    if np.isinf(log_mass):
        return f"this density {verb} to {'infinity' if log_mass > 0 else 0}", ranges
    return (
        f"this density {verb} to {np.exp(log_mass):.8g} rather than 1",
        "Correct it, or write propto in place of = to normalise it.",
    )

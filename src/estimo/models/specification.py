"""What a model text says, once read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from estimo.models.distributions import Law
from estimo.models.expression import INDEX, Expr, Table, guard, log_integral, symbol
from estimo.models.families import Kind
from estimo.models.tokens import Place


@dataclass(frozen=True)
class Written:
    """A density that the user wrote out."""

    log_size: Expr
    """The logarithm of its magnitude, confined to where a piece applies."""
    sign: Expr
    domain: Expr
    """Where the other names allow some piece to apply."""
    overlap: Expr
    """The logarithm of what later pieces put where an earlier one applies."""
    given: tuple[str, ...]
    proportional: bool
    plain: Expr
    """Its logarithm with nothing rearranged against overflow, for closed forms."""


@dataclass(frozen=True)
class Factor:
    """The distribution of one or more variables given the rest."""

    variables: tuple[str, ...]
    kind: Kind
    source: Law | Written
    place: Place

    def log_mass(self, log_density: Expr, variables: tuple[str, ...] | None = None) -> Expr:
        """The logarithm of an integral over its variables, or over some of them."""
        for variable in reversed(self.variables if variables is None else variables):
            log_density = log_integral(log_density, variable, self.kind == "integer")
        return log_density

    @cached_property
    def unnormalised(self) -> Expr:
        if isinstance(self.source, Law):
            return self.source.log_density(symbol(self.variables[0]), observed=False)
        return self.source.log_size + guard(self.source.sign >= 0)

    def log_density(self, observed: bool, plain: bool = False) -> Expr:
        if isinstance(self.source, Law):
            if not observed:
                return self.unnormalised
            if problem := self.source.objection():
                raise self.place.error(*problem)
            return self.source.log_density(symbol(self.variables[0]), observed)
        log = self.source.plain if plain else self.unnormalised
        return log - self.log_mass(log) if self.source.proportional else log

    @cached_property
    def parents(self) -> frozenset[str]:
        """The other names on which it depends."""
        parts = self.source.arguments() if isinstance(self.source, Law) else [self.unnormalised]
        return frozenset().union(*(part.symbols for part in parts)) - {*self.variables, INDEX}


@dataclass
class Specification:
    """The statements of a model. Element k of a record x is the name "x[k]", and component 0 of a vector "x[0]"."""

    factors: list[Factor] = field(default_factory=list)
    """Each comes after those on which it depends."""
    definitions: dict[str, Expr] = field(default_factory=dict)
    """Functions of other names, written out in the variables of the factors and in parameters."""
    assumptions: list[tuple[Expr, Place]] = field(default_factory=list)
    members: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each name as users write it, the variables that it stands for. Declared names come in their order."""
    used: set[str] = field(default_factory=set)
    """The names, as users write them, on which some other declaration depends."""
    places: dict[str, Place] = field(default_factory=dict)
    """Where each variable is declared, or a parameter first used."""
    groups: dict[str, str] = field(default_factory=dict)
    """Records that depend on each other share a length, and a group."""
    lengths: dict[str, int] = field(default_factory=dict)
    """The length of each group that states one."""
    longest: dict[str, int] = field(default_factory=dict)
    """The length of the shortest constant list that each group indexes."""
    text: str = ""
    constants: dict[str, Expr | Table] = field(default_factory=dict)

    @property
    def kinds(self) -> dict[str, Kind]:
        """The random variables that have a factor."""
        return {variable: factor.kind for factor in self.factors for variable in factor.variables}

    @property
    def complex_symbols(self) -> frozenset[str]:
        return frozenset(name for name, kind in self.kinds.items() if kind == "complex")

    def expression(self, variable: str) -> Expr:
        return self.definitions.get(variable) or symbol(variable)

    def group_of(self, expr: Expr) -> str | None:
        """The group of the records in an expression, if it holds any."""
        return next(filter(None, map(self.groups.get, expr.symbols)), None)

    def ancestry(self, variables: Iterable[str]) -> tuple[list[Factor], set[str]]:
        """The factors on which some variables depend, in order, and all the names in those."""
        factors, names = [], {name for variable in variables for name in self.expression(variable).symbols}
        for factor in reversed(self.factors):
            if not names.isdisjoint(factor.variables):
                factors.append(factor)
                names |= {*factor.parents, *factor.variables}
        return factors[::-1], names

    @property
    def angles(self) -> set[str]:
        """The variables that, when observed, count modulo 2 pi."""
        return {f.variables[0] for f in self.factors if isinstance(f.source, Law) and f.source.is_angle}

    def is_random(self, variable: str) -> bool:
        return not self.expression(variable).symbols.isdisjoint(self.kinds)


def shown(variable: str) -> str:
    """A variable as users name it."""
    return variable.removesuffix(INDEX)

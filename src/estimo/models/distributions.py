"""Distributions with their arguments: named ones, choices and mixtures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import pi
from typing import TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.models.expression import ONE, Expr, Table, apply, every, guard, log_sum, total
from estimo.models.families import FAMILIES, Kind, Requirement

Evaluate: TypeAlias = Callable[[Expr], Array]
"""Gives the value of an expression for every draw."""


class Law(ABC):
    """A distribution with its arguments."""

    @property
    def is_angle(self) -> bool:
        """Whether an observation counts modulo 2 pi."""
        return False

    def objection(self) -> tuple[str, str] | None:
        """Why it cannot be observed, and a hint."""
        return None

    @property
    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def arguments(self) -> tuple[Expr, ...]: ...

    @abstractmethod
    def log_density(self, x: Expr, observed: bool) -> Expr:
        """The log density at x, which is minus infinity outside the support."""

    @abstractmethod
    def requirements(self) -> list[Requirement]:
        """What the arguments must satisfy, each in symbols and in words."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array: ...

    @abstractmethod
    def outcomes(self) -> int | None:
        """n, if every value is known to be one of 0, 1, ..., n - 1."""


COMPOUNDS = {"Categorical": ("p",), "Mixture": ("weights", "components"), "MultivariateNormal": ("mean", "cov")}


@dataclass(frozen=True)
class Named(Law):
    name: str
    values: tuple[Expr, ...]
    given: tuple[Requirement, ...] = ()
    """Requirements on arguments as the user gave them, before any conversion."""

    @property
    def kind(self) -> Kind:
        return FAMILIES[self.name].kind

    @property
    def is_angle(self) -> bool:
        return FAMILIES[self.name].circular

    def arguments(self) -> tuple[Expr, ...]:
        return self.values

    def log_density(self, x: Expr, observed: bool) -> Expr:
        family = FAMILIES[self.name]
        conditions = [condition for condition, _ in self.requirements()]
        conditions.append(ONE if family.circular and observed else family.support(x, *self.values))
        conditions.append(apply("whole", x) if family.kind == "integer" else ONE)
        return guard(every(conditions)) + family.log_density(x, *self.values)

    def requirements(self) -> list[Requirement]:
        family = FAMILIES[self.name]
        values = dict(zip(family.parameters, self.values, strict=True))
        positive = [(values[name] > 0, f"{name} must be positive") for name in family.positive]
        return [*self.given, *positive, *family.requires(*self.values)]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        return FAMILIES[self.name].draw(rng, *map(value, self.values))

    def outcomes(self) -> int | None:
        count = FAMILIES[self.name].outcomes(*self.values)
        return int(count.value) if count is not None and count.is_number else None


def select(index: Expr, choices: Sequence[Expr]) -> Expr:
    """choices[index]."""
    if all(choice.is_number for choice in choices):
        return apply("take", index, value=Table(np.array([choice.value for choice in choices])))
    return apply("choose", index, *choices)


@dataclass(frozen=True)
class Categorical(Law):
    probabilities: tuple[Expr, ...]

    @property
    def kind(self) -> Kind:
        return "integer"

    def arguments(self) -> tuple[Expr, ...]:
        return self.probabilities

    def log_density(self, x: Expr, observed: bool) -> Expr:
        support = apply("whole", x) & (x >= 0) & (x <= len(self.probabilities) - 1)
        return guard(support & self.nonnegative()) + apply("log", select(x, self.probabilities))

    def nonnegative(self) -> Expr:
        return every(p >= 0 for p in self.probabilities)

    def requirements(self) -> list[Requirement]:
        return [
            (self.nonnegative(), "no probability may be negative"),
            (apply("abs", total(self.probabilities) - 1) <= 1e-9, "the probabilities must sum to 1"),
        ]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        cumulative = np.cumsum([value(p) for p in self.probabilities], axis=0)
        return (cumulative[:-1] <= rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)

    def outcomes(self) -> int:
        return len(self.probabilities)


@dataclass(frozen=True)
class Mixture(Law):
    choice: Categorical
    components: tuple[Law, ...]

    @property
    def kind(self) -> Kind:
        return self.components[0].kind

    def arguments(self) -> tuple[Expr, ...]:
        return tuple(argument for law in (self.choice, *self.components) for argument in law.arguments())

    def log_density(self, x: Expr, observed: bool) -> Expr:
        logs = (
            _on_circle(x, law) if observed and self.is_angle and not law.is_angle else law.log_density(x, observed)
            for law in self.components
        )
        pairs = zip(self.choice.probabilities, logs, strict=True)
        return guard(self.choice.nonnegative()) + log_sum(apply("log", p) + log for p, log in pairs)

    @property
    def is_angle(self) -> bool:
        return any(law.is_angle for law in self.components)

    def objection(self) -> tuple[str, str] | None:
        for law in self.components if self.is_angle else ():
            if law.objection() or not (law.is_angle or _is_arc(law)):
                problem = "VonMises makes this observation an angle, but another part of the mixture is not one"
                return problem, "Mix it with VonMises, or with a Uniform between numbers at most 2*pi apart."
        return None

    def requirements(self) -> list[Requirement]:
        return [requirement for law in (self.choice, *self.components) for requirement in law.requirements()]

    def draw(self, rng: np.random.Generator, value: Evaluate) -> Array:
        draws = np.array([law.draw(rng, value) for law in self.components])
        return np.take_along_axis(draws, self.choice.draw(rng, value)[None], axis=0)[0]

    def outcomes(self) -> int | None:
        counts = [law.outcomes() for law in self.components]
        return max(count or 0 for count in counts) if all(counts) else None


def _is_arc(law: Law) -> bool:
    is_fixed = isinstance(law, Named) and law.name == "Uniform" and all(end.is_number for end in law.values)
    return is_fixed and law.arguments()[1].value - law.arguments()[0].value < 2 * pi + 1e-9


def _on_circle(x: Expr, arc: Law) -> Expr:
    """The log density of a uniform angle."""
    low, high = arc.arguments()
    beyond = x - low - 2 * pi * apply("floor", (x - low) / (2 * pi))
    return guard(ONE if (high - low).value > 2 * pi - 1e-9 else beyond <= high - low) - apply("log", high - low)


def normal_chain(variables: Sequence[Expr], mean: Sequence[Expr], cov: Sequence[Sequence[Expr]]) -> list[Law]:
    """A multivariate normal as the normal law of each component given those before it."""
    size = len(mean)
    symmetric = every(apply("close", cov[i][j], cov[j][i]) for i in range(size) for j in range(i))
    # Row i holds the regression of component i on the earlier ones, then its remaining covariance with the later.
    rows = [list(row) for row in cov]
    laws: list[Law] = []
    for i, pivot in enumerate(rows):
        centre = mean[i] + total(pivot[j] * (variables[j] - mean[j]) for j in range(i))
        definite = (pivot[i] > 1e-14 * cov[i][i], "cov must be positive definite")
        given = ((symmetric, "cov must be symmetric"), definite)
        laws.append(Named("Normal", (centre, apply("sqrt", pivot[i])), given))
        for row in rows[i + 1 :]:
            gain = row[i] / pivot[i]
            row[:] = [gain if j == i else row[j] - gain * pivot[j] for j in range(size)]
    return laws

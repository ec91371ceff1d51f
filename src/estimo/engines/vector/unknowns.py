"""A posterior as one log density of real variables: the parts of the target, and the nuisance variables."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, lru_cache
from math import inf, prod

import numpy as np

from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density, Points
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.sampling import Draws
from estimo.engines.vector.decisions import Components
from estimo.engines.vector.rewriting import close_gaussian_integrals, holds, numerator
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.distributions import Law, Named
from estimo.models.expression import (
    INDEX,
    ONE,
    ZERO,
    Expr,
    Table,
    apply,
    guard,
    nodes,
    number,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.joint import joint
from estimo.models.programs import Scope

MOST_UNKNOWNS = 48
MOST_PIECES = 1024
"""Combinations of discrete unknowns and of mixtures' components."""
POOL = 8192


class Unknowns(ABC):
    log: Expr
    normaliser = ZERO
    """What `log` leaves out of the density. It may take long, and only the evidence needs it."""
    names: tuple[str, ...]
    """All of them, each after those on which it depends."""
    parts: tuple[str, ...]
    """Those that make up the target."""
    discrete: frozenset[str] = frozenset()
    values: Mapping[str, Array] = {}
    """For a discrete part that the density knows by its place in a list, that list."""
    components: Components
    has_hidden_records = False
    """Whether something is integrated out of each element of a record."""
    is_creased = False
    """Whether it has three continuous unknowns, and a slanted kink for each element of a record."""
    is_short_list = False
    """Whether all are discrete, with so few combinations that each can be weighed."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @property
    def nuisance(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in self.parts)

    @abstractmethod
    def scope(self, data: Observations) -> Scope: ...

    def guesses(self, data: Observations, count: int) -> Mapping[str, Array]:
        """For any unknowns that have them, `count` likely values in a column for each observation, or one for all."""
        return {}

    def hidden(self, data: Observations) -> Density | None:
        """A further factor of the density, of the only unknown, that has no formula."""
        return None

    def target(self, point: Mapping[str, Array]) -> list[Array]:
        """The parts of the target at these values of the unknowns."""
        return [
            self.values[name].take(np.nan_to_num(point[name]).astype(np.intp), mode="clip")
            if name in self.values
            else point[name]
            for name in self.parts
        ]


@lru_cache(maxsize=64)
def unknowns_of(problem: Problem) -> Unknowns:
    if isinstance(problem, TextProblem):
        return _OfText(problem)
    return _OfGaussian(problem) if isinstance(problem, GaussianProblem) else _OfFunction(problem)


def _parts(name: str, is_complex: bool) -> tuple[str, ...]:
    return (f"re {name}", f"im {name}") if is_complex else (name,)


def _whole(parts: tuple[str, ...]) -> Expr:
    return total(unit * symbol(part) for unit, part in zip((1, 1j), parts, strict=False))


def nesting(expr: Expr) -> int:
    return max((1 + nesting(node.value.body) for node in nodes([expr]) if node.op == "integral"), default=0)


def require_few(count: int) -> None:
    if count > MOST_UNKNOWNS:
        raise ModelError(
            f"The posterior has {count} real unknowns, and at most {MOST_UNKNOWNS} can be sampled. "
            "Use a Markov chain sampler, and give its draws to es.estimate.bayes."
        )


class _OfText(Unknowns):
    problem: TextProblem

    def __init__(self, problem: TextProblem) -> None:
        super().__init__(problem)
        spec, targets = problem.spec, problem.targets
        found = joint(spec, targets, problem.variables, integrate=False)
        variables = [name for name in dict.fromkeys([*spec.kinds, *targets]) if name in (*targets, *found.latent)]
        self._split = {name: _parts(name, problem.is_complex(name)) for name in variables}
        self.names = tuple(part for name in variables for part in self._split[name])
        self.parts = tuple(part for name in targets for part in self._split[name])
        self.discrete = found.discrete | {name for name in found.latent if spec.kinds[name] == "integer"}
        self.values = found.values
        self.components = Components.of([problem.is_complex(name) for name in targets], problem.is_vector)
        terms = terms_of(found.log_density)
        deferred = [term for term in terms if term.op == "mul" and nesting(term) and not holds(term, variables)]
        self._log, self.normaliser = total(term for term in terms if term not in deferred), total(deferred)
        inside = [node for node in nodes([self._log]) if node.indexed or node.op == "integral"]
        self.has_hidden_records = any(node.op == "integral" for node in inside)
        kinks = (numerator(node.args[0]).symbols.intersection(self.names) for node in inside if node.op == "abs")
        self.is_creased = len(set(self.names) - self.discrete) > 2 and any(len(names) > 1 for names in kinks)
        counts = {f.variables[0]: f.source.outcomes() for f in spec.factors if isinstance(f.source, Law)}
        counts |= {name: len(values) for name, values in self.values.items()}
        self.is_short_list = prod(counts.get(name) or inf for name in self.names) <= MOST_PIECES

    @cached_property
    def log(self) -> Expr:  # type: ignore[override]
        self.problem.require_values(self._log + self.normaliser)
        return close_gaussian_integrals(substitute(self._log, {name: _whole(p) for name, p in self._split.items()}))

    def scope(self, data: Observations) -> Scope:
        return self.problem.scope(data.rows)

    def guesses(self, data: Observations, count: int) -> Mapping[str, Array]:
        return {
            name: values[:count, None] for name, values in _prior_draws(self, 256 if count <= 256 else POOL).items()
        }


@lru_cache(maxsize=16)
def _prior_draws(unknowns: _OfText, count: int) -> dict[str, Array]:
    """Only named distributions are drawn from, since a written density would take integrals of its own."""
    spec = unknowns.problem.spec
    found: dict[str, Array] = {}
    draws = Draws(spec, count, np.random.default_rng(0), {})
    for factor in spec.factors:
        is_single = factor.variables[0] not in spec.groups
        if is_single and isinstance(factor.source, Law) and factor.parents <= draws.values.keys():
            try:
                draws.draw(factor)
            except ValueError:  # a vague prior can give arguments that NumPy's samplers reject
                continue
    for name, parts in unknowns._split.items():
        if name not in unknowns.values and (expr := spec.expression(name)).symbols <= draws.values.keys():
            values = draws.evaluate(expr, None)[:, 0]
            found |= dict(zip(parts, (values.real, values.imag), strict=False))
    return found


class _OfGaussian(Unknowns):
    """The prior times the likelihood of the whitened observations, with no conditioning done."""

    problem: GaussianProblem

    def __init__(self, problem: GaussianProblem) -> None:
        super().__init__(problem)
        labels, is_complex = problem.labels, problem.has_complex_target
        require_few(len(labels) * (1 + is_complex))
        model = problem.model.linear
        if model.noise.rank < len(model.design) or model.prior.rank < len(labels):
            raise ModelError('This method needs a density, which a variance of 0 rules out. Use method="gaussian".')
        self.names = self.parts = tuple(part for label in labels for part in _parts(label, is_complex))
        self.components = Components.of([is_complex] * len(labels), problem.is_vector)
        s, family = [_whole(_parts(label, is_complex)) for label in labels], "ComplexNormal" if is_complex else "Normal"

        def unit_noise(value: Expr) -> Expr:
            return Named(family, (number(0), ONE)).log_density(value, observed=True)

        centred = [one - mean for one, mean in zip(s, model.mean_s, strict=True)]
        white = model.prior.split(np.eye(len(s), dtype=model.design.dtype))
        self.log = total(unit_noise(total(u * weight for u, weight in zip(centred, row, strict=True))) for row in white)
        self.log -= (1 + is_complex) * (model.prior.log_det + model.noise.log_det)
        if problem.observed:
            columns = (apply("take", symbol(INDEX), value=Table(column)) for column in model.design.T)
            fitted = total(column * one for column, one in zip(columns, s, strict=True))
            self.log += Expr("sum", (unit_noise(symbol("x" + INDEX) - fitted),), "x")

    def scope(self, data: Observations) -> Scope:
        model = self.problem.model.linear
        white = model.noise.split((data.rows - model.offset).T).T
        return Scope({}, np.arange(len(white)), {"x" + INDEX: white}, {"x": white.shape[1]})

    def guesses(self, data: Observations, count: int) -> Mapping[str, Array]:
        s = self.problem.model.draw(count, np.random.default_rng(0))[0]
        return dict(zip(self.names, self.components.split(s).T[..., None], strict=True))


class _OfFunction(Unknowns):
    """A scalar target of SciPy distributions or of a log density. Only quadrature can tell where its peaks lie."""

    names = parts = ("s",)
    log = guard((symbol("s") >= symbol("#low")) & (symbol("s") <= symbol("#high")))
    components = Components.of([False], False)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        density = problem.density(np.empty((0, 1)), True)
        self.discrete = frozenset(self.names * density.discrete)
        self.values = {} if density.values is None else {"s": density.values}

    def hidden(self, data: Observations) -> Density:
        return self.problem.density(data.rows, data.is_scalar)

    def scope(self, data: Observations) -> Scope:
        marks = self.hidden(data).landmarks()
        return Scope({"#low": marks.low, "#high": marks.high}, np.arange(len(data.rows)))

    def guesses(self, data: Observations, count: int) -> Mapping[str, Array]:
        levels, rows = np.broadcast_arrays(np.random.default_rng(0).random((count, 1)), np.arange(len(data.rows)))
        s = Distribution(self.hidden(data)).quantile(rows.ravel(), levels.ravel()).reshape(rows.shape)
        return {"s": np.searchsorted(self.values["s"], s) * 1.0 if self.values else s}


def hidden_log(density: Density, rows: Array, s: Array) -> Array:
    """The log of a factor that has no formula, at values whose last axis goes with the rows."""
    s = np.atleast_2d(s)
    rows = np.broadcast_to(rows, s.shape[-1:])
    return density.log(Points.at(rows, np.nan_to_num(s))) + density.log_constant()[rows]

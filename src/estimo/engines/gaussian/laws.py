"""The mean and the variance of a variable given those that it depends on: as formulas, or else by quadrature."""

from collections.abc import Callable, Mapping, Sequence
from math import inf, pi

import numpy as np

from estimo.engines.quadrature.density import Fault
from estimo.engines.quadrature.distribution import Distribution
from estimo.engines.quadrature.panels import in_runs
from estimo.engines.symbolic import ROWS_AT_ONCE, SymbolicDensity, plan_for, program
from estimo.inputs import Array
from estimo.models.distributions import Categorical, Law, Mixture, Named
from estimo.models.expression import ONE, Expr, apply, guard, log_integral, number, substitute, symbol, total
from estimo.models.programs import Scope
from estimo.models.specification import Factor

Pair = tuple[Expr, Expr]


def _square(u: Expr) -> Expr:
    return u.args[0] if u.op == "sqrt" else u**2


def _reciprocal(u: Expr) -> Expr:
    return u.args[1] if u.op == "div" and u.args[0] is ONE else 1 / u


def _if(condition: Expr, value: Expr) -> Expr:
    return apply("where", condition, value, inf)


def _gamma(shape: Expr, rate: Expr) -> Pair:
    return shape * _reciprocal(rate), shape * _reciprocal(rate) ** 2


def _log_normal(mu: Expr, sigma: Expr) -> Pair:
    mean = apply("exp", mu + sigma**2 / 2)
    return mean, apply("expm1", sigma**2) * mean**2


def _weibull(shape: Expr, scale: Expr) -> Pair:
    first, second = (apply("gamma", 1 + power / shape) for power in (1, 2))
    return first * scale, (second - first**2) * scale**2


def _pareto(shape: Expr, scale: Expr) -> Pair:
    return shape / (shape - 1) * scale, _if(shape > 2, shape / (shape - 1) ** 2 / (shape - 2)) * scale**2


_MOMENTS: dict[str, Callable[..., Pair]] = {
    "Normal": lambda mean, sd: (mean, _square(sd)),
    "ComplexNormal": lambda mean, var: (mean, var),
    "Uniform": lambda low, high: ((low + high) / 2, (high - low) ** 2 / 12),
    "Laplace": lambda loc, scale: (loc, 2 * _square(scale)),
    "Cauchy": lambda loc, scale: (loc, number(inf)),
    "StudentT": lambda df, loc, scale: (loc, _if(df > 2, df / (df - 2)) * _square(scale)),
    "Exponential": lambda rate: _gamma(ONE, rate),
    "Gamma": _gamma,
    "Beta": lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    "Rayleigh": lambda scale: ((pi / 2) ** 0.5 * scale, (2 - pi / 2) * _square(scale)),
    "LogNormal": _log_normal,
    "Weibull": _weibull,
    "Pareto": _pareto,
    "Poisson": lambda mean: (mean, mean),
    "Bernoulli": lambda p: (p, p * (1 - p)),
    "Binomial": lambda n, p: (n * p, n * p * (1 - p)),
    "Geometric": lambda p, start: ((1 - p) / p + start, (1 - p) / p**2),
}


def law_moments(law: Law) -> Pair | None:
    """None for a distribution whose moments have no short formula."""
    if isinstance(law, Named):
        return _MOMENTS[law.name](*law.values) if law.name in _MOMENTS else None
    if isinstance(law, Categorical):
        return _mixed(law, [(number(place), number(0)) for place in range(len(law.probabilities))])
    assert isinstance(law, Mixture)
    parts = [pair for component in law.components if (pair := law_moments(component))]
    return _mixed(law.choice, parts) if len(parts) == len(law.components) else None


def _mixed(choice: Categorical, parts: list[Pair]) -> Pair:
    pairs = list(zip(choice.probabilities, parts, strict=True))
    mean = total(weight * centre for weight, (centre, _) in pairs)
    return mean, total(weight * (variance + (centre - mean) ** 2) for weight, (centre, variance) in pairs)


def _flattened(parts: Sequence[Expr], known: Mapping[str, Array]) -> tuple[list[Expr], Scope, tuple[int, ...]]:
    """The expressions with a mark on every name, so that none is a record, and a column for each set of values."""
    names = sorted({name for part in parts for name in part.symbols})
    given = [name for name in names if name in known]
    origin, *columns = np.broadcast_arrays(np.intp(0), *(known[name] for name in given))
    scope = Scope({name + "'": column.ravel() for name, column in zip(given, columns, strict=True)}, origin.ravel())
    return [substitute(part, {name: symbol(name + "'") for name in names}) for part in parts], scope, origin.shape


def moments_of_factor(factor: Factor, known: Mapping[str, Array]) -> Array:
    (log,), scope, shape = _flattened([factor.unnormalised], known)
    plan = plan_for(log, factor.variables[0] + "'", factor.kind == "integer")

    def compute(run: slice) -> Array:
        found = Distribution(SymbolicDensity(plan, scope.columns(run)), order=2)
        faults = [found.fault == Fault.NO_MOMENT, found.fault > Fault.NO_MOMENT]
        return np.array([found.mean, np.select(faults, [np.inf, np.nan], found.sd**2)])

    return np.hstack([part for _, part in in_runs(compute, 0, len(scope.origin), ROWS_AT_ONCE)]).reshape(2, *shape)


def moments_of_function(function: Expr, factors: Sequence[Factor], known: Mapping[str, Array]) -> Array:
    """Of a function of the variables of these factors, which are listed from the last to the first."""
    (function, log), scope, shape = _flattened([function, total(factor.unnormalised for factor in factors)], known)

    def average(log_size: Expr, **values: Array) -> Array:
        whole = log + log_size
        for factor in factors:
            for variable in factor.variables:
                whole = log_integral(whole, variable + "'", factor.kind == "integer")
        return np.exp(program(whole)(Scope({**scope.values, **values}, scope.origin))[0]) + 0 * scope.origin

    def log_size(u: Expr) -> Expr:
        return apply("log", apply("abs", u))

    mass = average(number(0))
    mean = (
        average(guard(function > 0) + log_size(function)) - average(guard(function < 0) + log_size(function))
    ) / mass
    variance = average(2 * log_size(function - symbol("mean")), mean=np.nan_to_num(mean, posinf=0, neginf=0)) / mass
    return np.reshape([mean, variance], (2, *shape))

"""Problems with known answers: from a course in estimation at Universidad Carlos III, and others of their kinds."""

from dataclasses import dataclass, field

import numpy as np
import sympy as sp

import estimo as es

_NAMES = "Abs Max Min Piecewise erf erfc exp floor gamma log pi sin sqrt tanh Symbol Integer Float"


@dataclass
class Case:
    """An answer is a formula, or the estimate for each observation. Its key is a rule, a cost, or (form, cost).

    In the formulas for a record, n is its length, S its sum, Q its sum of squares, and low and high its extremes.
    """

    text: str
    at: list
    answers: dict
    constants: dict = field(default_factory=dict)
    target: str | list = "s"
    observed: list | None = None
    mse: str | None = None
    """Of the posterior mean."""

    def model(self, symbolic=False):
        return es.Model(self.text, self.target, self.observed, None if symbolic else self.constants)

    def values(self, x):
        """Of the names in a formula, at one observation."""
        observed = self.model().observed
        if "[k]" not in self.text:
            return dict(zip(observed, np.atleast_1d(x), strict=True)) | self.constants
        sums = {"S": sum(x), "Q": sum(np.square(x)), "low": min(x), "high": max(x)}
        return {observed[0]: x} | sums | self.constants

    def expected(self, key):
        answer = self.answers[key]
        return [value_of(parse(answer), **self.values(x)) for x in self.at] if isinstance(answer, str) else answer


def estimator(model, key, method=None):
    if isinstance(key, tuple):
        return es.estimate.constrained(model, *key, method)
    is_rule = key in ("mmse", "mad", "map", "ml", "lmmse")
    return getattr(es.estimate, key)(model, method) if is_rule else es.estimate.bayes(model, key, method)


def parse(text):
    """Names such as S or Q stay plain symbols, and a list is a column."""
    found = sp.parse_expr(text, global_dict={name: getattr(sp, name) for name in _NAMES.split()})
    return sp.Matrix(found) if isinstance(found, list) else found


def value_of(formula, **values):
    """A formula at some values. A list is a record, and gives n."""
    records = {name: value for name, value in values.items() if np.ndim(value)}
    for name, record in records.items():
        formula = formula.subs("n", len(record)).doit()
        formula = formula.subs({sp.IndexedBase(name)[k]: sp.Rational(value) for k, value in enumerate(record)})
    numbers = {sp.Symbol(name): sp.Rational(float(value)) for name, value in values.items() if name not in records}
    found = formula.subs(numbers).evalf(30)
    return np.array(found, float).ravel() if found.is_Matrix else float(found)


SHRUNK = "vs*x/(vs + vr)"
COURSE = [
    Case(
        "p(s, x) = 1/x for 0 < s < x < 1",
        [0.2, 0.9],
        {"mmse": "x/2", "mad": "x/2", ("w*x**2", "squared"): "5*x**2/8"},
        mse="1/36",
    ),
    Case(
        "p(s | x) = s*exp(-s/x)/x**2 for s >= 0, x > 0",
        [0.5, 3.0],
        {"map": "x", "mmse": "2*x", "mad": [0.8391734950083306, 5.035040970049984]},
    ),
    Case("p(x | s) = 2*x/(1 - s)**2 for 0 < x < 1 - s, 0 < s < 1", [0.25, 0.6], {"ml": "1 - x"}),
    Case(
        "s ~ Normal(0, var=vs); r ~ Normal(0, var=vr); x = s + r",
        [0.0, -3.0],
        dict.fromkeys(["mmse", "mad", "map", "lmmse"], SHRUNK),
        {"vs": 2, "vr": 0.5},
        mse="vs*vr/(vs + vr)",
    ),
    Case("p(s | x) = x**2*exp(-x**2*s) for s >= 0", [-2.0, 0.5], {"mmse": "1/x**2", "mad": "log(2)/x**2", "map": "0"}),
    Case("p(s | x) = x*exp(-x*s) for s > 0, x > 0", [0.1, 4.0], {"mmse": "1/x", "mad": "log(2)/x", "map": "0"}),
    Case("p(x, s) = 2 for 0 < x < 1, 0 < s < x", [0.3, 0.7], {"mmse": "x/2"}, mse="1/24"),
    Case("u[k] ~ Uniform(0, 1); y[k] = u[k]**r; r > 0", [[0.5, 0.25, 0.125]], {"ml": "log(4)"}, target="r"),
    Case(
        "x[k] ~ Normal(a, var=v)",
        [[0.55, 0.68, 0.27, 0.58, 0.53, 0.37, 0.45, 0.53, 0.86, 0.78]],
        {"ml": "[0.56, 0.02874]"},
        target=["a", "v"],
    ),
    Case(
        "s ~ Uniform(0, 1); r ~ Uniform(-1/4, 1/4); x = s + r",
        [-0.1, 0.5, 1.2],
        {"mmse": "Piecewise((x/2 + 1/8, x < 1/4), (x, x < 3/4), (x/2 + 3/8, True))"},
        mse="1/64",
    ),
    Case("s ~ Gamma(a, rate=b); x ~ Poisson(s)", [0, 7], {"mmse": "(a + x)/(b + 1)", "ml": "x"}, {"a": 3, "b": 2}),
    Case(
        "s ~ Laplace(0, 1); x ~ Normal(s, 1)",
        [1.0, 800.0],
        {"mmse": [0.503222564564713, 799.0], "map": "Piecewise((x + 1, x < -1), (0, x < 1), (x - 1, True))"},
    ),
    Case(
        "p(s, x1, x2) propto s + x1 + x2 for s > 0, x1 > 0, x2 > 0, s + x1 + x2 < 1",
        [[0.1, 0.2], [0.5, 0.3]],
        {"mmse": "(1 - x1 - x2)*(2 + x1 + x2)/(3*(1 + x1 + x2))"},
        observed=["x1", "x2"],
    ),
    Case(
        "p(s, x) = 6/7*(x + s)**2 for 0 <= s <= 1, 0 <= x <= 1",
        [0.1, 0.8],
        {"mmse": "(x**2/2 + 2*x/3 + 1/4)/(x**2 + x + 1/3)", "map": "1"},
    ),
    Case(
        "s ~ Exponential(rate=1); x ~ Exponential(rate=s)",
        [0.5, 6.0],
        {"ml": "1/x", "map": "1/(x + 1)", "mmse": "2/(x + 1)"},
    ),
    Case(
        "p(s, x) propto 1 for -1 < x < 1, 0 < s < abs(x)",
        [-0.6, 0.3],
        {"mmse": "Abs(x)/2", "mad": "Abs(x)/2", ("w*x**2", "squared"): "3*x**2/5", ("w*x**2", "absolute"): "5*x**2/8"},
    ),
    Case(
        "p(s, x) = 10*s for 0 < x < 1, 0 < s < x**2",
        [0.4, 0.9],
        {"s**2*(s - est)**2": "4*x**2/5", ("w*x", "s**2*(s - est)**2"): "11*x/15"},
    ),
    Case(
        "p(x[k] | a, d) = a*exp(-a*(x[k] - d)) for x[k] >= d, a > 0",
        [[3.2, 3.5, 4.1, 5.0, 6.7]],
        {"ml": "[1/(S/n - low), low]"},
        target=["a", "d"],
    ),
    Case("p(x | s) propto exp(-s^2*x) for x > 0, s > 0", [0.25, 9.0], {"ml": "1/sqrt(x)"}),
]

POSITIVE, COUNTS, SIGNED = [[0.4, 2.5, 1.1, 0.75]], [[3, 0, 4, 1]], [[-1.5, 0.25, 2.0, 0.5]]
CENTRE = "(m*v + u*S)/(v + n*u)"
WORKED = [
    Case(
        "s ~ Beta(a, b); x ~ Binomial(N, s)",
        [0, 4],
        {"mmse": "(a + x)/(a + b + N)", "lmmse": "(a + x)/(a + b + N)", "ml": "x/N"},
        {"a": 2, "b": 3.5, "N": 9},
        mse="a*b/((a + b)*(a + b + 1)*(a + b + N))",
    ),
    Case("s ~ Beta(2, 3); x[k] ~ Bernoulli(s)", [[1, 0, 1, 1]], {"mmse": "(2 + S)/(5 + n)", "map": "(1 + S)/(3 + n)"}),
    Case("s ~ Uniform(0, 1); x ~ Geometric(s, start=1)", [1, 6], {"mmse": "2/(x + 2)", "map": "1/x"}),
    Case(
        "s ~ Gamma(a, rate=b); x[k] ~ Poisson(s)",
        COUNTS,
        {"mmse": "(a + S)/(b + n)", "map": "(a + S - 1)/(b + n)", "ml": "S/n", "lmmse": "(a + S)/(b + n)"},
        {"a": 1.5, "b": 2},
    ),
    Case(
        "s ~ Gamma(a, rate=b); x[k] ~ Exponential(rate=s)",
        POSITIVE,
        {"mmse": "(a + n)/(b + S)", "relative": "(a + n - 2)/(b + S)", "linex(1)": "(a + n)*log(1 + 1/(b + S))"},
        {"a": 3, "b": 0.5},
    ),
    Case(
        "s ~ Normal(m, var=u); x[k] ~ Normal(s, var=v)",
        SIGNED,
        {"mmse": CENTRE, "huber(1)": CENTRE, "hit_or_miss(0.5)": CENTRE, "linex(2)": CENTRE + " - u*v/(v + n*u)"},
        {"m": 1, "u": 4, "v": 0.5},
    ),
    Case(
        "s ~ Pareto(a, b); x[k] ~ Uniform(0, s)",
        [*POSITIVE, [0.1, 0.2, 0.3, 0.4]],
        {"mmse": "(a + n)*Max(b, high)/(a + n - 1)", "mad": "2**(1/(a + n))*Max(b, high)", "ml": "Max(b, high)"},
        {"a": 3, "b": 1},
    ),
    Case("t ~ Gamma(3, rate=2); s = 1/t; x[k] ~ Normal(0, var=s)", SIGNED, {"mmse": "(4 + Q)/(4 + n)"}),
    Case("t ~ Gamma(2, rate=2); s ~ Normal(0, var=1/t); x[k] ~ Normal(s, var=1/t)", SIGNED, {"mmse": "S/(n + 1)"}),
    Case(
        "s ~ Uniform(0, 1); r ~ Uniform(0, 1); x = s*r",
        [0.1, 0.7],
        {
            "mmse": "(x - 1)/log(x)",
            "mad": "sqrt(x)",
            "map": "x",
            "relative": "2*x/(x + 1)",
            "pinball(0.25)": "x**(3/4)",
        },
    ),
    Case(
        "s ~ Uniform(0, 1); r ~ Uniform(-d, d); x = s + r",
        [-0.5, 0.1, 0.5, 1.6],
        {"mmse": "(Max(0, x - d) + Min(1, x + d))/2"},
        {"d": 0.75},
    ),
    Case(
        "s ~ Exponential(rate=1); r ~ Exponential(rate=2); x = s + r",
        [0.3, 900],
        {"mmse": "x/(1 - exp(-x)) - 1", "mad": "log((1 + exp(x))/2)", "map": "x"},
    ),
    Case(
        "s ~ Gamma(a, rate=1); r ~ Gamma(b, rate=1); x = s + r", [0.5, 7], {"mmse": "a*x/(a + b)"}, {"a": 2.5, "b": 4}
    ),
    Case("s ~ Poisson(2); r ~ Poisson(3); x = s + r", [0, 7], {"mmse": "2*x/5", "map": "floor(2*(x + 1)/5)"}),
    Case("s ~ Poisson(m); x ~ Binomial(s, p)", [0, 5], {"mmse": "x + m*(1 - p)"}, {"m": 4, "p": 0.3}),
    Case("s ~ Uniform(0, 1); a ~ Uniform(0, 1); b ~ Uniform(0, 1); x = s + a + b", [0.5, 2.2], {"mmse": "x/3"}),
    Case(
        "s ~ Exponential(rate=1); x ~ Normal(s, 1)",
        [-3, 0.5, 60],
        {"mmse": "x - 1 + sqrt(2/pi)*exp(-(x - 1)**2/2)/erfc((1 - x)/sqrt(2))", "map": "Max(0, x - 1)"},
    ),
    Case("b ~ Bernoulli(0.5); s = 2*b - 1; x ~ Normal(s, sd)", [-900, 0.3], {"mmse": "tanh(x/sd**2)"}, {"sd": 0.8}),
    Case(
        "s ~ Bernoulli(p); x ~ Normal(s, 1)",
        [1.8, 2],
        {"map": "Piecewise((0, x < 1/2 + log((1 - p)/p)), (1, True))"},
        {"p": 0.2},
    ),
    Case("s ~ Normal(0, 1); r ~ Normal(0, 1); x = sign(s + r)", [-1, 1], {"mmse": "x/sqrt(pi)"}),
    Case("u ~ Normal(0, 1); s = exp(u); x ~ Normal(u, 1)", [-1, 2], {"mmse": "exp(x/2 + 1/4)", "mad": "exp(x/2)"}),
    Case("s ~ Laplace(0, 1); x ~ Laplace(s, 1)", [-2, 0.7], {"mmse": "x/2", "mad": "x/2"}),
    Case(
        "p(s, x) = s + x for 0 < s < 1, 0 < x < 1",
        [0.1, 0.9],
        {"mmse": "(3*x + 2)/(6*x + 3)", "mad": "sqrt(x**2 + x + 1/2) - x", "lmmse": "(7 - x)/11"},
        mse="1/12 - log(3)/144",
    ),
    Case(
        "p(s, x) = 8*s*x for 0 < s < x < 1",
        [0.3, 0.8],
        {"s*abs(s - est)": "x/2**(1/3)", "(log(s) - log(est))**2": "x*exp(-1/2)", "(s - est)**2/s": "x/2"},
    ),
    Case("p(s, x) propto 1 for s**2 + x**2 < 1, s > 0", [-0.6, 0.2], {"mmse": "sqrt(1 - x**2)/2"}),
    Case("p(s, x) propto 1 for x**2 < s < sqrt(x), 0 < x < 1", [0.2, 0.7], {"mmse": "(x**2 + sqrt(x))/2"}),
    Case("p(s, x) propto s for 0 < s < exp(-x), x > 0", [0.2, 5], {"mmse": "2*exp(-x)/3"}),
    Case("p(s, x) = 1/2 for 0 < x < 1, 0 < s < 1; p(s, x) = 1/4 for 0 < x < 1, 1 < s < 3", [0.5], {"mmse": "5/4"}),
    Case("p(s | x) propto (3 + (s - x)**2)**-2", [-4, 1], {"mmse": "x", "mad": "x", "map": "x"}),
    Case("a ~ Normal(0, 1); b ~ Normal(0, 2); x ~ Normal(a + b, 1)", [3], {"mmse": "[x/6, 2*x/3]"}, target=["a", "b"]),
    Case("x[k] ~ Uniform(a, b)", SIGNED, {"ml": "[low, high]"}, target=["a", "b"]),
    Case("x[k] ~ Uniform(-s, s)", [*SIGNED, [-3, 1, 0, 2]], {"ml": "Max(high, -low)"}),
    Case("x[k] ~ Rayleigh(s)", POSITIVE, {"ml": "sqrt(Q/(2*n))"}),
    Case("x[k] ~ Normal(s, var=s)", POSITIVE, {"ml": "(sqrt(1 + 4*Q/n) - 1)/2"}),
    Case("x[k] ~ Normal(m, s)", SIGNED, {"ml": "sqrt(Q/n - S**2/n**2)"}),
    Case("x[k] ~ Laplace(0, s)", SIGNED, {"ml": "17/16"}),
    Case("x[k] ~ Geometric(s, start=0)", COUNTS, {"ml": "n/(n + S)"}),
    Case("x[k] ~ Normal(a + b*k, 1)", [[1, 3.5, 4.5, 7]], {"ml": "[1.15, 1.9]"}, target=["a", "b"]),
    Case("s ~ Geometric(1/2, start=0); x ~ Binomial(s, 1/2)", [0, 5], {"mmse": "(4*x + 1)/3"}),
    Case(
        "s ~ Uniform(0, 1); x ~ Bernoulli(s)", [0, 1], {"mad": "Piecewise((1 - 1/sqrt(2), x < 1), (1/sqrt(2), True))"}
    ),
    Case("p(s, x) propto 1 for 0 < x < pi, 0 < s < sin(x)", [0.5, 2], {"mmse": "sin(x)/2"}),
    Case("P(x | s) = s^x*exp(-s)/factorial(x) for x >= 0; s > 0", [0, 3], {"ml": "x"}),
    Case("P(x[k] | s) = 1/s for 1 <= x[k] <= s", [[3, 9, 4]], {"ml": [9]}),
    Case("x ~ Normal(exp(s), 1)", [0.5, 4], {"ml": "log(x)"}),
]

"""Time and memory at a large size, and at ten times that.

python -m benchmarks.growth [words]

Memory is the peak that the call allocates through Python, NumPy and Numba, besides its input.
"""

import sys
import tracemalloc
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

import estimo as es
from benchmarks.harness import duration, normal
from benchmarks.plants import SECOND_ORDER
from benchmarks.survey_signals import echo
from benchmarks.survey_tables import table

_FOLDER = TemporaryDirectory()
_LAPLACE = "s ~ Laplace(0, 1); x ~ Normal(s, 1)"
_TRACKER = np.eye(4) + np.eye(4, k=2), np.eye(2, 4), 0.1 * np.eye(4), np.eye(2)


def _record(n):
    return (dict(zip("yu", SECOND_ORDER["MA"].record(n, np.random.default_rng(0)), strict=False)),)


def _values(*shape):
    return lambda n: (normal(n, *shape),)


def _classes(n):
    X, y = table(n)
    return X, y > 0


def _gapped(n):
    return (np.where(normal(n, 2, seed=1) > 1.3, np.nan, normal(n, 2)),)


def _tone(n):
    return (np.cos(0.7 * np.arange(n) + 1) + normal(n),)


def _saved(X, y):
    es.save(es.learn.nearest_neighbors(X, y), path := Path(_FOLDER.name, "saved.json"))
    return es.load(path)


def _ml(text, target):
    return lambda x: es.estimate.ml(es.Model(text, target=target)).fit(x).stderr


def _filter(make):
    return lambda x, d: make().run(x, d)


_TONE = "x[k] ~ Normal(a*cos(2*pi*f*k) + b*sin(2*pi*f*k), 1); 0 < f < 0.5"
_ECHO = partial(echo, taps=32)
CALLS = [
    ("`least_squares`, 7 columns", 10**6, table, lambda X, y: es.learn.least_squares(X, y).stderr),
    ("`diagnose`", 10**5, table, lambda X, y: es.learn.least_squares(X, y).diagnose(X, y).stderr),
    ("`predict_interval`", 10**6, table, lambda X, y: es.learn.least_squares(X, y).predict_interval(X)),
    ("`cross_validate`, 10 folds", 10**5, table, partial(es.learn.cross_validate, es.learn.least_squares)),
    (
        "`select`, leave-one-out",
        10**5,
        table,
        lambda X, y: es.learn.select(es.learn.least_squares, X, y, folds=es.learn.LeaveOneOut(), ridge=[0.1, 1, 10]),
    ),
    (
        "5-NN in 3 dimensions",
        10**5,
        partial(table, columns=3),
        lambda X, y: es.learn.nearest_neighbors(X, y, 5).predict(X),
    ),
    ("`gaussian_classifier`", 10**6, _classes, lambda X, y: es.learn.gaussian_classifier(X, y).predict(X)),
    ("`joint_density`", 10**4, partial(table, columns=1), lambda X, y: es.learn.joint_density(np.tanh(y), X, 3)),
    ("`mmse`, observations", 10**6, _values(), lambda x: es.estimate.mmse(es.Model(_LAPLACE))(x)),
    (
        "`mmse`, one record",
        10**5,
        _values(),
        lambda x: es.estimate.mmse(es.Model("s ~ Normal(0, 1); x[k] ~ StudentT(4, s, 1)"))(x),
    ),
    (
        "`mmse`, records of 10",
        10**4,
        _values(10),
        lambda x: es.estimate.mmse(es.Model("s ~ Laplace(0, 1); x[k] ~ Normal(s, 1)"))(x),
    ),
    (
        "`mmse`, Gaussian, readings of 7 unknowns",
        10**5,
        table,
        lambda H, x: es.estimate.mmse(es.Gaussian.linear(H, 1, 1))(x),
    ),
    ("`mad` of draws", 10**5, _values(), lambda draws: es.estimate.mad(draws).stderr),
    ("`ml`, a Student sample", 10**5, _values(), _ml("x[k] ~ StudentT(4, m, b)", ["m", "b"])),
    ("`ml`, a tone", 10**4, _tone, _ml(_TONE, ["a", "b", "f"])),
    ("`sample`", 10**6, lambda n: (n,), lambda n: es.Model(_LAPLACE).sample(n)),
    (
        "`assess`, trials",
        10**5,
        lambda n: (n,),
        lambda n: es.assess("median(x)", es.Model("x[k] ~ Laplace(s, 1)"), at={"s": 0}, n=15, trials=n).mse,
    ),
    (
        "`crb`, a tone",
        10**5,
        lambda n: (n,),
        lambda n: es.crb(es.Model(_TONE, target="f"), at={"a": 1, "b": 1, "f": 0.1}, n=n),
    ),
    ("`roc_from_scores`", 10**6, _classes, lambda X, y: es.detect.roc_from_scores(y, X[:, 6]).auc),
    (
        "A Gaussian detector",
        10**6,
        _values(4),
        lambda x: es.detect.ml(es.Hypotheses.gaussian([np.zeros(4), np.ones(4)], [1, 2]))(x),
    ),
    ("`glrt`", 10**5, _values(31), lambda x: es.detect.glrt(normal(31, 3), pfa=0.01)(x)),
    ("`arx` 10, 10", 10**6, _record, lambda data: es.sysid.arx(**data, na=10, nb=10).stderr),
    ("`arx` with its verdict", 10**6, _record, lambda data: es.sysid.arx(**data, na=2, nb=2, nk=2).consistency),
    ("`search`", 10**6, _record, lambda data: es.sysid.search(**data)),
    ("`iv`", 10**6, _record, lambda data: es.sysid.iv(**data, na=2, nb=2, nk=2).stderr),
    ("`oe`", 10**6, _record, lambda data: es.sysid.oe(**data, nb=2, nf=2, nk=2).stderr),
    ("`armax`", 10**6, _record, lambda data: es.sysid.armax(**data, na=2, nb=2, nc=2, nk=2).stderr),
    ("`identify`", 10**5, _record, lambda data: es.sysid.identify(**data)),
    ("`wiener`, 32 taps", 10**6, _ECHO, lambda x, d: es.filters.wiener(x, d, 32).weights),
    ("`NLMS`, 32 taps", 10**6, _ECHO, _filter(lambda: es.filters.NLMS(32))),
    ("`RLS`, 32 taps", 10**6, _ECHO, _filter(lambda: es.filters.RLS(32, 0.999))),
    ("`FrequencyNLMS`, 1,024 taps", 10**6, _ECHO, _filter(lambda: es.filters.FrequencyNLMS(1024))),
    ("Kalman smoother, with gaps", 10**5, _gapped, lambda z: es.filters.Kalman(*_TRACKER).smooth(z).cov),
    ("`save` and `load` neighbours", 10**5, table, _saved),
]


def cost(call, arguments):
    """The better time of two runs, since fresh memory is slow, and the peak memory of one before them."""
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    times = []
    for _ in range(2):
        started = perf_counter()
        call(*arguments)
        times.append(perf_counter() - started)
    return min(times), peak / 1e6


def main(words):
    print("| Call | Size | Time | At ten times the size | Memory, MB | At ten times the size |\n" + "|---" * 6 + "|")
    for name, size, make, call in CALLS:
        if all(word in name for word in words):
            call(*(arguments := make(size)))
            (time, memory), (longer, more) = cost(call, arguments), cost(call, make(10 * size))
            cells = name, f"{size:,}", duration(time), f"{longer / time:.1f}x", f"{memory:.1f}", f"{more:.1f}"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

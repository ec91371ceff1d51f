"""System identification. Our times include reading the data, the starting values and the standard errors."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import solve_triangular
from scipy.optimize import least_squares
from scipy.signal import lfilter
from sippy_unipi import system_identification

import estimo as es
from benchmarks.harness import Contest, Workload
from benchmarks.plants import Plant

A, B, C = [1, -1.5, 0.7], [0, 1, 0.5], [1, -1, 0.2]
PLANTS = {"arx": Plant(A, B, [1], A, 0), "armax": Plant(A, B, C, A, 0), "oe": Plant(A, B, [1], [1], 0)}
PLANTS["bj"] = Plant(A, B, [1, 0.4], [1, -0.8], 0)


def simulate(structure, samples):
    return PLANTS[structure].record(samples, np.random.default_rng(0))[:2]


def lag_matrix(y, u, na, lags):
    first = max(na, lags)
    past = [sliding_window_view(signal[first - count : -1], count)[:, ::-1] for signal, count in ((-y, na), (u, lags))]
    return np.hstack(past), y[first:]


def normal_equations(y, u, na, nb):
    X, target = lag_matrix(y, u, na, nb)
    return np.linalg.solve(X.T @ X, X.T @ target)


def arx(samples, na, nb, form=np.asarray):
    y, u = simulate("arx", samples)
    data = {"y": form(y), "u": form(u)}

    def ours():
        model = es.sysid.arx(**data, na=na, nb=nb, nk=1, offset=False)
        return (model.params, model.stderr)[0]

    return Contest(ours, lambda: normal_equations(y, u, na, nb), unit=1)


def search(samples, order=10, delays=5):
    y, u = simulate("arx", samples)

    def theirs():
        X, target = lag_matrix(y, u, order, order + delays - 1)
        X = np.column_stack([X, target])
        gram, scores = X.T @ X, []
        for nk in range(delays):
            for na in range(1, order + 1):
                chosen = np.r_[:na, order + nk : 2 * order + nk]
                factor = np.linalg.cholesky(gram[np.ix_(chosen, chosen)])
                gains = solve_triangular(factor, gram[chosen, -1], lower=True, check_finite=False) ** 2
                losses = (gram[-1, -1] - gains.cumsum()[na:]) / len(X)
                scores.append(len(X) * np.log(losses) + np.log(len(X)) * (na + np.arange(1, order + 1)))
        return np.sort(scores, axis=None)

    orders = {"na": range(1, order + 1), "nb": range(1, order + 1), "nk": range(1, delays + 1)}
    return Contest(lambda: es.sysid.search(y=y, u=u, **orders, offset=False).scores, theirs, unit=samples)


def prediction_error(structure, samples, with_errors=True):
    """The peer starts from ARX and from rest, so the two agree only to a fraction of a standard error."""
    y, u = simulate(structure, samples)
    errors = {
        "oe": lambda p: y - lfilter([0, *p[2:4]], [1, *p[:2]], u),
        "armax": lambda p: lfilter([1, *p[:2]], [1, *p[4:]], y) - lfilter([0, *p[2:4]], [1, *p[4:]], u),
        "bj": lambda p: lfilter([1, p[5]], [1, p[4]], y - lfilter([0, *p[2:4]], [1, *p[:2]], u)),
    }[structure]
    orders = {"oe": {"nf": 2}, "armax": {"na": 2, "nc": 2}, "bj": {"nf": 2, "nc": 1, "nd": 1}}[structure]

    def ours():
        model = getattr(es.sysid, structure)(y=y, u=u, nb=2, nk=1, offset=False, **orders)
        return np.convolve(model.A, model.F)[1:], (model.B[1:], with_errors and model.stderr)[0]

    def theirs():
        start = np.r_[normal_equations(y, u, 2, 2), np.zeros(2 * (structure != "oe"))]
        return least_squares(errors, start, method="lm").x[:4]

    return Contest(ours, theirs, tolerance=3 / samples**0.5, unit=1)


def identify(samples):
    y, u = simulate("armax", samples)

    def theirs():
        with contextlib.redirect_stdout(io.StringIO()):
            return np.ravel(system_identification(y, u, "ARMAX", ARMAX_orders=[2, 2, 2, 0]).DENOMINATOR)

    return Contest(lambda: es.sysid.identify(y=y, u=u).A, theirs, tolerance=0.05, unit=1)


def _by_hand(name, target, *arguments):
    return Workload(f"ARX {name}", "normal equations by hand", target, partial(arx, *arguments))


def _by_lfilter(name, target, *arguments):
    return Workload(name, "`least_squares` on `lfilter`", target, partial(prediction_error, *arguments))


WORKLOADS = [
    _by_hand("10, 10 on 1,000,000 samples", 5, 1_000_000, 10, 10),
    _by_hand("3, 17 on 77,777 samples, pandas", None, 77_777, 3, 17, pd.Series),
    _by_hand("2, 2 on 500 samples", None, 500, 2, 2),
    Workload("ARX search of 500 structures, 100,000 samples", "one Gram matrix by hand", 10, partial(search, 100_000)),
    Workload("ARX search of 108 structures, 900 samples", "one Gram matrix by hand", None, partial(search, 900, 6, 3)),
    _by_lfilter("Output error, 10,000 samples", 4, "oe", 10_000),
    _by_lfilter("Output error, 10,000 samples, errors not read", 4, "oe", 10_000, False),
    _by_lfilter("Output error, 345,678 samples", None, "oe", 345_678),
    _by_lfilter("ARMAX, 10,000 samples", 4, "armax", 10_000),
    _by_lfilter("ARMAX, 600 samples", None, "armax", 600),
    _by_lfilter("Box-Jenkins, 23,456 samples", None, "bj", 23_456),
    Workload("`identify`, 10,000 samples", "one SIPPY ARMAX fit", 1, partial(identify, 10_000)),
]

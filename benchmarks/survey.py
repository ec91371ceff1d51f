"""The calls that the other modules leave out, each on a small and a large input of an awkward shape."""

from functools import partial

import numpy as np

import estimo as es
from benchmarks.harness import Contest, normal, surveying

WORKLOADS = []
survey = surveying(WORKLOADS)


def table(n, columns=7):
    X = normal(n, columns)
    return X, X @ np.arange(1.0, columns + 1) + normal(n, seed=1)


def plant(n):
    from scipy.signal import lfilter

    u = normal(n)
    return lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([0.3], [1, -1.5, 0.7], normal(n, seed=1)), u


def echo(n, taps):
    x = normal(n)
    return x, np.convolve(x, normal(taps, seed=1))[:n] + 0.1 * normal(n, seed=2)


@survey("`predict`, {} x 7, Fortran order", "scikit-learn", 13, 1_234_567)
def _(n):
    from sklearn.linear_model import LinearRegression

    data, new = table(500), np.asfortranarray(normal(n, 7, seed=3))
    ours, theirs = es.learn.least_squares(*data), LinearRegression().fit(*data)
    return Contest(lambda: ours.predict(new), lambda: theirs.predict(new), unit=1)


@survey("`predict_interval`, {} x 7", "statsmodels", 13, 345_678)
def _(n):
    import statsmodels.api as sm

    (X, y), new = table(500), normal(n, 7, seed=3)
    ours, theirs, ones = es.learn.least_squares(X, y), sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(new)
    return Contest(lambda: ours.predict_interval(new), lambda: theirs.get_prediction(ones).conf_int(obs=True), unit=1)


@survey("`conf_int` after a fit, {} x 7, strided", "statsmodels", 53, 345_678)
def _(n):
    import statsmodels.api as sm

    X, y = (part[::2] for part in table(2 * n))
    ones = sm.add_constant(X)
    return Contest(lambda: es.learn.least_squares(X, y).conf_int(), lambda: sm.OLS(y, ones).fit().conf_int(), unit=1)


@survey("ridge, {} x 33, float32", "scikit-learn", 211, 345_678)
def _(n):
    from sklearn.linear_model import Ridge

    X, y = (part.astype(np.float32) for part in table(n, 33))
    return Contest(lambda: es.learn.least_squares(X, y, ridge=3).params[1:], lambda: Ridge(3).fit(X, y).coef_, 1e-3)


@survey("a prior chosen by evidence, {} x 7", "scikit-learn", 211, 345_678)
def _(n):
    from sklearn.linear_model import BayesianRidge

    X, y = table(n)
    ours = partial(es.learn.least_squares, X, y, prior_cov="auto")
    return Contest(lambda: ours().params[1:], lambda: BayesianRidge().fit(X, y).coef_, 1e-3)


@survey("instruments, {} x 7", "statsmodels", 211, 345_678)
def _(n):
    from statsmodels.sandbox.regression.gmm import IV2SLS

    X, y = table(n)
    Z = np.column_stack([X + normal(n, 7, seed=4), normal(n, seed=5)])
    ours = partial(es.learn.least_squares, X, y, intercept=False, instruments=Z)
    return Contest(lambda: ours().stderr, lambda: IV2SLS(y, X, Z).fit().bse)


@survey("known noise covariance, {} x 7", "statsmodels", 53, 1511)
def _(n):
    import statsmodels.api as sm

    (X, y), cov = table(n), 0.8 ** abs(np.subtract.outer(*[np.arange(n)] * 2))
    ours = partial(es.learn.least_squares, X, y, intercept=False, noise_cov=cov)
    return Contest(lambda: ours().params, lambda: sm.GLS(y, X, cov).fit().params)


@survey("categories, {} rows of pandas", "statsmodels", 211, 123_456)
def _(n):
    import pandas as pd
    from statsmodels.formula.api import ols

    (X, y), kinds = table(n, 1), np.array(list("abcdefghi"))[np.arange(n) % 9]
    frame = pd.DataFrame({"kind": kinds, "x": X[:, 0], "y": y})
    inputs = frame[["kind", "x"]]
    return Contest(
        lambda: np.sort(es.learn.least_squares(inputs, y).stderr), lambda: np.sort(ols("y ~ kind + x", frame).fit().bse)
    )


@survey("five harmonics, {} points", "`numpy.linalg.lstsq`", 211, 345_678)
def _(n):
    t, y = np.arange(n) * 0.37, normal(n)

    def theirs():
        angles = np.outer(t % 12, np.arange(1, 6) * np.pi / 6)
        return np.sort(np.linalg.lstsq(np.column_stack([np.ones(n), np.cos(angles), np.sin(angles)]), y)[0])

    return Contest(lambda: np.sort(es.learn.least_squares(t, y, basis=es.learn.Fourier(5, 12)).params), theirs, unit=1)


@survey("`Accumulator`, 100 parts of {} x 7", "a Gram matrix by hand", 13, 5003)
def _(n):
    parts = list(zip(*(np.split(part, 100) for part in table(100 * n)), strict=True))

    def ours():
        sums = es.lstsq.Accumulator()
        for part in parts:
            sums.update(*part)
        return sums.solve().params

    def theirs():
        gram = sum((rows := np.column_stack([np.ones(n), *part])).T @ rows for part in parts)
        return np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])

    return Contest(ours, theirs, unit=1)


@survey("5-NN vote, fit and predict {} x 5", "scikit-learn", 151, 23_456)
def _(n):
    from sklearn.neighbors import KNeighborsClassifier

    X, y = table(n, 5)
    new = normal(n, 5, seed=3)
    return Contest(
        lambda: es.learn.nearest_neighbors(X, y > 0, k=5, classify=True).predict_proba(new),
        lambda: KNeighborsClassifier(5).fit(X, y > 0).predict_proba(new),
    )


@survey("3-NN, {} queries one at a time", "SciPy's `KDTree`", 100)
def _(n):
    from scipy.spatial import KDTree

    (X, y), new = table(20_000, 3), normal(n, 1, 3, seed=3)
    ours, tree = es.learn.nearest_neighbors(X, y, k=3), KDTree(X)
    return Contest(
        lambda: [ours.predict(q) for q in new], lambda: [y[tree.query(q, 3)[1]].mean(1) for q in new], unit=1
    )


@survey("`learning_curve`, {} x 7", "scikit-learn", 211, 54_321)
def _(n):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import learning_curve

    (X, y), sizes, cost = table(n), [n // 4, n // 2, 3 * n // 4], "neg_mean_squared_error"
    return Contest(
        lambda: es.learn.learning_curve(es.learn.least_squares, X, y, folds=5, sizes=sizes).risks,
        lambda: -learning_curve(LinearRegression(), X, y, train_sizes=sizes, scoring=cost)[2].mean(1),
        0.3,
    )


@survey("AR 7 with errors, {} samples", "statsmodels", 311, 345_678)
def _(n):
    from statsmodels.tsa.ar_model import AutoReg

    y, _ = plant(n)
    return Contest(lambda: es.sysid.ar(y=y, na=7).stderr["A"][1:], lambda: AutoReg(y, 7).fit().bse[1:], 0.03)


@survey("ARMA 2, 1, {} samples", "statsmodels", 311, 12_345)
def _(n):
    from statsmodels.tsa.arima.model import ARIMA

    y, _ = plant(n)
    return Contest(
        lambda: -es.sysid.armax(y=y, na=2, nc=1).A[1:], lambda: ARIMA(y, order=(2, 0, 1)).fit().arparams, 0.03
    )


@survey("`simulate`, {} samples", "`lfilter`", 311, 2_345_678)
def _(n):
    from scipy.signal import lfilter

    (y, u), new = plant(999), normal(n)
    model = es.sysid.arx(y=y, u=u, na=2, nb=2, offset=False)
    return Contest(lambda: model.simulate(new), partial(lfilter, model.B, model.A, new), unit=1)


@survey("one-step `predict`, {} samples", "`lfilter`", 311, 2_345_678)
def _(n):
    from scipy.signal import lfilter

    y, u = plant(n)
    model = es.sysid.armax(y=y[:999], u=u[:999], na=2, nb=2, nc=1, offset=False)
    A, B, C = model.A, model.B, model.C
    return Contest(lambda: model.predict(y=y, u=u)[99:], lambda: (y - lfilter(A, C, y) + lfilter(B, C, u))[99:], unit=1)


@survey("`frequency_response`, {} points", "python-control", 101, 54_321)
def _(n):
    y, u = plant(999)
    model, cycles = es.sysid.arx(y=y, u=u, na=2, nb=2), np.linspace(0.001, 0.49, n)
    system = model.to_control()
    return Contest(
        lambda: model.frequency_response(cycles).magnitude,
        lambda: system.frequency_response(2 * np.pi * cycles).magnitude,
    )


@survey("a fitted filter's `predict`, 37 taps, {} samples", "`numpy.convolve`", 311, 2_345_678)
def _(n):
    fitted, x = es.filters.wiener(*echo(5000, 37), 37), normal(n)
    return Contest(lambda: fitted.predict(x), lambda: np.convolve(x, fitted.weights)[:n], unit=1)


@survey("the same, 1,001 taps, {} samples", "`oaconvolve`", 2_345_678)
def _(n):
    from scipy.signal import oaconvolve

    fitted, x = es.filters.wiener(*echo(50_000, 1001), 1001), normal(n)
    return Contest(lambda: fitted.predict(x), lambda: oaconvolve(x, fitted.weights)[:n], unit=10)


@survey("`linear_prediction`, order 13, {} samples", "NumPy and `solve_toeplitz`", 401, 2_345_678)
def _(n):
    from scipy.linalg import solve_toeplitz

    y, _ = plant(n)

    def theirs():
        r = np.array([y[k:] @ y[: n - k] for k in range(14)])
        return solve_toeplitz(r[:-1], r[1:])

    return Contest(lambda: es.filters.linear_prediction(y, 13).weights, theirs, unit=1)


@survey("`fir_bayes`, 37 taps, {} samples", "scikit-learn", 311, 123_456)
def _(n):
    from scipy.linalg import toeplitz
    from sklearn.linear_model import BayesianRidge

    x, d = echo(n, 37)
    rows, peer = toeplitz(x, np.zeros(37)), BayesianRidge(fit_intercept=False)
    return Contest(lambda: es.filters.fir_bayes(x, d, 37).weights, lambda: peer.fit(rows, d).coef_, 1e-4, unit=1)


@survey("LMS, 37 taps, {} samples, strided float32", "padasip", 311, 12_345)
def _(n):
    from padasip.filters import FilterLMS
    from scipy.linalg import toeplitz

    x, d = np.column_stack(echo(n, 37)).astype(np.float32).T
    rows = toeplitz(x, np.zeros(37))
    return Contest(
        lambda: es.filters.LMS(37, 0.01).run(x, d).error,
        lambda: FilterLMS(37, 0.01, w="zeros").run(d, rows)[1],
        1e-5,
        1,
    )


@survey("`detection_probability` at {} levels", "`scipy.stats`", 1, 12_345)
def _(n):
    from scipy.stats import chi2, ncx2

    snr = np.linspace(-3, 9, n)
    return Contest(
        lambda: es.detect.detection_probability(snr, pfa=1e-6, n=7, detector="square_law", signal="complex"),
        lambda: ncx2.sf(chi2.isf(1e-6, 14), 14, 14 * 10 ** (snr / 10)),
    )


@survey("`required_snr` for {} values of pd", "`scipy.stats` in `brentq`", 1, 51)
def _(n):
    from scipy.optimize import brentq
    from scipy.stats import chi2, ncx2

    def theirs(pd):
        level = chi2.isf(1e-6, 14)
        return brentq(lambda snr: ncx2.sf(level, 14, 14 * 10 ** (snr / 10)) - pd, -20, 30)

    wanted = np.linspace(0.5, 0.99, n)
    return Contest(
        lambda: es.detect.required_snr(pd=wanted, pfa=1e-6, n=7, detector="square_law", signal="complex"),
        lambda: [*map(theirs, wanted)],
    )


@survey("`glrt` on {} records of 61", "QR and `scipy.stats`", 11, 123_456)
def _(n):
    from scipy.stats import f

    H, x = normal(61, 3), normal(n, 61, seed=1)

    def theirs():
        inside = np.square(x @ np.linalg.qr(H).Q).sum(1)
        return 1 * (inside / 3 / ((np.einsum("ij,ij->i", x, x) - inside) / 58) > f.isf(0.01, 3, 58))

    return Contest(lambda: es.detect.glrt(H, pfa=0.01)(x), theirs)


@survey("`sample`, {} draws", "`scipy.stats`", 101, 1_234_567)
def _(n):
    from scipy.stats import laplace, norm

    model, rng = es.Model("s ~ Laplace(0, 1); x ~ Normal(s, 1)"), np.random.default_rng(0)
    return Contest(
        lambda: model.sample(n)["x"][:999].std(),
        lambda: norm.rvs(laplace.rvs(size=n, random_state=rng), random_state=rng)[:999].std(),
        0.5,
    )

"""Calls on signals that the other modules leave out, each on a small and a large input of an awkward shape."""

from functools import partial

import numpy as np

import estimo as es
from benchmarks.harness import Contest, normal, surveying

WORKLOADS = []
survey = surveying(WORKLOADS)


def plant(n):
    from scipy.signal import lfilter

    u = normal(n)
    return lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([0.3], [1, -1.5, 0.7], normal(n, seed=1)), u


def echo(n, taps):
    x = normal(n)
    return x, np.convolve(x, normal(taps, seed=1))[:n] + 0.1 * normal(n, seed=2)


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


@survey("`fir`, 37 taps with errors, {} samples", "statsmodels, HAC errors", 311, 123_456)
def _(n):
    import statsmodels.api as sm
    from scipy.linalg import toeplitz

    u, y = echo(n, 37)

    def ours():
        model = es.sysid.fir(y=y, u=u, nb=37, nk=0, offset=False)
        return model.B + model.stderr["B"]

    def theirs():
        fit = sm.OLS(y[36:], toeplitz(u[36:], u[36::-1])).fit(cov_type="HAC", cov_kwds={"maxlags": 5})
        return fit.params + fit.bse

    return Contest(ours, theirs, 0.01, 1)


@survey("`iv`, {} samples", "statsmodels, in two steps", 311, 345_678)
def _(n):
    from scipy.signal import lfilter
    from statsmodels.sandbox.regression.gmm import IV2SLS

    y, u = plant(n)

    def theirs():
        def rows(output):
            return np.column_stack([-output[1:-1], -output[:-2], u[1:-1], u[:-2]])

        first = np.linalg.lstsq(rows(y), y[2:])[0]
        return IV2SLS(y[2:], rows(y), rows(lfilter([0, *first[2:]], [1, *first[:2]], u))).fit().params

    return Contest(lambda: es.sysid.iv(y=y, u=u, na=2, nb=2, offset=False).params, theirs, 0.03)


@survey("`step_response`, {} samples", "`lfilter`, with no band", 51, 54_321)
def _(n):
    from scipy.signal import lfilter

    y, u = plant(999)
    model = es.sysid.arx(y=y, u=u, na=2, nb=2)
    return Contest(lambda: model.step_response(n).values, lambda: lfilter(model.B, model.A, np.ones(n)), unit=1)


@survey("`fit_percent`, {} samples", "`lfilter`, from rest", 311, 2_345_678)
def _(n):
    from scipy.signal import lfilter

    y, u = plant(n)
    model = es.sysid.arx(y=y[:999], u=u[:999], na=2, nb=2, offset=False)
    return Contest(
        lambda: model.fit_percent(y=y, u=u),
        lambda: 100 * (1 - np.linalg.norm(y - lfilter(model.B, model.A, u)) / np.linalg.norm(y - y.mean())),
        0.02,
    )


@survey("`wiener_from_correlation`, {} taps, complex", "`solve_toeplitz`", 13, 2345)
def _(n):
    from scipy.linalg import solve_toeplitz

    r, p = (0.6 + 0.3j) ** np.arange(n), normal(n) + 1j * normal(n, seed=1)
    return Contest(lambda: es.filters.wiener_from_correlation(r, p).weights, lambda: solve_toeplitz(r, p), unit=1)


@survey("Kalman `forecast`, 4 x 2, {} steps", "statsmodels", 11, 12_345)
def _(n):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    F, H, z = 0.4 * normal(4, 4), normal(2, 4, seed=1), normal(50, 2, seed=2)
    ours = es.filters.Kalman(F, H, np.eye(4), np.eye(2), np.zeros(4), np.eye(4)).filter(z)
    peer = KalmanFilter(2, 4, design=H, transition=F, selection=np.eye(4), state_cov=np.eye(4), obs_cov=np.eye(2))
    peer.bind(z)
    peer.initialize_known(np.zeros(4), np.eye(4))
    theirs = peer.filter()
    return Contest(lambda: ours.forecast(n).predicted, lambda: theirs.predict(50, 50 + n).forecasts.T, 1e-6, 1)

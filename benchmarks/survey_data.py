"""More calls on tables and signals, each on a small and a large input."""

from functools import partial

import numpy as np

import estimo as es
from benchmarks.harness import Contest, normal, surveying
from benchmarks.survey import echo, plant, table

WORKLOADS = []
survey = surveying(WORKLOADS)


@survey("`density_classifier`, Gamma, {} x 3", "`scipy.stats`", 151, 123_456)
def _(n):
    from scipy.stats import gamma

    labels = np.arange(n) % 2
    X = np.random.default_rng(0).gamma(2 + labels[:, None], size=(n, 3))

    def theirs():
        logs = [sum(gamma.logpdf(x, *gamma.fit(x[labels == c], floc=0)) for x in X.T) for c in (0, 1)]
        return np.argmax(logs + np.log(np.bincount(labels))[:, None], axis=0)

    return Contest(lambda: es.learn.density_classifier(X, labels, "x ~ Gamma(a, scale=b)").predict(X), theirs)


@survey("23 radial bumps, {} x 2", "`cdist` and `lstsq`", 211, 345_678)
def _(n):
    from scipy.spatial.distance import cdist

    (X, y), centres = table(n, 2), normal(23, 2, seed=3)
    return Contest(
        lambda: es.learn.least_squares(X, y, False, es.learn.Radial(centres, 0.5)).params,
        lambda: np.linalg.lstsq(np.exp(-2 * cdist(X, centres, "sqeuclidean")), y)[0],
        1e-6,
    )


@survey("three formulas, {} points", "`numpy.linalg.lstsq`", 211, 345_678)
def _(n):
    x, y = normal(n), normal(n, seed=1)
    return Contest(
        lambda: es.learn.least_squares(x, y, basis=es.learn.Formulas("x; exp(-x/2); sin(x)")).params,
        lambda: np.linalg.lstsq(np.column_stack([np.ones(n), x, np.exp(-x / 2), np.sin(x)]), y)[0],
        unit=1,
    )


@survey("time-ordered folds, {} x 7", "scikit-learn", 210, 345_678)
def _(n):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import TimeSeriesSplit, cross_val_score

    X, y = table(n)
    return Contest(
        lambda: es.learn.cross_validate(es.learn.least_squares, X, y, folds=es.learn.TimeOrdered(5)).fold_risks,
        lambda: -cross_val_score(LinearRegression(), X, y, cv=TimeSeriesSplit(5), scoring="neg_mean_squared_error"),
    )


@survey("13 groups held out, {} x 7", "scikit-learn", 211, 345_678)
def _(n):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

    (X, y), groups = table(n), np.arange(n) % 13
    return Contest(
        lambda: es.learn.cross_validate(es.learn.least_squares, X, y, folds=es.learn.Grouped(groups)).predictions,
        lambda: cross_val_predict(LinearRegression(), X, y, groups=groups, cv=LeaveOneGroupOut()),
        unit=1,
    )


@survey("`validation_curve`, 7 penalties, {} x 7", "scikit-learn", 210, 54_320)
def _(n):
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import validation_curve

    (X, y), penalties, folds = table(n), np.logspace(-2, 2, 7), es.learn.KFold(5, shuffle=False)
    peer = partial(validation_curve, Ridge(), X, y, param_name="alpha", scoring="neg_mean_squared_error")
    return Contest(
        lambda: es.learn.validation_curve(es.learn.least_squares, X, y, folds=folds, ridge=penalties).risks,
        lambda: -peer(param_range=penalties)[1].mean(1),
    )


def adapter(name, peer_name, *sizes, classify=False, **options):
    @survey(f"Adapter: `{name}`, fit and predict {{}} x 5, pandas", "scikit-learn", *sizes)
    def _(n):
        import pandas as pd
        from sklearn.utils import all_estimators

        import estimo.sklearn

        X, y = table(n, 5)
        X, y = pd.DataFrame(X, columns=list("abcde")), y > 0 if classify else y
        kinds = getattr(estimo.sklearn, name), dict(all_estimators())[peer_name]
        return Contest(*(lambda kind=kind: 1.0 * kind(**options).fit(X, y).predict(X) for kind in kinds), unit=1)


adapter("LeastSquares", "LinearRegression", 151, 345_678)
adapter("Ridge", "Ridge", 151, 345_678)
adapter("RidgeCV", "RidgeCV", 151)
adapter("KNeighborsRegressor", "KNeighborsRegressor", 151, 23_456)
adapter("KNeighborsClassifier", "KNeighborsClassifier", 151, classify=True)
adapter("GaussianClassifier", "QuadraticDiscriminantAnalysis", 151, classify=True)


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

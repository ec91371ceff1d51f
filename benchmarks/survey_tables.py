"""Calls on tables that the other modules leave out, each on a small and a large input of an awkward shape."""

from functools import partial

import numpy as np

import estimo as es
from benchmarks.harness import Contest, normal, surveying

WORKLOADS = []
survey = surveying(WORKLOADS)


def table(n, columns=7):
    X = normal(n, columns)
    return X, X @ np.arange(1.0, columns + 1) + normal(n, seed=1)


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

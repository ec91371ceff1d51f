"""Saving and loading, and estimo apply as a whole process."""

import os
import pickle
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import estimo as es
from benchmarks.harness import Contest, Workload
from benchmarks.least_squares import simulate
from benchmarks.processes import run

_FOLDER = TemporaryDirectory()
_PREDICTING = """
import pickle, sys, pandas, statsmodels.api as sm
found = pickle.load(open(sys.argv[1], "rb")).get_prediction(sm.add_constant(pandas.read_csv(sys.argv[2])))
low, high = found.conf_int(obs=True).T
pandas.DataFrame({"prediction": found.predicted_mean, "low": low, "high": high}).to_csv(sys.argv[3], index=False)
"""
_CLASSIFYING = """
import pickle, sys, pandas
model, table = pickle.load(open(sys.argv[1], "rb")), pandas.read_csv(sys.argv[2])
found = pandas.DataFrame(model.predict_proba(table))
found.insert(0, "class", model.predict(table))
found.to_csv(sys.argv[3], index=False)
"""


def _path(name):
    return Path(_FOLDER.name) / name


def _through_estimo(found):
    es.save(found, _path("saved.json"))
    return es.load(_path("saved.json"))


def _through_joblib(found):
    """It too waits for the disk, as a safe write must."""
    import joblib

    with open(_path("saved.joblib"), "wb") as file:
        joblib.dump(found, file)
        file.flush()
        os.fsync(file.fileno())
    return joblib.load(_path("saved.joblib"))


def keep_fit(rows, columns):
    import statsmodels.api as sm

    X, y = simulate(rows, columns)
    ours, theirs = es.learn.least_squares(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    return Contest(lambda: _through_estimo(ours).params, lambda: _through_joblib(theirs).params)


def keep_neighbors(rows, columns):
    from sklearn.neighbors import KNeighborsRegressor

    X, y = simulate(rows, columns)
    ours, theirs = es.learn.nearest_neighbors(X, y), KNeighborsRegressor(1).fit(X, y)
    return Contest(lambda: _through_estimo(ours).n, lambda: _through_joblib(theirs).n_samples_fit_)


def apply(rows, columns, classify=False):
    import statsmodels.api as sm
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    X, y = simulate(rows, columns)
    table, saved, pickled, out = map(_path, ("table.csv", "saved.json", "saved.pickle", "out.csv"))
    pl.DataFrame(X).write_csv(table)
    frame, y = pl.DataFrame(X[:10_000]).to_pandas(), y[:10_000]
    if classify:
        y = np.searchsorted(np.quantile(y, [0.3, 0.7]), y)
        ours, theirs = (
            es.learn.gaussian_classifier(frame, y, True),
            LinearDiscriminantAnalysis(solver="lsqr").fit(frame, y),
        )
    else:
        ours, theirs = es.learn.least_squares(frame, y), sm.OLS(y, sm.add_constant(frame)).fit()
    es.save(ours, saved)
    pickled.write_bytes(pickle.dumps(theirs))

    def written(*arguments):
        run(arguments)
        return pl.read_csv(out, n_rows=1000).to_numpy()

    return Contest(
        partial(written, "-m", "estimo", "apply", saved, table, "--out", out),
        partial(written, "-c", _CLASSIFYING if classify else _PREDICTING, pickled, table, out),
        unit=1.0,
    )


WORKLOADS = [
    Workload("save and load a fit, 1,000 x 5", "joblib, statsmodels", None, partial(keep_fit, 1000, 5)),
    Workload("save and load a fit, 200,000 x 20", "joblib, statsmodels", None, partial(keep_fit, 200_000, 20)),
    Workload(
        "save and load neighbours, 1,000,000 x 20", "joblib, scikit-learn", None, partial(keep_neighbors, 10**6, 20)
    ),
    Workload("apply a fit, 100 x 3", "pandas, statsmodels", None, partial(apply, 100, 3)),
    Workload("apply a fit, 500,000 x 10", "pandas, statsmodels", 2, partial(apply, 500_000, 10)),
    Workload("apply a classifier, 500,000 x 10", "pandas, scikit-learn", 2, partial(apply, 500_000, 10, True)),
]

"""Whole processes, from start to exit."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.harness import Contest, Workload
from benchmarks.least_squares import simulate

_FOLDER = TemporaryDirectory()
STATSMODELS = """
import json, sys, pandas, statsmodels.api as sm
table = pandas.read_csv(sys.argv[1])
fit = sm.OLS(table.pop("y"), sm.add_constant(table)).fit()
print(json.dumps({"params": list(fit.params), "stderr": list(fit.bse), "conf_int": fit.conf_int().values.tolist()}))
"""
_QUAD = """
import json, math
from scipy.integrate import quad
moment = lambda n: quad(lambda s: s**n * math.exp(-abs(s) - (1 - s) ** 2 / 2), -12, 12, points=[0])[0]
print(json.dumps({"estimate": [moment(1) / moment(0)]}))
"""


def run(arguments, keys=(), **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True, check=True)
    return [json.loads(done.stdout)[key] for key in keys]


def fit(rows, columns, first_run=False):
    X, y = simulate(rows, columns)
    path, keys = Path(_FOLDER.name) / "table.csv", ("params", "stderr")
    pl.DataFrame(X).with_columns(y=y).write_csv(path)

    def ours():
        with TemporaryDirectory() as empty:
            cache = {"NUMBA_CACHE_DIR": empty} if first_run else {}
            return run(["-m", "estimo", "fit", path, "--target", "y", "--json"], keys, **cache)

    return Contest(ours, partial(run, ["-c", STATSMODELS, path], keys))


def solve(*options):
    command = ["-m", "estimo", "solve", "s ~ Laplace(0, 1); x ~ Normal(s, 1)", "--at", "1", "--json", *options]
    return Contest(partial(run, command, ["estimate"]), partial(run, ["-c", _QUAD], ["estimate"]))


def imports():
    return Contest(partial(run, ["-c", "import estimo"]), partial(run, ["-c", "import numpy"]))


WORKLOADS = [
    Workload("`estimo fit`, 100 x 3", "pandas and statsmodels", 1.5, partial(fit, 100, 3)),
    Workload("`estimo fit`, 100 x 3, first run ever", "pandas and statsmodels", 0.2, partial(fit, 100, 3, True)),
    Workload("`estimo fit`, 1,000,000 x 10", "pandas and statsmodels", None, partial(fit, 1_000_000, 10)),
    Workload("`estimo solve --brief`, one observation", "a `quad` script", None, partial(solve, "--brief")),
    Workload("`estimo solve`, with five rules derived and assessed", "the same script", None, solve),
    Workload("`import estimo`", "`import numpy`", 0.77, imports),
]

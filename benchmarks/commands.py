"""The commands that the other modules leave out, as whole processes."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from benchmarks.harness import Contest, surveying
from benchmarks.processes import run
from benchmarks.survey_signals import echo, plant

WORKLOADS = []
survey = surveying(WORKLOADS)
_FOLDER = TemporaryDirectory()
_THRESHOLD = """
import json
from scipy.stats import {}
print(json.dumps({{"pd": {}}}))
"""
_RLS = """
import json, sys, polars as pl, polars_ols
table = pl.read_csv(sys.argv[1])
lags = [pl.col("x").shift(k, fill_value=0).alias(f"x{k}") for k in range(16)]
output = pl.col("d").least_squares.rls(*lags, initial_state_covariance=1e6)
table.with_columns(output=output, error=pl.col("d") - output).write_csv(sys.argv[2])
"""
_ARX = """
import json, sys, numpy as np, pandas, statsmodels.api as sm
y, u = pandas.read_csv(sys.argv[1]).to_numpy().T
fit = sm.OLS(y[2:], np.column_stack([-y[1:-1], -y[:-2], u[1:-1], u[:-2], np.ones(len(y) - 2)])).fit()
print(json.dumps({"A": [1, *fit.params[:2]]}))
"""


def command(*arguments, keys=()):
    return run(["-m", "estimo", *arguments, "--json"], keys)


def detect(texts, script):
    return Contest(lambda: command("detect", *texts, "--pfa", "1e-4", keys=["pd"]), lambda: run(["-c", script], ["pd"]))


@survey("`estimo detect`, two normals", "a `scipy.stats` script", 1)
def _(_):
    return detect(["x ~ Normal(0, 1)", "x ~ Normal(3, 1)"], _THRESHOLD.format("norm", "norm.sf(norm.isf(1e-4), 3)"))


@survey("`estimo detect`, Rayleigh and Rice", "a `scipy.stats` script", 1)
def _(_):
    script = _THRESHOLD.format("rayleigh, rice", "rice.sf(rayleigh.isf(1e-4), 4)")
    return detect(["x ~ Rayleigh(1)", "x ~ Rice(4, 1)"], script)


@survey("`estimo filter`, RLS of 16 taps, {} rows", "a polars-ols script", 311, 1_234_567)
def _(n):
    source, out = Path(_FOLDER.name, "signals.csv"), Path(_FOLDER.name, "out.csv")
    pl.DataFrame(dict(zip("xd", echo(n, 16), strict=True))).write_csv(source)

    def last_output(_):
        return pl.scan_csv(out).select("output").tail(1).collect().item()

    options = ["--input", "x", "--desired", "d", "--taps", "16", "--method", "rls", "--out", out]
    return Contest(
        lambda: last_output(command("filter", source, *options)),
        lambda: last_output(run(["-c", _RLS, source, out])),
        0.05,
        1,
    )


@survey("`estimo identify`, ARX 2, 2, {} samples", "pandas and statsmodels, with no test", 311)
def _(n):
    pl.DataFrame(dict(zip("yu", plant(n), strict=True))).write_csv(source := Path(_FOLDER.name, "plant.csv"))
    options = ["--input", "u", "--output", "y", "--structure", "arx", "--na", "2", "--nb", "2", "--nk", "1"]
    return Contest(lambda: command("identify", source, *options, keys=["A"]), lambda: run(["-c", _ARX, source], ["A"]))

"""estimo fit on large files, as whole processes.

python -m benchmarks.streaming GIGABYTES [OPTION ...] also gives the peak memory. The options go to estimo fit.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import polars as pl
from scipy.signal import lfilter

from benchmarks.harness import Contest, Workload
from benchmarks.processes import STATSMODELS, run

_FOLDER = TemporaryDirectory()
_COLUMNS, _BLOCK, _ROW_BYTES = 10, 50_000, 215
# What estimo fit prints by default: the tests of the residuals, and the errors that they support.
_DIAGNOSED = f"""{STATSMODELS}
from statsmodels.stats.diagnostic import acorr_breusch_godfrey, het_breuschpagan
acorr_breusch_godfrey(fit, 12, result_object=True), het_breuschpagan(fit.resid, fit.model.exog)
fit.HC3_se, fit.get_robustcov_results("HAC", maxlags=None).bse
"""


def written(rows, pole=0.0):
    """A CSV file at full precision, whose noise has this pole."""
    path, rng = Path(_FOLDER.name) / "large.csv", np.random.default_rng(0)
    slopes, state = rng.normal(size=_COLUMNS), [0.0]
    with path.open("wb") as file:
        for start in range(0, rows, _BLOCK):
            X = rng.normal(size=(min(_BLOCK, rows - start), _COLUMNS))
            noise, state = lfilter([1], [1, -pole], rng.normal(size=len(X)), zi=state)
            pl.DataFrame(X).with_columns(y=1 + X @ slopes + noise).write_csv(file, include_header=not start)
        os.fsync(file)  # or the disk is still busy with it during the timing
    return path


def command(path, *options):
    return ["-m", "estimo", "fit", path, "--target", "y", "--json", *options]


def fit(rows, script, pole=0.0):
    path, keys = written(rows, pole), ("params", "stderr")
    return Contest(partial(run, command(path), keys), partial(run, ["-c", script, path], keys))


def measured(arguments):
    """The seconds, the peak resident megabytes and the coefficients of a process."""
    start = perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output, (_, status, usage) = process.stdout.read(), os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The process ended with status {status}.")
    return perf_counter() - start, usage.ru_maxrss / 1024, json.loads(output)["params"]


_PLAIN, _TESTED = "pandas and statsmodels", "the same, with its tests and robust errors"
WORKLOADS = [
    Workload("`estimo fit`, 5,000,000 x 10 (1 GB)", _PLAIN, 5, partial(fit, 5_000_000, STATSMODELS)),
    Workload("`estimo fit`, 1,000,000 x 10", _TESTED, None, partial(fit, 1_000_000, _DIAGNOSED)),
    Workload("`estimo fit`, 1,000,000 x 10, coloured noise", _TESTED, None, partial(fit, 1_000_000, _DIAGNOSED, 0.7)),
]

if __name__ == "__main__":
    large = written(int(float(sys.argv[1]) * 1e9 / _ROW_BYTES))
    print(f"{large.stat().st_size / 1e9:.2f} GB")
    answers = []
    for name, arguments in {"estimo": command(large, *sys.argv[2:]), _PLAIN: ["-c", STATSMODELS, large]}.items():
        seconds, megabytes, params = measured(arguments)
        print(f"{name}: {seconds:.2f} s, {megabytes:.0f} MB at the peak", flush=True)
        answers.append(params)
    if not sys.argv[2:]:
        print(f"The coefficients differ by at most {np.abs(np.subtract(*answers)).max():.1e}.")

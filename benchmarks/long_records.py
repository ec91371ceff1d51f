"""estimo identify on a long file, as a whole process. ESTIMO_BENCH_SAMPLES sets the length: 1e8 makes about 5 GB.

`python -m benchmarks.long_records` runs the command alone, and prints its time and its peak memory.
"""

import os
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.harness import Contest, Workload

SAMPLES = int(float(os.environ.get("ESTIMO_BENCH_SAMPLES", 5e6)))
_FOLDER = TemporaryDirectory()
_WRITE = """
import sys, numpy as np, polars as pl
from scipy.signal import lfilter
rng, state, samples = np.random.default_rng(0), np.zeros(2), int(sys.argv[2])
with open(sys.argv[1], "wb") as file:
    for start in range(0, samples, 10**6):
        u, noise = rng.normal(size=(2, min(10**6, samples - start)))
        drive = noise + np.r_[last if start else 0, u[:-1]]
        (y, state), last = lfilter([1], [1, -1.5, 0.7], drive, zi=state), u[-1]
        pl.DataFrame({"t": (start + np.arange(len(u))) / 100, "u": u, "y": y}).write_csv(file, include_header=not start)
"""
_STATSMODELS = """
import json, sys, numpy as np, pandas, statsmodels.api as sm
from statsmodels.stats.diagnostic import acorr_breusch_godfrey
table, order = pandas.read_csv(sys.argv[1], usecols=["u", "y"]), int(sys.argv[2])
y, u = table.y.to_numpy(), table.u.to_numpy()
past = [signal[order - lag : -lag] for signal in (-y, u) for lag in range(1, order + 1)]
fit = sm.OLS(y[order:], np.column_stack([np.ones(len(y) - order), *past])).fit()
whiteness = acorr_breusch_godfrey(fit, 12)[1] if sys.argv[3] == "True" else None
print(json.dumps({"params": list(fit.params), "stderr": list(fit.bse), "whiteness": whiteness}))
"""


@cache
def record():
    """Written by another process, whose memory would otherwise count as the command's."""
    subprocess.run([sys.executable, "-c", _WRITE, path := Path(_FOLDER.name) / "plant.csv", str(SAMPLES)], check=True)
    return path


def command(order):
    orders = ["--structure", "arx", "--na", str(order), "--nb", str(order), "--nk", "1"]
    return ["-m", "estimo", "identify", record(), "--input", "u", "--output", "y", *orders, "--json"]


def identify(order, tested):
    """Ours always runs five tests and a simulation. The peer runs one test, or none."""
    from benchmarks.processes import run

    theirs = ["-c", _STATSMODELS, record(), str(order), str(tested)]
    return Contest(partial(run, command(order), ["params"]), partial(run, theirs, ["params"]), unit=1)


WORKLOADS = [
    Workload(f"`estimo identify`, ARX {order}, {order}, {SAMPLES:,} samples", peer, 5, partial(identify, order, tested))
    for order, tested, peer in [
        (2, True, "pandas and statsmodels, with a test of whiteness"),
        (2, False, "pandas and statsmodels, with no test"),
        (10, False, "pandas and statsmodels, with no test"),
    ]
]

if __name__ == "__main__":
    arguments, started = [sys.executable, *map(str, command(2))], perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, arguments, os.environ, file_actions=quiet), 0)
    assert not status
    print(f"{record().stat().st_size / 1e9:.2f} GB in {perf_counter() - started:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB")

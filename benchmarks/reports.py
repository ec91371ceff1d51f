"""Plots of long signals beside Matplotlib given every point. Run alone, it prints the time and size of whole pages."""

from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from matplotlib.figure import Figure
from scipy.signal import lfilter

import estimo as es
from benchmarks.harness import Contest, Workload
from estimo import report
from estimo.results import Table, trace


def _drawing(count, style):
    y = np.random.default_rng(0).standard_t(5, count)

    def saved(draw):
        draw(ax := Figure().subplots())
        ax.figure.savefig(BytesIO(), format="png")
        return ax.get_ylim()

    return Contest(partial(saved, lambda ax: trace(ax, None, y, style)), partial(saved, lambda ax: ax.plot(y, style)))


WORKLOADS = [
    Workload("Plot of a signal, 10,000,000 samples", "Matplotlib", 2, partial(_drawing, 10**7, "-")),
    Workload("Plot of 2,000,000 dots", "Matplotlib", 2, partial(_drawing, 2 * 10**6, ".")),
]


def pages(count):
    rng = np.random.default_rng(0)
    u, noise = rng.normal(size=(2, count))
    y, d = 1 + 2 * u + noise, lfilter([0, 1], [1, -0.5], u + 0.1 * noise)
    diagnosis = (fit := es.learn.least_squares(u, y)).diagnose(u, y)
    yield "fit", lambda: report.fit_page(fit, (u, y), diagnosis=diagnosis)
    repr(model := es.sysid.arx(y=d, u=u, na=1, nb=1))
    yield "identify", lambda: report.identify_page(model)
    run = (adaptive := es.filters.NLMS(16)).run(u, d)

    def filtered():
        signals = report.Signals(["u", "d", "output", "error"], spectra=True)
        signals.add(np.column_stack([u, d, run.output, run.error]))
        return report.filter_page(adaptive, signals, Table("NLMS", (), ()))

    yield "filter", filtered


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        for count in (1000, 1000, 10**7):  # the first round pays for the imports
            for name, page in pages(count):
                started = perf_counter()
                page().write(path := Path(folder, "page.html"))
                print(f"{name}, {count:,} rows: {perf_counter() - started:.2f} s, {path.stat().st_size // 1000} kB")

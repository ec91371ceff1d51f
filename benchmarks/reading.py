"""Reading files, against pandas and against Polars when it is told how each file is written."""

import atexit
import gzip
import shutil
from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
import polars as pl
import soundfile
from scipy.io import loadmat, savemat

import estimo as es
from benchmarks.harness import Contest, Workload


@cache
def folder():
    atexit.register(shutil.rmtree, path := mkdtemp())
    return Path(path)


def aligned(frame, path):
    np.savetxt(path, frame.to_numpy(), "%16.8e", header=" ".join(frame.columns), comments="")


def labelled(frame, path):
    stamps = pl.datetime(2024, 1, 1) + pl.duration(milliseconds=pl.int_range(pl.len()))
    labels = pl.when(pl.col("column_0") > 0).then(pl.lit("on")).otherwise(pl.lit("off, cold"))
    frame.select(stamps.alias("time"), labels.alias("state"), pl.all()).write_csv(path)


def gapped(frame, path):
    text = frame.with_columns(pl.when(pl.col("column_1") < 3).then("column_1")).write_csv(null_value="NA")
    path.write_text(text.replace("1234\n", "1234\n\n"))


# For each form: how to write it, and what pandas and Polars must be told.
FORMS = {
    "CSV": (pl.DataFrame.write_csv, {}, {}),
    "CSV with decimal commas": (
        partial(pl.DataFrame.write_csv, separator=";", decimal_comma=True),
        {"sep": ";", "decimal": ","},
        {"separator": ";", "decimal_comma": True},
    ),
    "CSV with times and labels": (labelled, {"parse_dates": ["time"]}, {"try_parse_dates": True}),
    "CSV with NA and blank rows": (gapped, {}, None),
    "gzipped CSV": (
        lambda frame, path: path.write_bytes(gzip.compress(frame.write_csv().encode(), 1)),
        {"compression": "gzip"},
        {},
    ),
    "aligned columns": (aligned, {"sep": r"\s+"}, None),
    "Parquet": (pl.DataFrame.write_parquet, {}, {}),
}


def reading(form, rows, peer):
    write, for_pandas, for_polars = FORMS[form]
    if not (path := folder() / f"{form} {rows}").exists():
        write(pl.DataFrame(np.random.default_rng(0).standard_normal((rows, 10))), path)
    theirs = partial(getattr(peer, "read_parquet" if form == "Parquet" else "read_csv"), path)
    options = for_pandas if peer is pd else for_polars
    return Contest(
        lambda: es.read(path)["column_9"].to_numpy(), lambda: theirs(**options)["column_9"].to_numpy(), unit=1
    )


def workbook(values, path):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [[f"column_{i}" for i in range(values.shape[1])], *values.tolist()]:
        sheet.append(row)
    book.save(path)


# For each format: its suffix, the shape, how to write an array, and the peer's way to a Polars frame or an array.
STORES = {
    "Excel": (".xlsx", (20_000, 10), workbook, "Polars", pl.read_excel),
    "WAV": (
        ".wav",
        (5_000_000, 2),
        lambda x, path: soundfile.write(path, x / 8, 48_000),
        "soundfile",
        lambda path: soundfile.read(path)[0],
    ),
    "NumPy": (
        ".npy",
        (1_000_000, 10),
        lambda x, path: np.save(path, x),
        "NumPy and Polars",
        lambda path: pl.DataFrame(np.load(path)),
    ),
    "MATLAB": (
        ".mat",
        (1_000_000, 10),
        lambda x, path: savemat(path, {"x": x}),
        "SciPy",
        lambda path: loadmat(path)["x"],
    ),
}


def stored(form):
    suffix, shape, write, _, theirs = STORES[form]
    write(np.random.default_rng(0).standard_normal(shape), path := folder() / f"stored{suffix}")
    return Contest(lambda: np.asarray(es.read(path)[:, -1]), lambda: np.asarray(theirs(path)[:, -1]), unit=1)


WORKLOADS = [
    Workload(f"Read {form}, {rows:,} x 10", name, None, partial(reading, form, rows, peer))
    for form, rows in [("CSV", 100), *((form, 200_000) for form in FORMS)]
    for name, peer in (("pandas", pd), ("Polars", pl))
    if peer is pd or FORMS[form][2] is not None
]
WORKLOADS += [
    Workload(f"Read {form}, {rows:,} x {columns}", peer, None, partial(stored, form))
    for form, (_, (rows, columns), _, peer, _) in STORES.items()
]

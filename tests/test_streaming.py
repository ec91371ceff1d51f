"""Fits to data in parts equal those to the same data in memory, however it is cut."""

import io
import json
import os
import pickle
import tempfile
import threading
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import estimo as es
from estimo.io import sources
from estimo.learn import cross_validate, gaussian_classifier, least_squares, placing, select
from estimo.learn.validation import dealing
from estimo.lstsq.columns import spans
from estimo.parts import shelf
from estimo.parts.base import InParts
from estimo.parts.local import Local, Pending

ROWS, CUTS = 400, (1, 1, 9, 150, 397)
RNG = np.random.default_rng(0)
X = lfilter([1], [1, -0.5], RNG.normal(size=(ROWS, 2)), axis=0) + 3
WHITE, W = RNG.normal(size=ROWS), RNG.uniform(0.5, 2, ROWS)
COLOURED = lfilter([1], [1, -0.8, 0.1], WHITE)
Y = X @ [1, 2] + WHITE
SITES = np.where(np.arange(ROWS) > 380, "a", RNG.choice(["b", "c"], ROWS))  # the reference level comes last
FRAME = pl.DataFrame({"u": X[:, 0], "v": X[:, 1], "site": SITES})
LABELS = np.where(np.arange(ROWS) > 360, "late", np.where(Y > 9, "high", "low"))


class Sealed(Local):
    """Parts whose results are pickled, as those from other processes are."""

    def each(self, work):
        return (pickle.loads(pickle.dumps(result)) for result in super().each(work))

    def then(self, change):
        return Sealed(super().then(change)._pieces)


def cut(arguments, cuts=CUTS):
    rows = len(arguments["X"])
    by_row = {name: value for name, value in arguments.items() if np.shape(value)[:1] == (rows,)}
    blocks = [{name: value[a:b] for name, value in by_row.items()} for a, b in pairwise([0, *cuts, rows])]
    parts = Sealed([Pending(1, block.copy) for block in blocks])
    return arguments | {name: InParts(parts, name) for name in by_row}


def assert_same(found, expected, place=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_same(found[key], expected[key], f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, place)
    else:
        assert found == (pytest.approx(expected, 1e-6, 1e-13) if isinstance(expected, float) else expected), place


def diagnosed(arguments):
    fit = least_squares(**arguments)
    again = {name: arguments.get(name) for name in ("X", "y", "weights", "noise_sd", "instruments")}
    return fit.to_dict() | {"diagnosis": fit.diagnose(**again).to_dict()}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"y": Y + COLOURED * np.exp(X[:, 0] - 3), "intercept": False},
        {"y": Y + 4 * (np.arange(ROWS) > 130)},
        {"y": X[:, 0] + np.sin(np.arange(ROWS) / 3) + WHITE / 100},
        {"y": np.c_[Y, COLOURED, X[:, 0], WHITE * X[:, 0] ** 2], "weights": W * (W > 0.6)},
        {"X": X + 1j * X[::-1], "y": COLOURED * (1 + 2j) + 1j * WHITE[::-1]},
        {"noise_sd": W / 2, "ridge": 3.0},
        {"noise_sd": W, "prior_cov": "auto"},
        {"X": FRAME, "instruments": FRAME.with_columns(u=X[:, 0] + WHITE[::-1]), "y": Y + COLOURED},
        {"X": FRAME, "basis": [es.learn.Polynomial(3), "sin(u)"], "y": np.where(W > 1.8, np.nan, Y), "missing": "drop"},
        {"X": np.round(X, 1), "basis": es.learn.Spline(3)},
        {"basis": es.learn.Radial(7)},
    ],
)
def test_a_fit_and_its_diagnosis(options):
    arguments = {"X": X, "y": Y} | options
    assert_same(diagnosed(cut(arguments)), diagnosed(arguments))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 60), max_size=6), st.integers(0, 59))
def test_newey_west_errors_by_their_definition(cuts, lags):
    x, y = X[:60], COLOURED[:60]
    fit, columns = least_squares(x, y), np.c_[np.ones(60), x]
    scores = np.linalg.pinv(columns) * (y - fit.predict(x))
    bartlett = np.maximum(1 - np.abs(np.arange(60)[:, None] - np.arange(60)) / (lags + 1), 0)
    found = fit.diagnose(**cut({"X": x, "y": y}, sorted(cuts)), lags=lags)
    np.testing.assert_allclose(found.hac_stderr**2, np.diag(scores @ bartlett @ scores.T), 1e-9)


def test_a_long_diagnosis_keeps_a_sample_and_the_notable_rows():
    x, y = np.random.default_rng(1).normal(size=(2, 70_001))
    x[54_322] = 1e3
    whole, found = (least_squares(x, y).diagnose(**data) for data in ({"X": x, "y": y}, cut({"X": x, "y": y})))
    assert_same(found.to_dict(), whole.to_dict())
    assert (len(whole.rows), found.high_leverage.tolist()) == (70_001, [54_322])
    assert len(found.rows) <= 20_001
    np.testing.assert_allclose(found.residuals, whole.residuals[found.rows], atol=1e-12)


def test_knots_are_exact_where_the_values_cannot_be_held(monkeypatch):
    arguments = {"X": np.round(X[:, 0], 2), "y": Y, "basis": es.learn.Spline(4)}
    expected = least_squares(**arguments).params
    monkeypatch.setattr(placing, "_MOST_HELD", 50)
    monkeypatch.setattr(placing, "_MARK", 7)
    np.testing.assert_allclose(least_squares(**cut(arguments)).params, expected, 1e-9)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"y": np.where(np.arange(ROWS) == 222, np.nan, Y)}, "Row 222 "),
        ({"weights": np.where(np.arange(ROWS) == 398, -1, W)}, "Row 398 "),
        ({"X": np.abs(np.arange(ROWS) - 151.0), "basis": "log(x)"}, "row 151 "),
        ({"y": Y * np.nan, "missing": "drop"}, "after dropping 400"),
        ({"noise_cov": 1.0}, "in one place"),
    ],
)
def test_refusals_count_rows_from_the_start(options, words):
    with pytest.raises(es.DataError, match=words):
        least_squares(**cut({"X": X, "y": Y} | options))


def test_a_diagnosis_in_parts_asks_for_the_weights():
    with pytest.raises(es.DataError, match="give weights="):
        least_squares(X, Y, weights=W).diagnose(**cut({"X": X, "y": Y}))


@pytest.mark.parametrize("options", [{}, {"diagonal": True}, {"shared_cov": True, "shrinkage": 0.1}])
def test_a_classifier(options):
    found = gaussian_classifier(**cut({"X": X, "labels": LABELS}), **options)
    assert_same(found.to_dict(), gaussian_classifier(X, LABELS, **options).to_dict())


@pytest.mark.parametrize("packs", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"seed": 3},
        {"folds": es.learn.KFold(3, shuffle=False), "weights": W, "cost": "absolute"},
        {"folds": es.learn.HoldOut(0.3), "X": FRAME, "y": np.where(W > 1.8, np.nan, Y), "missing": "drop"},
        {"folds": es.learn.TimeOrdered(3, 5, 90), "basis": es.learn.Polynomial(2)},
        {"folds": 3, "basis": es.learn.Spline(1)},
        {"folds": 3, "prior_cov": "auto"},
        {"groups": np.arange(ROWS)[::-1] ** 2 // 9000},
        {"learner": gaussian_classifier, "y": LABELS, "seed": 5},
        {"learner": gaussian_classifier, "y": LABELS, "folds": es.learn.HoldOut(), "cost": "cross_entropy"},
    ],
)
def test_validation(options, packs, monkeypatch):
    if packs:
        monkeypatch.setattr(dealing, "_PACK", 64)
        monkeypatch.setattr(dealing, "FEW_LABELS", 64)
    arguments = {"learner": least_squares, "X": X, "y": Y} | options
    assert_same(cross_validate(**cut(arguments)).to_dict(), cross_validate(**arguments).to_dict())


@pytest.mark.parametrize("classes", [1, 3])
def test_folds_of_many_rows_are_even_and_seeded(classes):
    strata = np.random.default_rng(0).integers(classes, size=(rows := 300_001))
    whole = dealing.Population(rows, np.bincount(strata) if classes > 1 else None)
    lot = dealing.Lot(0, rows, strata, np.zeros(classes, int))
    first, second = (es.learn.KFold(7, seed=seed).deal(whole).held(lot) for seed in (0, 1))
    assert np.ptp(np.bincount(first * classes + strata).reshape(7, classes), axis=0).max() <= 1
    assert np.mean(first == second) == pytest.approx(1 / 7, abs=0.005)
    assert np.sum(es.learn.HoldOut(0.3).deal(whole).held(lot) == 0) == 90_000


@pytest.mark.parametrize(
    "options",
    [
        {"degree": [1, 2, 5], "ridge": [0, 1, 9], "folds": "loo", "rule": "paired", "weights": W},
        {"X": np.r_[X[1:], [[1e6, 0]]], "degree": [1, 2], "folds": "loo"},
        {"X": FRAME, "ridge": [0, 1], "training": True},
        {"learner": gaussian_classifier, "y": LABELS, "shrinkage": [0, 0.5], "folds": 4},
    ],
)
def test_selection(options):
    arguments = {"learner": least_squares, "X": X, "y": Y} | options
    found, expected = select(**cut(arguments)), select(**arguments)
    assert_same([found.to_dict(), found.model.to_dict()], [expected.to_dict(), expected.model.to_dict()])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"learner": es.learn.nearest_neighbors}, "give data in memory"),
        ({"learner": gaussian_classifier, "y": LABELS, "folds": "loo"}, "Use a number of folds"),
        ({"X": FRAME, "folds": es.learn.HoldOut(0.1, False), "ridge": 1.0}, "Row 381 .* has not seen"),
    ],
)
def test_what_cannot_be_validated_in_parts(options, words):
    with pytest.raises(es.DataError, match=words):
        cross_validate(**cut({"learner": least_squares, "X": X, "y": Y} | options))


def test_parts_are_loaded_once_and_few_at_a_time(monkeypatch):
    monkeypatch.setattr(shelf, "_IN_MEMORY", 3000)
    loads, heard, lock = [], [], threading.Lock()

    def load(index):
        with lock:
            loads.append(index)
        return np.full(100, index)

    parts = Local([Pending(10, partial(load, index)) for index in range(20)], heard.append).kept()
    assert next(parts.each(lambda _, part: part.sum())) == 0
    assert len(loads) <= 5
    sums = [list(parts.each(lambda _, part: part.sum())) for _ in range(2)]
    count = len(loads)
    assert sums == [list(range(0, 2000, 100))] * 2 == [list(parts.each(lambda _, part: part.sum()))] * 2
    assert (len(loads), heard[-21:]) == (count, list(range(0, 201, 10)))


def test_work_stops_when_nobody_waits_for_it():
    running, steps = threading.Event(), []

    def work(index, _):
        if not index:
            running.wait(0.5)
            raise KeyboardInterrupt
        running.set()
        steps.extend(spans(0, 2**36, 2**20))

    with pytest.raises(KeyboardInterrupt):
        list(Local([Pending(1, int)] * 9).each(work))
    assert len(steps) < 2**24


TABLE = FRAME.with_columns(
    y=Y + COLOURED,
    gappy=np.where(W > 1.8, np.nan, Y),
    w=W,
    lot=np.arange(ROWS)[::-1] // 30,
    kind=np.where(LABELS == "late", "late", (LABELS == "low").astype(int)),
    once=np.arange(ROWS) == 333,
    z=pl.Series([f"{a:.5f}{b:+.5f}i" for a, b in zip(Y, W, strict=True)]),
).cast({"once": int})


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The table in several files and pieces, with a blank row."""
    monkeypatch.setattr(sources, "PIECE", 2**12)
    monkeypatch.setattr("estimo.cli.fit_data._FEW_BYTES", 0)
    for index, (start, stop) in enumerate(pairwise([0, 3, 120, 250, ROWS]), 8):
        lines = TABLE[start:stop].write_csv().splitlines(True)
        (tmp_path / f"part{index}.csv").write_text("".join([*lines[:2], "\n" * (index == 9), *lines[2:]]))
    return str(tmp_path / "part*.csv")


@pytest.mark.parametrize(
    "flags",
    [
        "--target Y --input u --input site --category lot --weights w --at 3,a,2 --folds 4",
        "--target gappy --target y --input u --missing drop --spline 2 --group lot",
        "--target y --input u --input once --input site --degree auto",
        "--target y --input u --input site --instrument v --instrument site --lags 40",
        "--target y --input z --at 1+2i --folds 3",
        "--target kind --classify --input u --input gappy --missing drop --at 3,9",
        "--target site --classify --input u --method knn --k 3",
    ],
)
def test_the_command_streams_to_the_same_answer(run, files, flags, tmp_path):
    streamed = run("fit", files, *flags.split(), "--json", "--save", str(tmp_path / "fit.json"))
    whole = run("fit", "data", *flags.split(), "--json", data=TABLE.write_csv())
    found, expected = json.loads(streamed[1]), json.loads(whole[1])
    assert (found.pop("reading"), expected.pop("reading")) == (["Passed over 1 blank row."], [])
    assert_same(found, expected)
    assert es.load(tmp_path / "fit.json").to_dict().get("names") == found.get("names")


def test_a_streamed_fit_has_a_report_and_names_a_bad_line(run, files, tmp_path):
    page, flags = tmp_path / "fit.html", ["--input", "u", "--input", "site", "--weights", "w"]
    assert run("fit", files, "--target", "y", *flags, "--report", str(page))[0] == 0
    assert "Read 400 rows" in page.read_text()
    status, out, err = run("fit", files, "--target", "gappy", *flags)
    assert (status, out) == (2, "")
    assert f"part9.csv, line {np.argmax(W > 1.8)}," in err


def test_neighbours_refuse_more_than_they_can_hold(run, files, monkeypatch):
    monkeypatch.setattr("estimo.cli.fit_data._MOST_HELD", 100)
    assert "keeps every row in memory" in run("fit", files, "--target", "y", "--input", "u", "--method", "knn")[2]


def test_a_disk_that_fills_loses_no_part(monkeypatch):
    class Cramped(io.FileIO):
        def write(self, data):
            return super().write(data[: max(20_000 - self.tell(), 0)])

    def cramped(**_):
        with tempfile.TemporaryFile() as file:
            return Cramped(os.dup(file.fileno()), "r+")

    monkeypatch.setattr(shelf, "_IN_MEMORY", 0)
    monkeypatch.setattr(shelf, "_LEFT_FREE", 0)
    monkeypatch.setattr(shelf, "TemporaryFile", cramped)
    parts = Local([Pending(1, partial(np.full, 300 * (index % 3), index)) for index in range(30)]).kept()
    for _ in range(3):
        assert list(parts.each(lambda _, part: part.sum())) == [300 * (index % 3) * index for index in range(30)]

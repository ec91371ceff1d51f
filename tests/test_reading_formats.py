"""Files with typed columns, and the files that the commands write."""

import csv
import pickle
from datetime import datetime, time, timedelta

import h5py
import numpy as np
import openpyxl
import polars as pl
import pytest
import scipy.io
import soundfile
from numpy.testing import assert_array_equal

import estimo as es
from estimo.io.blocks import write_blocks
from estimo.io.options import Options
from estimo.io.sources import open_table
from tests.conftest import reference_folder

X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
Z = X[:, 0] + 1j * X[:, 1]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_mat73(path, variables):
    """As MATLAB does: transposed, with a class on each item and its own header before HDF5's."""

    def put(group, name, value):
        if isinstance(value, dict):
            group.create_group(name).attrs["MATLAB_class"] = np.bytes_("struct")
            return [put(group[name], *item) for item in value.items()]
        array = np.atleast_2d([ord(letter) for letter in value] if isinstance(value, str) else value).T
        group[name] = (
            np.rec.fromarrays([array.real, array.imag], names="real,imag") if array.dtype == complex else array
        )
        group[name].attrs["MATLAB_class"] = np.bytes_("char" if isinstance(value, str) else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        [put(file, *item) for item in variables.items()]
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        [sheet.append(row) for row in rows]
    book.save(path)


@pytest.mark.parametrize(
    ("name", "save", "names"),
    [
        ("a.npy", lambda path: np.save(path, X), ["column_1", "column_2"]),
        ("a.npy", lambda path: np.save(path, X.T.astype(">f8")), ["column_1", "column_2"]),
        ("a.npy", lambda path: np.save(path, np.rec.fromarrays(X.T, names="u,y")), ["u", "y"]),
        ("a.npz", lambda path: np.savez_compressed(path, u=X[:, 0], y=X[:, 1:], note=np.array([{}])), ["u", "y"]),
        ("a.mat", lambda path: scipy.io.savemat(path, {"X": X, "title": "a run"}), ["X_1", "X_2"]),
        ("a.mat", lambda path: scipy.io.savemat(path, {"run": {"u": X[:, 0], "y": X[:, 1:]}}), ["u", "y"]),
        ("a.mat", lambda path: scipy.io.savemat(path, {"s": np.rec.fromarrays(X.T, names="u,y")}), ["u", "y"]),
        ("a.mat", lambda path: save_mat73(path, {"X": X, "title": "a" * 50}), ["X_1", "X_2"]),
        ("a.mat", lambda path: save_mat73(path, {"run": {"u": X[:, 0], "y": X[:, 1:]}}), ["u", "y"]),
        ("a", lambda path: pl.DataFrame(X, ["*", "^y$"]).write_parquet(path, row_group_size=7), ["*", "^y$"]),
        ("a.wav", lambda path: soundfile.write(path, X, 8000, "DOUBLE"), ["0", "1"]),
    ],
    ids=lambda _: "",
)
def test_each_format_whole_and_in_pieces(name, save, names):
    save(name)
    frame, source = es.read(name), open_table(name)
    pieces = [pickle.loads(pickle.dumps(piece)) for piece in source.pieces(300 if "." in name else 150)]
    assert (frame.columns, len(pieces), sum(piece.size for piece in pieces)) == (names, 3, source.size)
    assert_array_equal(frame.to_numpy(), X)
    assert_array_equal(np.vstack([piece.load(names[1:]).array(names[1:], False) for piece in pieces]), X[:, 1:])


@pytest.mark.parametrize("save", [scipy.io.savemat, save_mat73])
def test_doubles_stored_as_bytes_and_a_complex_variable(save):
    save("a.mat", {"x": np.array([200, 100], np.uint8), "z": Z[:2], "Ts": 0.25})
    frame = es.read("a.mat")
    assert ((frame["x"] + frame["x"]).to_list(), frame["x"].dtype) == ([400, 200], pl.Float64)
    assert (frame["z"].to_list(), open_table("a.mat").step) == (list(Z[:2]), 0.25)


def test_a_complex_column_can_be_fitted():
    np.savez("a.npz", x=Z, y=(2 + 1j) * Z + 3)
    frame = es.read("a.npz")
    assert es.learn.least_squares(frame[["x"]], frame["y"]).params == pytest.approx([3, 2 + 1j])


def test_variables_of_several_lengths_need_a_choice():
    np.savez("a.npz", u=X[:, 0], y=X[:, 1], u2=X[:20, 0])
    with pytest.raises(es.DataError, match=r"u2 \(20\).*variable='u,y'"):
        es.read("a.npz")
    assert es.read("a.npz", variable="U2").shape == (20, 1)
    with pytest.raises(es.DataError, match="Did you mean u2"):
        es.read("a.npz", variable="uu2")


def test_published_mat_files():
    folder = reference_folder("sysid")
    for mat, table in (("dryer.mat", "hair_dryer.csv"), ("robot_arm_dat.mat", "robot_arm.csv")):
        assert es.read(folder / mat).to_numpy() == pytest.approx(es.read(folder / table).to_numpy()[:, -2:], abs=1e-6)


def test_a_pickle_is_never_loaded():
    np.save("a.npy", np.array([{}, {}]))
    with pytest.raises(es.DataError, match="Python objects"):
        es.read("a.npy")


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.npy", lambda path: np.save(path, X)),
        ("a.npz", lambda path: np.savez(path, X)),
        ("a.mat", lambda path: scipy.io.savemat(path, {"X": X})),
        ("b.mat", lambda path: save_mat73(path, {"X": X})),
        ("a.parquet", lambda path: pl.DataFrame(X).write_parquet(path)),
        ("a.xlsx", lambda path: save_workbook(path, a=X.tolist())),
    ],
)
def test_a_file_cut_short_is_refused(tmp_path, name, save):
    save(name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    with pytest.raises(es.DataError, match=f"Cannot read {name}"):
        es.read(name)


def test_parquet_keeps_labels_and_times():
    stamps = [datetime(2024, 1, 1, 0, 0, second) for second in (0, 3)]
    pl.DataFrame({"at": stamps, "id": [2**60, 2**60 + 1], "on": [True, None], "tags": [[1], [2]]}).write_parquet("a")
    source = open_table("a")
    assert (source.step, source.load().labels("id", False).to_list()) == (3, [str(2**60), str(2**60 + 1)])
    with pytest.raises(es.DataError, match="row 2, column on, is missing"):
        source.load().numbers(["on"], False)
    with pytest.raises(es.DataError, match="cells of tags"):
        source.load().numbers(["tags"], False)


def test_a_workbook_keeps_codes_and_times_of_day():
    save_workbook("a.xlsx", log=[["at", "g", "y"], [time(1, 2, 3, 500000), "007", 1], [timedelta(hours=25), "b", 2]])
    frame = es.read("a.xlsx", text=["g"])
    assert frame.rows() == [(timedelta(seconds=3723.5), "007", 1), (timedelta(hours=25), "b", 2)]


def test_plain_hdf5_is_not_taken_for_matlabs():
    with h5py.File("a.h5", "w") as file:
        file["X"] = X
    with pytest.raises(es.DataError, match="not a MAT file"):
        es.read("a.h5")


def test_a_workbook_with_a_title_units_and_a_total():
    data = [[None, datetime(2024, 1, 1, 0, 0, i), *row] for i, row in enumerate([[1 / 3, 1.234], [1e-12, "2.5"]])]
    rows = [[], ["Rig 3"], [None, "at", "u", "y"], [None, None, "V", "°C"], *data, [None, "Total", 1, 2]]
    save_workbook("a.xlsx", About=[["A test"]], Data=rows)
    source = open_table("a.xlsx")
    assert source.load().frame().rows() == [(data[0][1], 1 / 3, 1.234), (data[1][1], 1e-12, 2.5)]
    assert (source.units, source.step, len(source.load().passed.footer)) == ({"u": "V", "y": "°C"}, 1, 1)


@pytest.mark.parametrize("bad", ["oops", "#DIV/0!"])
def test_a_sheet_is_chosen_and_its_cells_are_named(bad):
    save_workbook("a.xlsx", First=[["x"], [1], [2]], Second=[[], ["x", "y"], [1, 2], [3, bad], [5, 6]])
    with pytest.raises(es.DataError, match=r"First, Second.*sheet="):
        es.read("a.xlsx")
    with pytest.raises(es.DataError, match="row 4, column y,"):
        open_table("a.xlsx", Options(sheet="second")).load().numbers(["y"], False)


LABELS = np.resize(["=1+1", "@a", "-b", "'+c", 'd,"e"\n;=f', "plain"], 50)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.parquet"])
def test_what_is_written_is_read_back(name):
    with write_blocks(name) as write:
        for rows in (slice(20), slice(20, 20), slice(20, None)):
            write({"=x": X[rows, 0] * 1e-300, "z": Z[rows], "label": LABELS[rows]})
    expected = {"=x": list(X[:, 0] * 1e-300), "z": list(Z), "label": list(LABELS)}
    assert es.read(name).to_dict(as_series=False) == expected


@pytest.mark.parametrize(("name", "values"), [("7", [None, 1.5, None]), ("label", [None, "a", None, "b"])])
def test_a_single_column_keeps_its_empty_cells(name, values):
    with write_blocks("a.csv") as write:
        write({name: pl.Series(values)})
    assert es.read("a.csv").to_dict(as_series=False) == {name: values}


def test_no_text_becomes_a_formula(tmp_path):
    with write_blocks("a.csv") as write:
        write({"=x": LABELS, "+z": -Z, "y": np.resize([" =1", "\t@2"], 50)})
    with open("a.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert len(cells) == 153
    assert not [cell for cell in cells if cell.lstrip()[0] in "=+-@"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.wav"])
def test_an_interruption_leaves_the_old_file(tmp_path, name):
    def interrupted():
        with write_blocks(name, 8000) as write:
            write({"x": X[:, 0]})
            raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

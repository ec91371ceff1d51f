"""Text tables as instruments, spreadsheets and people save them."""

import gzip
import io
import os
import pickle
import re
import subprocess
import sys
import time
import warnings
from datetime import datetime
from itertools import product
from signal import SIGINT
from threading import Thread

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import estimo as es
from estimo.cli.reading import notes
from estimo.io import text
from estimo.io.sources import open_table
from estimo.io.tables import Passed
from tests.conftest import reference_folder

CLEAN = "t,y\n0,1.5\n0.1,-2.25\n0.2,1000\n"
ROWS = [(0, 1.5), (0.1, -2.25), (0.2, 1000)]
BODY = CLEAN[4:]
LABVIEW = (
    "LabVIEW Measurement\t\n***End_of_Header***\n\t\nSamples\t2\t2\t\n***End_of_Header***\n"
    "X_Value\tF\ta\tComment\n\t0,5\t1\n\t0,25\t2\n"
)


@pytest.fixture
def file(tmp_path):
    def write(data, name="data.csv"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "SAMPLE", 400)
    monkeypatch.setattr(text, "MARGIN", 60)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.strip(),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " | "),
        "  t \t  y\n  0    1.5\n0.1\t-2.25 \n 0.2   1.0D+03\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        "t,y\n" + BODY.replace("\n", ",\n"),
        "t,y,\n" + BODY,
        "\n\n" + CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
        re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
        't,y\n0,"1,5"\n"0,1","-2,25"\n"0,2","1.000,0"\n',
        "t;y\n0;1,5\n10 %;\u22122,25\n0,2;1 000\n",
        't,y\n0,1.5\n0.1,-2.25\n0.2,"1,000.0"\n',
        "Rig 3, run 4\nOperator,Ann\nRate,10\n\n" + CLEAN,
        "Run 4,\n,\nt,y\ns,mV\n" + BODY,
        "".join(f"Setting {i},{i}\n" for i in range(90)) + "t,y\n[s],[furlong]\n" + BODY,
        '# a 5" pipe\n% b\nt,y\n0,1.5\n# pause, "here\n' + BODY[6:],
        "t,y\nfortnight,furlong\n" + BODY,
        "Input,Output\n" + CLEAN,
        "Run 12\n2024-03-15\n" + CLEAN,
        "Data: t y\n" + BODY.replace(",", " "),
        "t,y\ns,V\n,Avg\n" + BODY,
        "# made today\n# t y\n" + BODY.replace(",", " "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "t,y\n0,1.5\nt,y\n" + BODY[6:],
        "t,y\ns,V\n0,1.5\nt,y\ns,V\n" + BODY[6:],
        gzip.compress(CLEAN.encode()),
    ],
    ids=lambda _: "",
)
def test_a_messy_file_gives_what_a_clean_one_does(file, data):
    frame = es.read(file(data))
    assert (frame.columns, frame.rows()) == (["t", "y"], ROWS)


@pytest.mark.parametrize(
    ("data", "options", "columns"),
    [
        ("t,u,y\n0.0,1,10,\n0.1,2,20,\n", {}, {"t": [0, 0.1], "u": [1, 2], "y": [10, 20]}),
        ("t;y\n0,0;1,5\n0,1;2,25\n", {}, {"t": [0, 0.1], "y": [1.5, 2.25]}),
        ("100 200\n300 400\n", {}, {"column_1": [100, 300], "column_2": [200, 400]}),
        ("Title\n1.5,a\n2,b\n", {}, {"column_1": [1.5, 2], "column_2": ["a", "b"]}),
        ("x,y\n,1\nNA,2\n3,4\n", {}, {"x": [None, None, 3], "y": [1, 2, 4]}),
        ("De\u0301bit;x^2\n1;2\n", {}, {"Débit": [1], "x^2": [2]}),
        ("Time (s) Level (m)\n1 2\n", {"columns": ["LEVEL"]}, {"Level (m)": [2]}),
        ("z\n1+2i\n(3-1e-3j)\n-4j\n5\n1 - i\n", {}, {"z": [1 + 2j, 3 - 0.001j, -4j, 5, 1 - 1j]}),
        ("n;z\n1;1,5+2,5i\n", {}, {"n": [1], "z": [1.5 + 2.5j]}),
        ('g,x\n5" pipe,1\n#2,2\n"a,""b""\nc",3\n', {}, {"g": ['5" pipe', "#2", 'a,"b"\nc'], "x": [1, 2, 3]}),
        ("g,x\ntotal,1\nmean,2\ntotal,3\n", {}, {"g": ["total", "mean", "total"], "x": [1, 2, 3]}),
        ("x,g\n1,a\n2,a\n2,total\n", {}, {"x": [1, 2, 2], "g": ["a", "a", "total"]}),
        ("g,x\na,1\nb,2\nmean,2\n", {}, {"g": ["a", "b", "mean"], "x": [1, 2, 2]}),
        ("g,x\n# 1,1\n% fat,2\n# a note,3\n", {}, {"g": ["# 1", "% fat"], "x": [1, 2]}),
        ("g\n#1\n#2\n", {}, {"g": ["#1", "#2"]}),
        ("#1,1\nb,2\nc,3\n", {}, {"column_1": ["#1", "b", "c"], "column_2": [1, 2, 3]}),
        ("% load,y\n1,2\n", {}, {"% load": [1], "y": [2]}),
        ("% t,y\n1,2\n", {"columns": ["t"]}, {"% t": [1]}),
        (",y\n1,2\n", {"columns": ["column 1"]}, {"column_1": [1]}),
        ("g,2020,2021\na,1,2\nb,3,4\n", {}, {"g": ["a", "b"], "2020": [1, 3], "2021": [2, 4]}),
        ("x,g\n1,a|1\n2,b|2\n", {}, {"x": [1, 2], "g": ["a|1", "b|2"]}),
        ("seat\n1I\n2A\n", {}, {"seat": ["1I", "2A"]}),
        ("x,y,note\n1,2\n3,4,hi\n5,6\n", {}, {"x": [1, 3, 5], "y": [2, 4, 6], "note": [None, "hi", None]}),
        ("x\n-2\n-1\n1\n3\n-1\n0\n", {}, {"x": [-2, -1, 1, 3, -1, 0]}),
        ("X,CH1,Start,Step,\nSequence,Volt,-6e-3,1e-5\n0,.5,\n1,.7,\n", {"columns": ["ch1"]}, {"CH1": [0.5, 0.7]}),
        (LABVIEW, {"columns": ["F"]}, {"F": [0.5, 0.25]}),
        ("g\na\nb\n7\nc\nd\ne\n", {}, {"g": [*"ab7cde"]}),
        ("Run 12\n2024-03-15\nx,y\n1,2\n3,4\n", {}, {"x": [1, 3], "y": [2, 4]}),
        ("By,Ann\nRate,10\n\ng,x\na,1\nb,2\n", {}, {"g": ["a", "b"], "x": [1, 2]}),
        ("Hooke, spring\nm,F\n1,2\n", {}, {"m": [1], "F": [2]}),
        ("x-axis,1,2\nsecond,Volt,Volt\n0,.1,.2\n", {}, {"x-axis": [0], "1": [0.1], "2": [0.2]}),
        ("x;y\n1,234;2\n", {"decimal": ","}, {"x": [1.234], "y": [2]}),
        ("x;y\n1,234;2\n", {"thousands": ","}, {"x": [1234], "y": [2]}),
        ("x;y\n1,234;0,5\n", {}, {"x": [1.234], "y": [0.5]}),
        ("y\n1,5\n2,25\n", {"decimal": ","}, {"y": [1.5, 2.25]}),
        ("nm,400,500\n1,2,3\n", {"header": True}, {"nm": [1], "400": [2], "500": [3]}),
        ("1,2\n3,4\n5,6\n7,8\n", {"skip": 1, "footer": 1, "header": True}, {"3": [5], "4": [6]}),
        ("id\n01\n2\nx3\n", {"text": ["id"]}, {"id": ["01", "2", "x3"]}),
        ("Débit\n1\n".encode("cp1252"), {"encoding": "cp1252"}, {"Débit": [1]}),
        ("Débit\n1\n".encode("utf-16"), {"encoding": "utf-16"}, {"Débit": [1]}),
    ],
    ids=lambda _: "",
)
def test_forms_and_options(file, data, options, columns):
    assert es.read(file(data), **options).to_dict(as_series=False) == columns


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("x;y\n1;2\n1,234;2\n", r"line 3, column x, holds '1,234', which may be 1.234 or 1234.*decimal=.*thousands="),
        ('x,y\n"1,234",2.5\n', "line 2, column x.*thousands="),
        ("x;y\n1.234;2\n", "may be 1.234 or 1234"),
        ("y\n1,5\n2,25\n", "line 2 holds '1,5'.*decimal="),
        ("x;y\n0,5;1\n1,5;2\n2.5;3\n", r"line 4 .*column x, holds '2.5'.*decimal="),
        ("Title\nx,y\n1,oops\n\n3,4\n", "line 3 .*column y, holds 'oops'"),
        ("x,y\nERR,ERR\n1,2\n3,4\n", "line 2 .*column x, holds 'ERR'"),
        ("a,b\n<0.1,<0.2\n1,2\n3,4\n", "line 2 .*column a, holds '<0.1'"),
        ("g,b\nrun1,oops\nrun2,2\nrun3,4\n", "line 2 .*column b, holds 'oops'"),
        ("g,b\nA,1\n\nB,oops\nC,2\nD,4\n", "line 4 .*column b, holds 'oops'"),
        ("y\noops\n1\n2\n", "line 2 .*column y, holds 'oops'"),
        ("x,y\n1,2\n3,4\n,oops\n", "line 4 .*column y, holds 'oops'"),
        ("0,1\n0.7,0.1\n0.2,0.4\n", "line 1 may be the names"),
        ("x,y\n1,2\n3,4\n5,#DIV/0!\n", "line 4 .*#DIV/0!"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "line 3 has fewer fields"),
        ("x,y,z\n4,5\n1,2,3\n6,7,8\n", "line 2 has fewer fields"),
        ("x,y\n1,2,3\n4,5,6\n", "line 2 has more fields"),
        ('x,y\n"1","2"\n"3","4"\n"5","', "line 4 .*column y"),
        ("x y\n1 2\n3\n4 5\n", "line 3 has fewer fields"),
        ('g,y\n"a\nb",2\nc,3,4\nd,5\n', "line 4 has more fields"),
        ("nm,400,500\n1,2,3\n4,5,6\n", "line 1 may be the names.*header="),
        ("0,1,2\n1.5,2,3\n4.5,5,6\n", "line 1 may be the names"),
        ("x,y\n" + "1,2\n" * 6 + "6,12\n", "line 8 is the sum.*footer=1"),
        ("d,y\n01/02/2024,1\n01/03/2024,2\n", "line 2, column d.*day or the month.*time_format="),
        ("x\n1\nDébit\n".encode("cp1252"), "line 3 is not UTF-8.*encoding="),
        ("x\n1\n".encode("utf-16-le"), "encoding="),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
    ],
    ids=lambda _: "",
)
def test_what_is_wrong_or_ambiguous_is_named(file, data, message):
    with pytest.raises(es.DataError, match=message):
        es.read(file(data))


@pytest.mark.parametrize("footer", ["Total,999.25\n", "\nMean,3\nExported by a logger\n\n", "# end\n", "-----,-----\n"])
def test_a_footer_is_counted_and_not_taken(file, footer):
    with pytest.warns(UserWarning, match="under the table"):
        assert es.read(file(CLEAN + footer)).rows() == ROWS


@pytest.mark.parametrize("footer", ["Total;4,5\n", "Mean;1,5\n", "Total;4,5\nMean;1,5\nMax;2\n"])
def test_a_summary_among_labels_is_known_by_its_numbers(file, footer):
    with pytest.warns(UserWarning, match="under the table"):
        assert es.read(file("g;x\na;1\nb;1,5\nc;2\n" + footer))["g"].to_list() == ["a", "b", "c"]


def test_a_label_is_one_however_its_accent_is_stored(file):
    assert open_table(file("g,x\nSüd,1\nSu\u0308d,2\n")).load().words("g", False).to_list() == ["Süd"] * 2


def test_every_line_is_accounted_for(file):
    source = open_table(file("Run 4\n\nT,y\nK,V\n1,2\n\n# c\nT,y\n3,4\n,\nSum,6\n"))
    assert notes(source, source.load().passed) == [
        "Passed over 2 lines above the table.",
        "Took line 4 as the units: K, V.",
        "Passed over 2 blank rows, 1 comment line, 1 repeated header.",
        "Passed over 1 line under the table: 'Sum,6'. --footer 0 keeps all.",
    ]
    assert (source.units, source.resolve("t"), source.time) == ({"T": "K", "y": "V"}, "T", None)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:05:0{}",
        "2024-03-15 15:05:0{}.000+01:00",
        "2024-03-15T14:05:0{}Z",
        "15.03.2024 14:05:0{},0",
        "3/15/2024 2:05:0{} PM",
        "15-Mar-2024 14:05:0{}",
    ],
)
def test_timestamps(file, cell):
    source = open_table(file("when;x;y\n" + "".join(f"{cell.format(2 * i)};{i};1\n" for i in range(3))))
    assert source.load().frame()["when"].to_list() == [datetime(2024, 3, 15, 14, 5, 2 * i) for i in range(3)]
    assert source.load().array(["when"], False)[0, 0] == 1710511500
    assert (source.time, source.step, source.others(["y"])) == ("when", 2, ["x"])


def test_a_gap_in_time_becomes_lost_samples(file):
    clock = [f"{(86390 + s) // 3600 % 24}:{(86390 + s) // 60 % 60:02}:{(86390 + s) % 60:02}.5" for s in range(20)]
    source = open_table(
        file("at,y\n" + "".join(f"{clock[s]},{s}\n" for s in range(20) if s not in (4, 5))), signal=True
    )
    table = source.load(["y"])
    assert_array_equal(table.samples(["y"])["y"], [np.nan if s in (4, 5) else s for s in range(20)])
    assert (source.step, table.passed.notes()) == (
        1,
        ["The samples are not evenly spaced: the steps of at range from 1 to 3."],
    )
    with pytest.raises(es.DataError, match="runs backward"):
        open_table(file("t,y\n3,1\n2,1\n1,1\n"), signal=True).load()


def test_an_empty_row_is_a_lost_sample_only_where_time_agrees(file):
    table = open_table(file("t,y\n0,1\n\n1,2\n2,3\n,\n4,5\n5,6\n6,7\n"), signal=True).load(["y"])
    assert table.samples(["y"])["y"].to_list() == [1, 2, 3, None, 5, 6, 7]
    assert table.words("y", True).to_list() == ["1", "2", "3", None, "5", "6", "7"]
    assert (table.passed.blank, table.passed.lost, table.empty_lines) == (1, 1, [6])


LONG = "Title\nnote,t,y\n" + "".join("\n" if i % 37 == 5 else f'"a\n{i},",{i},{i / 8}\n' for i in range(200))


@pytest.mark.parametrize(("pack", "signal"), list(product([bytes, gzip.compress], [False, True])))
def test_pieces_add_up_to_the_whole(file, small_pieces, pack, signal):
    source = open_table(file(pack((LONG + "Total,,5\n").encode())), signal=signal)
    tables = [pickle.loads(pickle.dumps(piece)).load() for piece in source.pieces(301)]
    expected = [(None,) * 3 if i % 37 == 5 else (f"a\n{i},", i, i / 8) for i in range(200) if signal or i % 37 != 5]
    assert len(tables) > 8
    assert pl.concat(table.frame() for table in tables).rows() == expected == source.load().frame().rows()
    passed = sum((table.passed for table in tables), Passed())
    assert (passed.blank + passed.lost, passed.footer, passed) == (6, ("Total,,5",), source.load().passed)


VALUES = np.random.default_rng(0).gamma(2, size=(300, 2)).round(4) + np.arange(300)[:, None] / 100
ENDS = {  # the first label, the last rows, and how many of those are data
    "total": ("a", [("Total", VALUES.sum(0))], 0),
    "so called": ("a", [("Total", VALUES[7])], 1),
    "like the first": ("Total", [("Total", 1.001 * VALUES.sum(0))], 1),
    "several": ("a", [("Mean", VALUES.mean(0)), ("Median", np.median(VALUES, 0)), ("Std", VALUES.std(0, ddof=1))], 0),
    "extremes": ("a", [("Min", VALUES.min(0)), ("Max", VALUES.max(0)), ("Count", [300, 300])], 0),
    "mean of the end": ("a", [("Mean", VALUES[-20:].mean(0))], 1),
    "outlier": ("a", [("b", 2 * VALUES.sum(0))], 1),
    "no label": ("a", [("", VALUES.sum(0))], None),
}


@pytest.mark.parametrize(("pack", "is_long"), [(bytes, False), (bytes, True), (gzip.compress, True)])
@pytest.mark.parametrize(("first", "end", "kept"), ENDS.values(), ids=ENDS)
def test_the_end_of_a_file_is_judged_by_all_its_rows(file, monkeypatch, pack, is_long, first, end, kept):
    for name, size in {"text.SAMPLE": 400, "text.MARGIN": 60, "text._BLOCK": 2000, "sources.PIECE": 2500}.items():
        if is_long:
            monkeypatch.setattr(f"estimo.io.{name}", size)
    rows = [*zip([first, *"b" * 299], VALUES, strict=True), *end]
    path = file(pack(("g;x;y\n" + "".join(f"{g};{x:.4f};{y:.4f}\n" for g, (x, y) in rows)).replace(".", ",").encode()))
    if kept is None:
        with pytest.raises(es.DataError, match="line 302 is the sum"):
            es.read(path)
        assert es.read(path, footer=1).height == 300
    else:
        with warnings.catch_warnings(record=True, action="always") as notes:
            assert es.read(path).height == 300 + kept
        assert ["footer=0 keeps all" in str(note.message) for note in notes] == [True] * (not kept)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_end_is_found_above_any_blank_rows(file, small_pieces, monkeypatch, pack):
    monkeypatch.setattr(text, "_BLOCK", 500)
    rows, padding = "g,x,y\n" + "a,1,3\n" * 6 + "b,0,0\n" * 300, ",,\r\n" * 500  # all of each sum lies in one block
    pieces = open_table(file(pack(f"{rows}Total,6,18\n{padding}".encode()))).pieces(500)
    assert sum(piece.load().height for piece in pieces) == 306
    with pytest.raises(es.DataError, match="line 308 is the sum"):
        es.read(file(pack(f"{rows},6,18\n{padding}".encode())))


@pytest.mark.parametrize("comment", ["", "# which takes the slow route\n"])
@pytest.mark.parametrize(("head", "row", "blank"), [("x", "1", " \t"), ("x,y", "1,2", " , "), ("x,g", "1,a", ", ")])
def test_a_row_of_spaces_is_blank(file, comment, head, row, blank):
    path = file(f"{head}\n{row}\n{comment}{row}\n{blank}\n{row}\n{blank}\n")
    assert es.read(path)["x"].to_list() == [1, 1, 1]
    assert open_table(path, signal=True).load().frame()["x"].to_list() == [1, 1, None, 1]


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_ends_a_wait_for_standard_input(tmp_path):
    arguments = [sys.executable, "-m", "estimo", "fit", "-", "--target", "y"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while process.poll() is None and not list(tmp_path.glob("estimo-*")):
            time.sleep(0.01)
        time.sleep(0.05)
        process.send_signal(SIGINT)
        assert process.wait(20) == 130
    assert not os.listdir(tmp_path)


def test_a_fault_met_in_judging_the_end_is_named_by_its_line(file, small_pieces, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 500)
    with pytest.raises(es.DataError, match="line 302 is not UTF-8"):
        es.read(file(b"g,x\n" + b"a,1\n" * 300 + b"\xe9,1\n" + b"a,1\n" * 300 + b"Mean,1\n"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("row", "message"), [("7;0.5", "column y, holds '0.5'"), ("7", "fewer"), ("7;1;2", "more")])
def test_a_late_contradiction_is_named_by_its_line(file, small_pieces, pack, row, message):
    source = open_table(file(pack(("x;y\n" + "1;0,5\n" * 300 + f"{row}\n" + "1;0,5\n" * 300).encode())))
    with pytest.raises(es.DataError, match=f"line 302.*{message}"):
        [piece.load().numbers(["x", "y"], False) for piece in source.pieces(500)]


def test_a_pattern_reads_in_natural_order_and_by_name(file, tmp_path):
    file("x,y\n1,2\n", "run2.csv"), file("y;x\n4,5;3\n", "run10.csv"), file("x,z\n1,2\n", "other.csv")
    assert es.read(tmp_path / "run*.csv").rows() == [(1, 2), (3, 4.5)]
    with pytest.raises(es.DataError, match="same columns"):
        es.read(tmp_path / "*.csv")
    with pytest.raises(es.DataError, match="No file matches"):
        es.read(tmp_path / "*.tsv")


def test_standard_input_and_pipes_can_be_read_twice(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_text, args=[CLEAN]).start()
    source = open_table(["-", pipe])
    assert source.load().frame().rows() == source.load().frame().rows() == ROWS * 2


def test_published_files():
    signals = reference_folder("signals")
    assert_array_equal(es.read(signals / "ecg50hz.dat")["column_1"], np.loadtxt(signals / "ecg50hz.dat"))
    assert es.read(signals / "ionosphere.csv").shape == (351, 35)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 2), min_size=1, max_size=5),
    st.sampled_from([",.", ";,", "\t,", "\t.", " .", " ,"]),
    st.sampled_from(["", "A title\n\n", "# a, b; c\n"]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_numbers_come_back_exactly(tmp_path_factory, rows, marks, title, end):
    lines = [marks[0].join(f"{value:.17e}".replace(".", marks[1]) for value in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / "exact"
    path.write_bytes((title + end.join([f"a{marks[0]}b", *lines])).encode())
    assert es.read(path).rows() == rows

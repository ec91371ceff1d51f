"""estimo filter."""

import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import estimo as es
from estimo.cli import filter as command
from estimo.io import sources, text
from tests.test_adaptive import simulate
from tests.test_cli import result_of

X, D, _ = simulate(4, 300)
CSV = "note,x,d\n" + "".join(f'"a\nb",{x!r},{d!r}\n' for x, d in zip(X.tolist(), D.tolist(), strict=True))
COMMAND = ["filter", "data", "--input", "x", "--desired", "d", "--taps", 4, "--out", "out.csv"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(sources, "PIECE", 1000)
    monkeypatch.setattr(text, "SAMPLE", 1000)
    monkeypatch.setattr(text, "MARGIN", 100)


@pytest.mark.parametrize(
    ("options", "make"),
    [
        ([], lambda: es.filters.RLS(4)),
        (["--forgetting", 0.9, "--p0", 3], lambda: es.filters.RLS(4, 0.9, 3)),
        (["--step", 0.2], lambda: es.filters.NLMS(4, 0.2)),
        (["--method", "lms", "--step", 0.02, "--leakage", 0.1], lambda: es.filters.LMS(4, 0.02, 0.1)),
        (["--method", "frequency", "--block", 3], lambda: es.filters.FrequencyNLMS(4, block=3)),
    ],
)
def test_a_csv_file_gives_what_the_library_does(run, options, make):
    summary, adaptive = result_of(run(*COMMAND, *options, "--json", data=CSV)), make()
    expected, written = adaptive.run(X, D), es.read("out.csv")
    assert_allclose([written["output"], written["error"]], [expected.output, expected.error], atol=1e-12)
    assert_allclose(summary["weights"], adaptive.weights, atol=1e-12)
    assert (summary["samples"], summary["mse"]) == (300, pytest.approx(np.mean(expected.error**2)))


def test_a_wav_file_with_two_inputs(run, tmp_path):
    soundfile.write(tmp_path / "in.wav", np.c_[D, X, X[::-1]] / 16, 8000, "PCM_16")
    status, out, _ = run("filter", "in.wav", "--input", 1, "--input", 2, "--desired", 0, "--taps", 4, "--out", "o.wav")
    signals, (written, rate) = soundfile.read("in.wav")[0], soundfile.read("o.wav")
    expected = es.filters.RLS(4, channels=2).run(signals[:, 1:], signals[:, 0])
    assert (status, rate, "w[3, 1]" in out) == (0, 8000, True)
    assert_allclose(written.T, [expected.output, expected.error], atol=1e-7)


LONG = "x,d\n" + "1,2\n" * 1001


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (LONG + "1,2\n1,\n", [], "line 1004, column d, is missing. Fill it in."),
        (LONG + "1,2\n,\n1,2\n", [], "line 1004"),
        (LONG + ",\n1,2\n", [], "line 1003, column x, is missing"),
        (LONG + "one,2\n", [], "'one', which is not a number"),
        (LONG, ["--method", "lms", "--step", 9], "diverges at sample"),
        (LONG, ["--method", "lms"], "needs --step"),
        (LONG, ["--method", "rls", "--step", 1], "--step does not apply"),
        (LONG, ["--desired", "dd"], "Did you mean d?"),
        (LONG, ["--desired", "x"], "twice"),
        (LONG, ["--out", "./data"], "names the input"),
        (LONG, ["--out", "o.wav"], "sample rate"),
        (LONG, ["--out", "nowhere/o.csv"], "Cannot write"),
        ("x,d\n", [], "no samples"),
    ],
    ids=range(13),
)
def test_a_refusal_leaves_the_files_as_they_were(run, tmp_path, data, options, message):
    (tmp_path / "out.csv").write_text("earlier")
    status, out, err = run(*COMMAND, *options, data=data)
    assert (status, out, message in err) == (2, "", True), err
    assert {name: Path(name).read_text() for name in os.listdir()} == {"data": data, "out.csv": "earlier"}


@pytest.mark.parametrize(
    ("name", "channel", "message"),
    [
        ("nan.wav", 1, "sample 99, column 1"),
        ("nan.wav", 2, "no channel 2"),
        ("text.wav", 1, "Cannot read"),
        ("no.wav", 1, "No such file"),
    ],
)
def test_a_bad_wav_file(run, tmp_path, name, channel, message):
    soundfile.write(tmp_path / "nan.wav", np.r_[np.ones((99, 2)), [[0, np.nan]]], 8000, "FLOAT")
    (tmp_path / "text.wav").write_text(LONG)
    status, _, err = run("filter", name, "--input", 0, "--desired", channel, "--taps", 2, "--out", "o.wav")
    assert (status, message in err, len(os.listdir())) == (2, True, 2), err


def test_a_complex_signal_in_several_files_is_saved_and_reported(run, tmp_path):
    x, d = X + 1j * X[::-1], D * (1 - 2j)
    np.savez(tmp_path / "part9.npz", X=x[:100], D=d[:100])
    np.savez(tmp_path / "part10.npz", X=x[100:], D=d[100:])
    outputs = "--out", "o.parquet", "--save", "state.json", "--report", "page.html"
    status, _, err = run("filter", "part*.npz", *COMMAND[2:-2], "--method", "nlms", *outputs)
    adaptive = es.filters.NLMS(4)
    assert status == 0, err
    assert_allclose(es.read("o.parquet")["error"].to_list(), adaptive.run(x, d).error, atol=1e-12)
    assert_allclose(es.load("state.json").run(x, d).error, adaptive.run(x, d).error, atol=1e-12)
    assert "wrote o.parquet" in Path("page.html").read_text()


@pytest.mark.parametrize(("length", "remark"), [(300, ""), (290, "10 samples before"), (400, "goes on after")])
def test_signals_in_separate_files(run, tmp_path, monkeypatch, length, remark):
    monkeypatch.setattr(command, "_ROWS", 70)
    x = np.resize(X, length)
    soundfile.write(tmp_path / "far.wav", x, 8000, "DOUBLE")
    soundfile.write(tmp_path / "mic.wav", np.c_[X, D], 8000, "DOUBLE")
    signals = ["--input", "far.wav", "--desired", "mic.wav:1"]
    found = result_of(run("filter", *signals, "--taps", 4, "--only", "error", "--out", "o.wav", "--json"))
    written, rate = soundfile.read("o.wav")
    assert_allclose(written, es.filters.RLS(4).run(np.r_[x, np.zeros(10)][:300], D).error, atol=1e-6)
    assert (rate, len(found["reading"]), remark in "".join(found["reading"])) == (8000, bool(remark), True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--input a.wav --desired fast.wav --out o.wav", "8000 and 16000"),
        ("--input a.wav --desired stereo.wav --out o.wav", "stereo.wav:NAME"),
        ("--input a.wav --desired stereo.wav:0 --out stereo.wav", "names the input"),
        ("--input a.wav --desired a.wav --out o.wav", "twice"),
        ("--input x --desired d --out o.wav", "before the options"),
        ("a.wav fast.wav --input 0 --desired 1 --out o.wav", "--input a.wav --desired fast.wav"),
    ],
)
def test_separate_files_that_do_not_go_together(run, tmp_path, arguments, words):
    for name, samples, rate in [("a", X, 8000), ("fast", D, 16000), ("stereo", np.c_[X, D], 8000)]:
        soundfile.write(tmp_path / f"{name}.wav", samples / 16, rate)
    status, _, err = run("filter", *arguments.split(), "--taps", 4)
    assert (status, words in err, os.path.exists("o.wav")) == (2, True, False), err


def test_the_library_takes_mono_files_as_they_are_read(tmp_path):
    for name, samples in {"x.wav": X, "d.wav": D}.items():
        soundfile.write(tmp_path / name, samples, 8000, "DOUBLE")
    found = es.filters.NLMS(4).run(es.read(tmp_path / "x.wav"), es.read(tmp_path / "d.wav"))
    assert_allclose(found.error, es.filters.NLMS(4).run(X, D).error)

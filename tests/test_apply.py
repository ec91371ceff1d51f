import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import estimo as es
from estimo.cli import apply as command
from estimo.errors import DataError
from estimo.saving.applying import task_for
from estimo.saving.applying.signals import Stretch
from estimo.saving.applying.tasks import Settings
from tests.saved_examples import EXAMPLES, FIXTURES, FRAME, X, example

RNG = np.random.default_rng(0)
U, E = RNG.standard_normal((2, 1500, 2))
PLANT = lfilter([0, 1, 0.5], [1, -0.7], U[:, 0]) + lfilter([1, 0.5], [1, -0.3], 0.2 * E[:, 0]) + 3


@pytest.fixture
def apply(run, tmp_path, monkeypatch):
    """Save something, apply it in blocks of some hundred rows, and return the output and the JSON."""
    monkeypatch.setattr(command, "_PIECE", 2**12)

    def call(found, columns, *options, status=0):
        es.save(found, tmp_path / "saved.json")
        pl.DataFrame(columns).fill_nan(None).write_csv(tmp_path / "in.csv")
        code, out, err = run("apply", "saved.json", "in.csv", "--out", "out.csv", "--json", *options)
        assert code == status, err
        if status:
            assert sorted(os.listdir(tmp_path)) == ["in.csv", "saved.json"]
            return err
        text = (tmp_path / "out.csv").read_bytes().replace(b'\n""', b"\n")
        return pl.read_csv(text, infer_schema_length=None), json.loads(out)

    return call


def holed(values, *rows):
    values = np.array(values, float)
    values[list(rows)] = np.nan
    return values


def in_blocks(task, values, cuts):
    blocks = [task.finish(Stretch(part)).outputs for part in np.split(values, cuts)]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_kind_gives_a_row_for_each_or_says_why_not(name, run, tmp_path):
    try:
        needs = task_for(es.load(FIXTURES / f"{name}.json"), Settings()).needs
    except DataError:
        code, _, err = run("apply", FIXTURES / f"{name}.json", "data", "--out", "out.csv", data="x\n1\n")
        assert code == 2
        assert "takes no rows" in err
        return
    cells = {column: ["sud" if column == "site" else "1"] * 3 for column in needs.names}
    cells[needs.names[0]][1] = None
    pl.DataFrame({"id": [7, 8, 9]} | cells).write_csv(tmp_path / "in.csv")
    code, out, err = run("apply", FIXTURES / f"{name}.json", "in.csv", "--out", "o.csv", "--keep", "id", "--json")
    assert code == 0, err
    written = pl.read_csv(tmp_path / "o.csv")
    assert written["id"].to_list() == [7, 8, 9]
    assert None not in written.row(0)
    assert (json.loads(out)["rows"], json.loads(out)["missing"]) == (3, 1)


def test_estimates_are_those_of_the_formula_with_gaps_left_empty(apply):
    written, told = apply(example("bayes_estimator"), {"X": holed(U[:, 0], 1, 700)})
    assert_allclose(written["estimate"].to_numpy(), holed(0.8 * U[:, 0], 1, 700), rtol=1e-12)
    assert (told["rows"], told["missing"], told["inputs"]) == (1500, 2, ["X"])


def test_a_block_with_no_complete_row_is_written_empty(apply):
    written, told = apply(example("gaussian_classifier"), {"x0": U[:, 0], "x1": holed(U[:, 1], *range(1400))})
    assert written["class"].null_count() == told["missing"] == 1400
    assert_array_equal(written["class"][1400:], example("gaussian_classifier").predict(U[1400:]))
    assert_allclose(written["p_low"][1400:], example("gaussian_classifier").predict_proba(U[1400:])[:, 1])
    assert sum(told["counts"].values()) == 100


def test_lots_are_those_of_one_seeded_call(apply):
    x = np.random.default_rng(1).poisson(1, 9000)
    written, _ = apply(example("detector"), {"x": x}, "--seed", 5)
    assert_array_equal(written["decision"], example("detector")(x, seed=5))
    assert set(written["decision"].filter(x == 1)) == {0, 1}
    assert_allclose(written["statistic"], x * np.log(3) - 2)


def test_workers_give_the_same_lots(apply):
    distributed, x = pytest.importorskip("distributed"), np.arange(9000) % 3
    settings = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        written, _ = apply(example("detector"), {"x": x}, "--scheduler", cluster.scheduler_address)
    assert_array_equal(written["decision"], example("detector")(x, seed=0))


def test_a_fit_finds_its_columns_by_name_or_as_mapped(apply):
    fit = es.learn.least_squares(FRAME, X[:, 1])
    written, _ = apply(fit, {"Site": FRAME["site"], "other": X[:, 1], "b": FRAME["a"]}, "--map", "a=b", "--level", 0.9)
    assert_allclose(written["prediction"], fit.predict(FRAME))
    assert_allclose(written.select("low", "high"), fit.predict_interval(FRAME, 0.9))


def test_columns_go_by_position_only_if_the_fit_had_no_names(apply, tmp_path):
    named = es.learn.least_squares(pl.DataFrame({"a": X[:, 0], "b": X[:, 1]}), PLANT[:60])
    assert "--map a=COLUMN" in apply(named, {"p": X[:, 0], "q": X[:, 1]}, status=2)
    written, told = apply(example("fit"), {"p": X[:, 0], "q": X[:, 1]})
    assert_allclose(written["prediction"], example("fit").predict(X))
    assert "Took p, q for x0, x1" in told["reading"][0]


@pytest.mark.parametrize("names", [("x1", "x2", "x10"), ("x[0]", "x[1]", "x[2]")])
@pytest.mark.parametrize("length", ["", " for k < 3"])
def test_a_record_lies_along_a_row(apply, names, length):
    est = es.estimate.mmse(es.Model(f"s ~ Normal(0, 1); x[k] ~ Normal(s*(k + 1), 1){length}"))
    rows = np.column_stack([X, PLANT[:60]])
    written, _ = apply(est, dict(reversed(list(zip(names, rows.T, strict=True)))))
    assert_allclose(written["estimate"], rows @ [1, 2, 3] / 15)


def test_a_refused_row_is_named_by_its_line(apply):
    x = np.ones(9000)
    x[[3, 7001]] = np.nan, -1
    err = apply(example("detector"), {"n": range(9000), "x": x}, status=2)
    assert "line 7003" in err
    assert "impossible" in err
    assert "index" not in err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--out", "in.csv"], "names the input"),
        (["--save", "saved.json"], "names the input"),
        (["--steps", 2], "--steps does not apply"),
        (["--map", "z=x"], "NAME=COLUMN"),
        (["--input", "x", "--input", "x"], "reads 1"),
        (["--input", "x", "--map", "x=x"], "Leave out one"),
        (["--out", "out.xlsx"], "must end in"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(apply, options, words):
    assert words in apply(example("bayes_estimator"), {"x": [1.0, 2.0]}, *options, status=2)


def test_a_fixed_filter_is_empty_only_while_a_gap_is_in_its_line(apply):
    fir = example("fir_fit")
    written, _ = apply(fir, {"n": range(1500), "x": holed(U[:, 0], 5)})
    assert_allclose(written["output"].to_numpy(), holed(lfilter(fir.weights, 1, U[:, 0]), 5, 6, 7), atol=1e-14)
    ahead = in_blocks(task_for(example("predictor"), Settings()), U[:, :1], [1, 2, 2, 90])
    assert_allclose(ahead["output"], example("predictor").predict(U[:, 0]), atol=1e-14)


@pytest.mark.parametrize("name", ["nlms", "rls", "frequency_nlms"])
def test_an_adaptive_filter_goes_on_and_is_saved_again(apply, name, tmp_path):
    written, _ = apply(example(name), {"d": PLANT, "x": U[:, 0]}, "--save", "later.json")
    whole, later = EXAMPLES[name](), es.load(tmp_path / "later.json")
    assert_allclose(written["error"], whole.run(U[:, 0], PLANT).error, atol=1e-10)
    assert_allclose(later.weights, whole.weights, atol=1e-10)
    assert later.samples == 1560


@pytest.mark.parametrize("make", [lambda: es.filters.RLS(3), lambda: es.filters.FrequencyNLMS(3, block=2)])
def test_gaps_do_not_upset_the_weights(make):
    d, adaptive = lfilter([1, 2, 3], 1, U[:, 0]), make()
    adaptive.run(U[:1400, 0], d[:1400])
    values = np.column_stack([holed(U[:, 0], 1420), holed(d, 1400, 1450)])[1400:]
    found = in_blocks(task := task_for(adaptive, Settings()), values, [21, 51])
    assert_allclose(found["output"], holed(d[1400:], 20, 21, 22), atol=1e-6)
    assert_allclose(task.state.weights, [1, 2, 3], atol=1e-6)


def test_a_kalman_filter_predicts_through_gaps_and_across_files(run, tmp_path):
    z = holed(PLANT, 3, 1000)
    for part, values in enumerate(np.split(z, 2)):
        pl.DataFrame({"n": range(750), "z": values}).write_csv(tmp_path / f"run{part}.csv")
    for options, runs in (([], [z]), (["--restart"], np.split(z, 2))):
        code, _, err = run("apply", FIXTURES / "kalman.json", "run*.csv", "--out", "out.parquet", *options)
        assert code == 0, err
        tracks, written = (
            [EXAMPLES["kalman"]().run(values) for values in runs],
            pl.read_parquet(tmp_path / "out.parquet"),
        )
        assert_allclose(written.select("x0_mean", "x1_mean"), np.vstack([track.mean for track in tracks]), atol=1e-12)
        assert_allclose(written["x1_sd"] ** 2, np.concatenate([track.var[:, 1] for track in tracks]))


SYSTEMS = {
    "armax": lambda: (es.sysid.armax, PLANT, U[:, 0], {"na": 1, "nb": 2, "nc": 2, "nk": 1}),
    "bj": lambda: (
        es.sysid.bj,
        PLANT + lfilter([1], [1, 0.5], U[:, 1]),
        U,
        {"nb": 2, "nf": 1, "nc": 1, "nd": 1, "nk": [1, 0]},
    ),
    "two outputs": lambda: (es.sysid.arx, np.column_stack([PLANT, E[:, 1]]), U, {"na": 2, "nb": 1, "nk": 3}),
}


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("name", SYSTEMS)
def test_an_identified_model_in_blocks_is_the_one_in_memory(name, steps):
    identify, y, u, orders = SYSTEMS[name]()
    model, y = identify(y=y, u=u, **orders), holed(y, 1, 300, 301, 1499)
    cuts = [200, 200, 201, 301, 303] if name == "bj" else [0, 1, 2, 3, 5, 301, 303]
    found = in_blocks(task_for(model, Settings(steps=steps, initial="steady")), np.column_stack([u, y]), cuts)
    simulated, predicted = np.split(np.column_stack(list(found.values())), 2, axis=1)
    assert_allclose(simulated.reshape(y.shape), model.simulate(u, "steady"), atol=1e-11)
    assert_allclose(predicted.reshape(y.shape), model.predict(y=y, u=u, steps=steps), atol=1e-11)


def test_a_simulation_is_empty_until_a_missing_input_is_forgotten(apply):
    model, u = example("identified_model"), holed(U[:, 0], 100)
    written, _ = apply(model, {"u": u, "y": PLANT})
    empty = written["simulated"].is_null().to_numpy()
    assert 20 < empty.sum() < 60
    assert empty[100]
    assert not empty[:100].any()
    assert_allclose(written["simulated"].drop_nulls(), model.simulate(U[:, 0])[~empty], atol=1e-7)
    assert_allclose(written["predicted"].to_numpy(), model.predict(y=PLANT, u=u), atol=1e-12)


@pytest.mark.parametrize("stamped", [False, True])
def test_samples_that_the_times_skip_are_gaps_wherever_the_blocks_end(apply, stamped):
    kept = np.arange(1500) % 23 < 20
    clock = np.datetime64("2024-01-01", "ms") + 250 * np.arange(1500) if stamped else np.arange(1500) / 4
    written, told = apply(example("kalman"), {"time": clock[kept], "z": PLANT[kept]})
    track = EXAMPLES["kalman"]().run(np.where(kept, PLANT, np.nan))
    assert_allclose(written["x0_mean"], track.mean[kept, 0], atol=1e-12)
    assert "65 gaps in time" in told["reading"][-1]


def test_a_state_drifts_through_all_of_a_long_gap(apply):
    z = holed(np.arange(3000.0), *range(20, 2990))
    rows = np.flatnonzero(np.isfinite(z))
    written, _ = apply(example("kalman"), {"t": rows, "z": z[rows]})
    assert_allclose(written["x1_mean"], EXAMPLES["kalman"]().run(z).mean[rows, 1])


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("ids", [["007", "12"], ["NA", "FR"], ["1700000000000000001", "5"]])
def test_kept_ids_stay_as_they_were(run, ids, out):
    data = "id,x\n" + "".join(f"{own},1\n" for own in ids)
    assert run("apply", FIXTURES / "bayes_estimator.json", "data", "--out", out, "--keep", "id", data=data)[0] == 0
    assert (pl.read_csv(out, infer_schema=False) if "csv" in out else pl.read_parquet(out))["id"].to_list() == ids


def test_a_code_may_be_written_as_a_float(apply):
    frame = pl.DataFrame({"g": ["1", "2"] * 30}, {"g": pl.Categorical})
    fit = es.learn.least_squares(frame, X[:, 0])
    assert "column g, holds '3.0'" in apply(fit, {"code": [2.0, 3.0]}, "--map", "G=code", status=2)
    assert_allclose(apply(fit, {"g": [1.0, 2.0]})[0]["prediction"], fit.predict(frame[:2]))


def test_a_report_counts_the_decisions(apply, tmp_path):
    apply(example("detector.bayes"), {"x": U[:50, 0]}, "--report", "page.html")
    assert "Decisions" in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_an_interruption_leaves_the_old_output(tmp_path):
    slow = es.estimate.mad(es.Model("s ~ Laplace(0, 1); x[k] ~ Cauchy(s, 1) for k < 2"))
    es.save(slow, tmp_path / "saved.json")
    (tmp_path / "out.csv").write_text("old")
    rows = pl.DataFrame(np.random.default_rng(0).standard_normal((10**5, 2)), ["x0", "x1"]).write_csv()
    arguments = [sys.executable, "-m", "estimo", "apply", "saved.json", "-", "--out", "out.csv"]
    with subprocess.Popen(arguments, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdin.write(rows)
        process.stdin.close()
        while process.poll() is None and not list(tmp_path.glob(".estimo-*")):
            time.sleep(0.01)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130
        assert "Traceback" not in process.stderr.read()
    assert sorted(os.listdir(tmp_path)) == ["out.csv", "saved.json"]
    assert (tmp_path / "out.csv").read_text() == "old"

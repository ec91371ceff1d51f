"""A record in parts gives the model, the tests and the fits of the same record in memory."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import estimo as es
from estimo.parts.local import Local, Pending
from estimo.sysid.selection import identified
from estimo.sysid.windows import Part, RecordInParts

OPEN = dict.fromkeys(["na", "nb", "nc", "nd", "nf", "nk"])


def plant(rows, seed=0, pole=0.8, colour=(1,), inputs=1, outputs=1, feedback=0.0):
    rng = np.random.default_rng(seed)
    u = lfilter([1], [1, -0.5], rng.normal(size=(rows, inputs)), axis=0)
    noise = lfilter([1], colour, rng.normal(size=(rows, outputs)), axis=0)
    y = lfilter([0, 1], [1, feedback - pole], u @ rng.uniform(0.5, 1, (inputs, outputs)), axis=0)
    y += lfilter([1], [1, feedback - pole], noise, axis=0)
    return y + 30, u - feedback * y[:, :1] + 5


def assert_same(ours, theirs, path=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{path}.{key}")
    elif theirs is None or np.asarray(theirs).dtype.kind not in "fO":
        assert np.array_equal(ours, theirs), path
    elif np.asarray(theirs).dtype.kind == "f":
        scale = 0 if "p_values" in path else 1e-7 * np.nan_to_num(np.abs(theirs)).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 1e-4 if "p_values" in path else 1e-6, scale + 1e-250, err_msg=path)


def assert_same_model(ours, theirs):
    assert_same(*(model.to_dict() | vars(model._figures.correlations) for model in (ours, theirs)))


def in_parts(ys, us, lengths, offset=True):
    pieces = []
    for k, y in enumerate(ys):
        for start, stop in pairwise(np.r_[0, np.cumsum(np.resize(lengths, len(y)))].clip(max=len(y))):
            if start < len(y):
                part = Part.read(k, y[start:stop], us and us[k][start:stop])
                pieces.append(Pending(1, lambda part=part: part))
    return RecordInParts(Local(pieces), offset, 1.0)


def compare(ys, us, lengths, offset=True, **orders):
    whole = es.sysid.identify(y=ys, u=us, structure="arx", offset=offset, **orders)
    assert_same_model(identified(in_parts(ys, us, lengths, offset), OPEN | orders, "arx"), whole)
    return whole


@pytest.mark.parametrize(
    ("about", "orders"),
    [
        ({}, {"na": 1, "nb": 1, "nk": 1}),
        ({"colour": (1, -0.7)}, {"na": 2, "nb": 3, "nk": 0, "offset": False}),
        ({"inputs": 2, "outputs": 2}, {"na": 2, "nb": [1, 2], "nk": [1, 110]}),
        ({"pole": 0.2, "colour": (1, -1.6, 0.9), "outputs": 2}, {"na": 0, "nb": 6, "nk": 1}),
        ({"feedback": 0.4}, {"na": 1, "nb": 1, "nk": 1}),
        ({"pole": 0.9995}, {"na": 1, "nb": 1, "nk": 1}),
        ({"pole": 1.005}, {"na": 1, "nb": 1, "nk": 1}),
    ],
)
def test_parts_of_any_length_give_the_model_of_the_whole(about, orders):
    y, u = plant(700, **about)
    compare([y], [u], [1, 0, 2, 150, 3, 40], **orders)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.integers(0, 3), st.integers(0, 3), st.booleans(), st.integers(1, 2))
def test_gaps_and_experiments_change_nothing(seed, na, nk, has_input, outputs):
    rng = np.random.default_rng(seed)
    ys, us = map(
        list, zip(*(plant(rows, seed + rows, colour=(1, -0.5), outputs=outputs) for rows in (400, 2, 250)), strict=True)
    )
    for signal in (ys[0], ys[2], us[0]):
        signal[rng.random(signal.shape) < 0.02] = np.nan
    ys[0][100:220] = np.nan
    orders = {"na": na, "nb": 2, "nk": nk} if has_input else {"na": na + 1}
    compare(ys, us if has_input else None, rng.integers(1, 130, 9), **orders)


def test_an_outlier_and_changing_variance_are_found_in_parts():
    y, u = plant(900)
    y += np.random.default_rng(1).normal(size=y.shape) * np.abs(np.roll(u, 1) - 5)
    y[611] += 80
    reasons = " ".join(compare([y], [u], [200], na=1, nb=1, nk=1).consistency.reasons)
    assert "Sample 612" in reasons


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y, u: (y, -0.5 * y), "pure feedback"),
        (lambda y, u: (y, np.sin(np.arange(len(y)) / 3)), "exciting of order 2"),
        (lambda y, u: (y, np.c_[u, 2 * u]), "combination of the other inputs"),
        (lambda y, u: (y, 0 * u), "is constant"),
        (lambda y, u: (y[:5], u[:5]), "too short"),
    ],
)
def test_parts_are_refused_as_the_whole_is(change, message):
    y, u = change(*plant(600))
    with pytest.raises(es.DataError, match=message):
        identified(in_parts([y], [u], [170]), OPEN | {"na": 1, "nb": 4, "nk": 1}, None)


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("estimo.cli.records.PIECE", 100_000)
    monkeypatch.setattr("estimo.cli.identify._MOST_HELD", 100)


def write(path, y, u, kept=slice(None)):
    table = np.c_[np.arange(len(y)) / 4, u, y][kept]
    np.savetxt(path, table, "%+.17e", ",", header="t,u,y", comments="")


COMMAND = "identify", "run*.csv", "--input", "u", "--output", "y", "--na", 1, "--nb", 1, "--nk", 1


@pytest.mark.usefixtures("small_parts")
def test_the_command_streams_files_and_sees_gaps_in_time_at_their_seams(run, tmp_path):
    from estimo.io.sources import open_table

    (y, u), (other_y, other_u) = plant(6000), plant(900, 1)
    write(tmp_path / "run1.csv", y, u)
    seam = next(open_table(tmp_path / "run1.csv").pieces(100_000)).load().height
    lost = [77, seam, seam + 1, seam + 2]
    write(tmp_path / "run1.csv", y, u, ~np.isin(np.arange(len(y)), lost))
    write(tmp_path / "run2.csv", other_y, other_u)
    y[lost] = u[lost] = np.nan
    whole = es.sysid.identify(y=[y, other_y], u=[u, other_u], na=1, nb=1, nk=1, structure="arx", dt=0.25)
    code, out, err = run(*COMMAND, "--validation", "run2.csv", "--json", "--save", "m.json", "--report", "m.html")
    found, expected = json.loads(out), whole.to_dict()
    assert (seam < len(y), code, found["dropped"], "4 lost samples" in err) == (True, 0, 6, True)
    assert_same({key: found[key] for key in expected if key != "why"} | {"why": expected["why"]}, expected)
    assert found["validation_fit_percent"]["simulation"] == pytest.approx(whole.fit_percent(y=other_y, u=other_u))
    assert es.load(tmp_path / "m.json").params == pytest.approx(whole.params)
    assert "the first 6,900 samples" in (tmp_path / "m.html").read_text()


def test_the_command_refuses_to_choose_a_model_beyond_the_memory(run, tmp_path, monkeypatch):
    write(tmp_path / "run.csv", *plant(1000))
    monkeypatch.setattr("estimo.cli.records._SMALL_FILE", 0)
    monkeypatch.setattr("estimo.cli.records._BYTES_FOR_SAMPLE", 10**12)
    code, _, err = run(*COMMAND[:6])
    assert (code, "about 1,000 samples" in err, "--na, --nb and --nk" in err) == (2, True, True)

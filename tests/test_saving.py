import copy
import datetime
import decimal
import json
import os
import pickle
import pkgutil
import random
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal
from scipy import stats

import estimo as es
from estimo.filters.outputs import Filtered
from estimo.results import Result
from estimo.saving import files
from estimo.saving.formulas import FORMULA
from estimo.saving.table import NAMES, kinds_in
from tests.saved_examples import EXAMPLES, FIXTURES, LABELS, X, Y, example, promised, shift, shown, uses

ONLY_A_BASE = {"Estimator", "FittedEstimator", "Roc", "FittedFilter", "Neighbors", "Classifier", "Curves"}
"""Never handed to users but as a subclass."""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saving") / "saved.json"


def again(found, path):
    es.save(found, path)
    return es.load(path)


def document(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def load_edited(path, content):
    path.write_text(json.dumps({key: value for key, value in content.items() if key != "checksum"}))
    return es.load(path)


def assert_close(found, expected):
    """Later releases may add figures, and other processors round otherwise."""
    if isinstance(expected, dict):
        for key in expected:
            assert_close(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    else:
        assert found == (pytest.approx(expected, rel=1e-7, abs=1e-11) if isinstance(expected, float) else expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_loaded_object_is_the_same(name, path):
    found = example(name)
    loaded = again(found, path)
    assert type(loaded) is type(found)
    assert shown(loaded) == shown(found)
    assert uses(loaded) == uses(found)
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["result"]["kind"] == name.partition(".")[0]
    if name != "draws_estimate":  # which is pickled as its value
        assert uses(copy.deepcopy(pickle.loads(pickle.dumps(found)))) == uses(found)


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.json")), ids=lambda fixture: fixture.stem)
def test_files_of_format_1_still_open(fixture):
    assert_close(promised(es.load(fixture)), json.loads(fixture.with_suffix(".expected").read_text()))


def test_every_kind_has_a_fixture_and_is_documented():
    page = (Path(__file__).parents[1] / "docs" / "saving.md").read_text()
    assert {fixture.stem.partition(".")[0] for fixture in FIXTURES.glob("*.json")} == NAMES.keys()
    assert {name for home in NAMES.values() for name in kinds_in(home)} == NAMES.keys()
    words = set()
    for fixture in FIXTURES.glob("*.json"):
        json.loads(fixture.read_text(), object_hook=lambda own: words.update([*own, own.get("kind", "kind")]))
    assert {word for word in words if f"`{word}`" not in page} == set()


def test_every_result_class_can_be_saved():
    for package in ("assessment", "detect", "estimate", "filters", "gaussian", "learn", "lstsq", "sysid"):
        for module in pkgutil.walk_packages(import_module(f"estimo.{package}").__path__, f"estimo.{package}."):
            import_module(module.name)
    saved, classes = {kind.of for home in NAMES.values() for kind in kinds_in(home).values()}, [Result]
    for cls in classes:
        classes += cls.__subclasses__()
    public = {cls for cls in classes[1:] if cls.__module__.startswith("estimo.") and cls.__name__[0] != "_"}
    assert {cls.__name__ for cls in public - saved} == ONLY_A_BASE


@given(
    arrays.arrays(st.sampled_from(["f4", "f8", "c8", "c16", ">f8"]), st.integers(0, 5)),
    st.sampled_from([1, 500]),
)
def test_numbers_come_back_exactly(path, values, repeats):
    values = np.tile(values, repeats)
    back = again(Filtered("", values, values[::-1], None), path).output
    assert back.dtype == values.dtype.newbyteorder("=")
    for ours, theirs in ((back.real, values.real), (back.imag, values.imag)):
        assert_array_equal(ours, theirs)
        assert_array_equal(np.signbit(ours[ours == 0]), np.signbit(theirs[theirs == 0]))


@pytest.mark.parametrize(
    "pair",
    [
        [False, True],
        np.array([3, 200], np.uint8),
        [0.1, np.inf],
        [1, 2**70],
        ["nan", 'ü"\ud800\n'],
        [b"a", b"\xff"],
        np.array(["2020-01-01", "2021-01-01"], "M8[ns]"),
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [decimal.Decimal("1.10"), decimal.Decimal(2)],
    ],
    ids=ascii,
)
def test_labels_keep_their_type(pair, path):
    labels = pair[[0, 1] * 30] if isinstance(pair, np.ndarray) else pair * 30
    found = es.learn.gaussian_classifier(X, labels)
    loaded = again(found, path)
    assert loaded.classes.dtype == found.classes.dtype
    assert repr(loaded.predict(X)) == repr(found.predict(X))


@settings(max_examples=24)
@given(
    st.sampled_from(["LMS", "NLMS", "RLS", "FrequencyNLMS"]),
    st.sampled_from([8, 13, 17]),
    st.sampled_from([None, 2]),
    st.sampled_from([1, 1 + 1j]),
    st.lists(st.integers(0, 2500), max_size=3),
)
def test_an_adaptive_filter_resumes_to_the_bit(path, name, taps, channels, unit, cuts):
    rng = np.random.default_rng(taps)
    x = rng.standard_normal((2500, channels) if channels else 2500) * unit
    x[500:1800] *= 1e-5  # a pause, which stirs the safeguards
    d = x.reshape(2500, -1).sum(axis=1) + 0.01 * rng.standard_normal(2500)
    setting = {"LMS": 0.002, "RLS": 0.98}.get(name, 0.5)
    block = {"block": taps - 1} if name == "FrequencyNLMS" else {}
    steady, stopped = (getattr(es.filters, name)(taps, setting, **block, channels=channels) for _ in range(2))
    for pair in zip(np.split(x, sorted(cuts)), np.split(d, sorted(cuts)), strict=True):
        stopped = again(stopped, path)
        assert_array_equal(stopped.run(*pair).error, steady.run(*pair).error)
    assert_array_equal(stopped.weights, steady.weights)


@given(st.integers(0, 99), st.lists(st.integers(0, 400), max_size=3))
def test_a_kalman_filter_resumes_to_the_bit(path, seed, cuts):
    rng, n, m = np.random.default_rng(seed), 1 + seed % 4, 1 + seed % 3
    H = rng.standard_normal((400, m, n) if seed % 5 == 0 else (m, n)) * (1j if seed % 7 == 0 else 1)
    F, z = rng.uniform(-1, 1, (n, n)) / n, rng.standard_normal((400, m))
    z[rng.integers(400), 0] = np.nan
    steady, stopped = (es.filters.Kalman(F, H, 0.1, 1, cov=2) for _ in range(2))
    for block in np.split(z, sorted(cuts)):
        stopped = again(stopped, path)
        ours, theirs = stopped.run(block), steady.run(block)
        assert_array_equal(ours.mean, theirs.mean)
        assert_array_equal(ours.cov, theirs.cov)
    assert stopped.loglik == steady.loglik


def test_a_threshold_found_by_unrepeatable_draws_is_kept(path):
    found = es.detect.neyman_pearson(shift(), 0.1, method="montecarlo", trials=1000, seed=np.random.default_rng(1))
    assert again(found, path).to_dict() == found.to_dict()


def test_later_changes_to_the_arguments_are_not_saved(path):
    H, constants = X[:2].copy(), {"t": np.array([1.0, 2.0])}
    models = es.Gaussian.linear(H, 1, 1), es.Model("s ~ Normal(0, 1); x[k] ~ Normal(s*t[k], 1)", constants=constants)
    H[:], constants["t"][:] = 0, 0
    for model in models:
        assert_array_equal(again(model, path).posterior([1, 2]).mean(), model.posterior([1, 2]).mean())


@pytest.mark.parametrize("order", "CF")
def test_a_large_matrix_that_was_not_copied_gives_the_same_bits(order, path):
    rng = np.random.default_rng(0)
    H, x = np.asarray(rng.standard_normal((2000, 10)), order=order), rng.standard_normal(2000)
    model = es.Gaussian.linear(H, 1, rng.uniform(0.1, 9, 2000))
    H[:] = 0
    assert_array_equal(again(model, path).posterior(x).mean(), model.posterior(x).mean())


def test_formulas_come_back_without_being_evaluated():
    a, n, k = sympy.Symbol("a", positive=True), *sympy.symbols("n k")
    parts = sympy.Sum(sympy.IndexedBase("x")[k] ** 2, (k, 0, n - 1)), sympy.erf(a / 3) * sympy.pi + sympy.Float(0.1, 30)
    formula = sympy.Piecewise((parts[0], (n > 2) & (a <= 1)), (parts[1], True))
    assert FORMULA.load(json.loads(json.dumps(FORMULA.dump(formula))), {}) == formula
    assert FORMULA.load({"formula": ["Pow", 10, ["Pow", 10, 100]]}, {}).is_Pow


class Mine(es.Model):
    pass


class Square(stats.rv_continuous):
    def _pdf(self, x):
        return 3 * x**2

    def _ppf(self, q):
        return q ** (1 / 3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: es.estimate.bayes(example("model"), lambda s, est: abs(s - est)), "cost: it is a Python function"),
        (lambda: es.estimate.mmse(es.Model.from_logpdf(lambda s, x: -((s - x) ** 2))), "model as text"),
        (lambda: es.detect.evaluate(shift(), lambda x: x > 0), "written: it is a Python function"),
        (lambda: es.detect.bayes(shift(), [[0, lambda x: x * x], [1, 0]]), "costs: it is a Python function"),
        (lambda: es.Hypotheses([Square(a=0, b=1, name="norm")(), stats.uniform()]), "only SciPy's own"),
        (lambda: np.mean, "Python function"),
        (lambda: {"a": 1}, "dict is not one of estimo's"),
        (lambda: Mine("s ~ Normal(0, 1)"), "Mine is not one of estimo's"),
    ],
)
def test_code_is_refused_before_the_old_file_is_touched(make, words, path):
    path.write_text("old")
    with pytest.raises(es.DataError, match=words):
        es.save(make(), path)
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(("failure", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, es.DataError)])
def test_a_write_that_stops_leaves_the_old_file(failure, raised, path, monkeypatch):
    def fail(data, write, *_):
        write(b"half")
        raise failure

    path.write_text("old")
    monkeypatch.setattr(files, "_write", fail)
    with pytest.raises(raised):
        es.save(example("fit"), path)
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name == "nt", reason="needs a limit on the size of files")
def test_a_full_disk_leaves_the_old_file(path):
    path.write_text("old")
    script = (
        "import estimo as es, resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"
        "es.save(es.costs.huber(2), sys.argv[1])"
    )
    done = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert "DataError: Cannot write" in done.stderr
    assert "too large" in done.stderr
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "", "empty"),
        (lambda text: "x,y\n1,2\n", "not a file that es.save"),
        (lambda text: '{"a": 1}', "not a file that es.save"),
        (lambda text: text[:200], "cut short"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "newer.*Upgrade"),
        (lambda text: text.replace('"n": 60', '"n": 61'), "checksum"),
        (lambda text: text.replace('"n": 60', '"n": NaN'), "damaged"),
        (lambda text: text.replace('"n": 60', '"n": ' + "[" * 10**5), "deeply nested"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(change, words, path):
    path.write_text(change((FIXTURES / "fit.json").read_text()))
    with pytest.raises(es.DataError, match=words):
        es.load(path)


def test_a_huge_foreign_file_is_not_read(path):
    with open(path, "wb") as file:
        file.write(b'{"rows": [')
        file.truncate(2**34)
    with pytest.raises(es.DataError, match=r"not a file that es\.save"):
        es.load(path)
    path.unlink()


def test_another_layout_of_the_same_json_loads(path):
    es.save(found := es.learn.nearest_neighbors(np.tile(X, (2000, 1)) * 1.0, np.tile(LABELS, 2000) == "low"), path)
    text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=4)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert_array_equal(es.load(path).predict(X), found.predict(X))


@pytest.mark.parametrize(
    ("name", "field", "value", "words"),
    [
        ("model", "text", "s ~ Normal(__import__('os').getpid(), 1)", "line 1"),
        ("model", "kind", "os.system", "unknown"),
        ("model", "more", 1, "unknown field"),
        ("neighbors_classifier", "k", 13, "at least k"),
        ("neighbors_classifier", "classes", {"type": "text", "shape": [1], "values": ["a"]}, "unknown class"),
        ("assessment", "labels", [], "needs a target"),
        ("kalman_fit", "stderr", {"type": "float64", "shape": [1], "values": [-1]}, "at least 0"),
        ("identified_model", "fits", [["simulation", None]], "must be a number"),
        ("selection", "candidates", [[["degree", 1]], []], "other options"),
        ("rls", "phase", 10**6, "period"),
        ("rls", "taps", 4000, "a weight for each"),
        ("wiener", "weights", {"type": "float64", "shape": [10**12], "base64": ["AAAA"]}, "fewer values"),
        ("wiener", "weights", {"type": "object", "shape": [], "values": []}, "type is unknown"),
    ],
)
def test_an_edited_file_is_checked(name, field, value, words, path):
    content = document(name)
    content["result"][field] = value
    with pytest.raises(es.DataError, match=words):
        load_edited(path, content)


def test_a_fit_without_its_scatter_refuses_intervals(path):
    content = document("fit")
    content["result"]["scatter"] = None
    with pytest.raises(es.PrecisionError):
        load_edited(path, content).predict_interval(X)


def test_an_assessment_with_an_unknown_error_prints(path):
    content = document("assessment")
    content["result"]["error"]["mse"] = {"float": "nan"}
    assert "mse" in repr(load_edited(path, content))


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def damaged(name, rng):
    content = document(name)
    node, key = rng.choice(list(places(content["result"])))
    node[key] = rng.choice([None, 0, 1, -1, 2, 7, 10**9, 0.5, 1e308, "nan", "x", True, False, [], [1], {}])
    return content


@pytest.mark.parametrize("name", ["rls", "kalman", "fit.terms", "neighbors_classifier", "identified_model"])
def test_a_damaged_field_is_refused_or_harmless(name, path):
    rng, refused = random.Random(0), 0
    for _ in range(30):
        try:
            loaded = load_edited(path, damaged(name, rng))
        except es.DataError:
            refused += 1
        else:
            assert type(loaded) is type(example(name))
    assert refused > 15


def test_a_loaded_fit_can_be_diagnosed(path):
    found = es.learn.least_squares(X, Y, weights=1 + np.arange(60))
    assert again(found, path).diagnose(X, Y).to_dict() == found.diagnose(X, Y).to_dict()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text.replace("\n", "\r\n"), None),
        (lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True), None),
        (lambda text: text.replace('"AAAA', '"\\u0041AAA'), None),
        (lambda text: text.replace('"AAAA', '"BAAA', 1), "checksum"),
        (lambda text: text.replace('"AAAA', '"A*AA', 1), "checksum"),
        (lambda text: text.replace('"AAAA', '"', 1).replace('"checksum"', '"written_by"'), "fewer values"),
        (lambda text: text.replace('"k": 1', '"k": NaN'), "NaN is not JSON"),
        (lambda text: text[:-5000], "cut short"),
    ],
)
def test_large_arrays_are_read_as_strictly_as_the_rest(change, words, path):
    points = np.arange(100_000.0)
    es.save(es.learn.nearest_neighbors(points, -points), path)
    path.write_bytes(change(path.read_text()).encode())
    if words:
        with pytest.raises(es.DataError, match=words):
            es.load(path)
    else:
        voters = es.load(path)._voters
        assert_array_equal([voters.points.x.ravel(), -voters.values.ravel()], [points] * 2)

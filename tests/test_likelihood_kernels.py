"""The compiled routes of maximum likelihood, against NumPy, mpmath and the general search."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import estimo as es
from estimo.engines import loops
from estimo.engines.likelihood.search import Search
from estimo.engines.likelihood.tape import Data, Tape
from estimo.engines.vector.rewriting import gaussian_integral
from estimo.models.expression import apply, symbol
from estimo.models.programs import Program, Scope

A, B, X, Z = map(symbol, ["a", "b", "x[k]", "z[k]"])
U = A * X + B
FORMS = {
    **{op: apply(op, U) for op in ("exp", "log", "sin", "cos", "tanh", "gammaln", "erfc", "softplus", "expit", "sign")},
    **{op: apply(op, X, U) for op in ("xlogy", "xlog1py", "xdiv", "pow", "min", "lt", "le", "eq", "and", "or")},
    "powers": U**2 + U**3 + U**4 + apply("cos", A),
    "guard": apply("guard", U > 0) + apply("not", U),
    "mixture": apply("logsum", -(U**2), 0.3, apply("log", U), 0.7) * apply("sumsign", U, 1, X, -1),
    "complex": apply("im", apply("conj", Z) * apply("exp", (B + 1j * A) * X) / 2),
}


def data_of(x):
    return Data(Scope({}, np.arange(len(x)), {"x[k]": x, "z[k]": x + 1j}, {"g": x.shape[1]}))


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("length", "count"), [(2, 600), (515, 3)])
def test_the_interpreter_agrees_with_numpy(name, length, count):
    rng, form = np.random.default_rng(0), FORMS[name]
    data = data_of(np.asfortranarray(rng.normal(size=(4, length)).round(1)))
    rows, points = rng.integers(4, size=count), np.vstack([[0, 0], rng.normal(size=(count - 1, 2))])
    for outputs, width in ([form, A * B], length), ([B * apply("sum", form, value="g"), A], 1):
        hot, cold = (Tape(outputs, ["a", "b"], is_hot) for is_hot in (True, False))
        with np.errstate(all="ignore"):
            found, wanted = (tape.stack(data, rows, points, width) for tape in (hot, cold))
        assert data.bound[hot, width]
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("form", "truth", "x"),
    [
        *((apply(op, U), getattr(mpmath, op), np.arange(-1e6, 1e6, 9973) * np.pi / 2) for op in ("sin", "cos")),
        *((apply(op, U), getattr(mpmath, op), np.linspace(-7, 7, 101)) for op in ("sin", "cos")),
        (apply("exp", U), mpmath.exp, np.r_[np.linspace(-750, 710, 201), -1e300, -np.inf, np.inf, 709.78, 1e-17]),
        (apply("sin", U), mpmath.sin, np.geomspace(1e-300, 1e300, 61)),
        (apply("zeta", 2, U), lambda u: mpmath.psi(1, u), np.geomspace(1e-9, 1e12, 43)),
        (apply("zeta", 3, U), lambda u: -mpmath.psi(2, u) / 2, np.geomspace(1e-9, 1e12, 43)),
    ],
)
def test_special_functions_keep_their_digits(form, truth, x):
    found = Tape([form], ["a", "b"], True).stack(data_of(x[None]), np.arange(1), np.array([[1.0, 0]]), len(x))
    np.testing.assert_allclose(found[0, 0], [float(truth(value)) for value in x], rtol=1e-15, atol=1e-30)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(20, 200), st.sampled_from([1.5, 3, 6]), st.floats(0, 0.45), st.integers(-5, 0))
def test_a_student_sample_gets_what_the_general_search_finds(seed, size, df, share, tightness):
    rng = np.random.default_rng(seed)
    x = 5 + rng.standard_t(df, size) * np.where(rng.random(size) < share, 10.0**tightness, 1)
    x[:2] = -5, 15  # these keep the best df finite
    direct, general = (
        es.estimate.ml(es.Model(f"x[k] ~ StudentT(a, b, c){bound}", [*"abc"])).fit(x) for bound in ("", "; b < 99")
    )
    np.testing.assert_allclose(direct.params, general.params, rtol=1e-8)
    assert direct.loglik == pytest.approx(stats.t.logpdf(x, *direct.params).sum(), rel=1e-10)


def test_a_summit_without_curvature_rests_on_its_bound():
    """A Rice amplitude of 0 is a maximum where the fourth moment exceeds Rayleigh's, and is then exactly 0."""
    noise = np.random.default_rng(0).normal(size=(2, 150, 20))
    x = np.hypot(*noise)
    amplitude = es.estimate.ml(es.Model("x[k] ~ Rice(a, b)", ["a", "b"]))(x)[:, 0]
    is_heavy = (x**4).mean(axis=1) > 2 * (x**2).mean(axis=1) ** 2
    assert ((amplitude == 0) & is_heavy | (amplitude > 0.05)).all()
    assert (amplitude[is_heavy] == 0).mean() > 0.9


def test_a_start_that_leads_nowhere_is_no_ground_for_a_refusal():
    t = np.linspace(0, 10, 53)
    estimator = es.estimate.ml(es.Model("y[k] ~ Normal(a*exp(-b*t[k]) + c, s)", [*"abc"], constants={"t": t}))
    y = 5 * np.exp(-0.3 * t) + 1 + 0.02 * np.random.default_rng(0).normal(size=53)
    np.testing.assert_allclose(estimator.fit(y, [1, 1e5, 1], search=False).params, estimator(y), rtol=1e-8)


T = np.linspace(0.1, 3, 30)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * T))


def test_the_errors_of_a_generalised_linear_model():
    model = es.Model("x[k] ~ Poisson(exp(a + b*t[k] - c*t[k]^2))", [*"abc"], constants={"t": T})
    fit, design = es.estimate.ml(model).fit(COUNTS), np.column_stack([T**0, T, -(T**2)])
    means = np.exp(design @ fit.params)
    assert design.T @ means == pytest.approx(design.T @ COUNTS, rel=1e-12)
    assert fit.cov == pytest.approx(np.linalg.inv(design.T * means @ design), rel=1e-10)


@pytest.mark.parametrize(("bound", "level"), [("", COUNTS.std()), ("; s > 9", 9), ("; s < 1", 1)])
def test_a_noise_level_keeps_to_its_bounds(bound, level):
    fit = es.estimate.ml(es.Model(f"x[k] ~ Normal(2*m, s){bound}", [*"ms"])).fit(COUNTS)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(COUNTS, COUNTS.mean(), level).sum(), rel=1e-12)
    errors = [level / 2 / 30**0.5, np.nan if bound else level / 60**0.5]
    assert fit.stderr == pytest.approx(errors, rel=1e-10, nan_ok=True)


def test_a_bump_whose_tail_alone_fits_has_no_maximum():
    model = es.Model("x[k] ~ Normal(a*exp(-(t[k] - m)^2/(2*w^2)) + c, s)", [*"amwc"], constants={"t": T})
    with pytest.raises(es.NoEstimate, match="never turns down"):
        es.estimate.ml(model)(1 / (3.3 - T))


@pytest.mark.parametrize("seed", [59, 79])
def test_a_bump_that_shrinks_between_two_elements_is_refused(seed):
    t = np.linspace(0, 10, 41)
    model = es.Model("x[k] ~ Normal(a*exp(-(t[k] - m)^2/(2*w^2)) + c, s)", [*"amw"], constants={"t": t})
    with pytest.raises(es.NoEstimate):
        es.estimate.ml(model)(0.3 * np.exp(-((t - 5) ** 2)) + np.random.default_rng(seed).normal(size=41))


def test_copies_and_threads_carry_no_addresses():
    curve = es.estimate.ml(es.Model("x[k] ~ Normal(a*exp(b*t[k]), v)", target=["a", "b"], constants={"t": T}))
    mean = es.estimate.mmse(es.Model("s ~ Laplace(0, 1); x[k] ~ Poisson(exp(s*t[k]))", constants={"t": T}))
    fit, means = curve.fit(COUNTS), mean([COUNTS] * 200)
    stored = pickle.dumps((curve, fit, mean))
    assert b"likelihood.assembly" not in stored
    assert b"engines.tapes" not in stored
    with ThreadPoolExecutor(3) as pool:
        copies = [pickle.loads(stored), copy.deepcopy((curve, fit, mean)), (curve, fit, mean), (curve, fit, mean)]
        for params, found in pool.map(lambda own: (own[0](COUNTS), own[2]([COUNTS] * 200)), copies):
            assert params == pytest.approx(fit.params, rel=1e-12)
            assert found == pytest.approx(means, rel=1e-12)


def test_numpy_stands_in_if_its_structure_changes(monkeypatch, request):
    def answers(name):  # a new name makes new tapes
        constants = {"t": T}
        model = es.Model(
            f"{name} ~ Laplace(0, 1); x[k] ~ Poisson(exp(c + {name}*t[k]))", [name, "c"], constants=constants
        )
        prior = es.Model(f"{name} ~ Laplace(0, 1); x ~ Normal(tanh({name}), 1)", name)
        return [*es.estimate.ml(model)(COUNTS), es.estimate.mmse(prior)(np.ones(200))[0]]

    right = answers("before")
    monkeypatch.setattr(loops._Ufunc, "from_address", lambda _: loops._Ufunc())
    loops.inner_loop.cache_clear()
    request.addfinalizer(loops.inner_loop.cache_clear)
    assert loops.inner_loop("tanh") is None
    assert answers("after") == pytest.approx(right, rel=1e-8)


@pytest.mark.parametrize(
    ("text", "cov"),
    [
        ("u ~ Normal(0, a); w[k] ~ Normal(u, b); x[k] ~ Normal(w[k], t[k])", lambda a, b: a + np.diag(b + T**2)),
        ("u[k] ~ Normal(0, a); x[k] ~ Normal(u[k], b*t[k])", lambda a, b: np.diag(a + b * T**2)),
        ("u[k] ~ Normal(0, b); x[k] ~ Normal(a*u[k]*t[k], b)", lambda a, b: np.diag(b + a * b * T**2)),
    ],
)
def test_hidden_gaussians_are_integrated_out(text, cov):
    fit = es.estimate.ml(es.Model(text, target=["a", "b"], constants={"t": T})).fit(x := COUNTS * 2.0)
    assert fit.loglik == pytest.approx(stats.multivariate_normal(cov=cov(*fit.params**2)).logpdf(x), rel=1e-12)


def test_a_parabola_need_not_be_written_in_squares():
    closed = gaussian_integral(-((A - 1) ** 2) + A * B - 0.3 * A * A + 0.1 * (A - B) ** 2, "a")
    truth = mpmath.quad(lambda a: mpmath.exp(-((a - 1) ** 2) + 2 * a - 0.3 * a * a + 0.1 * (a - 2) ** 2), [-20, 1, 20])
    assert Program([closed])(Scope({"b": 2.0}, np.arange(1), {}, {}))[0] == pytest.approx(float(mpmath.log(truth)))


def written(density):
    return es.estimate.ml(es.Model(f"p(x[k] | a, b) = {density}; b > 0", target=["a", "b"]))


@pytest.mark.parametrize(
    ("density", "law"),
    [
        ("exp(-(x[k] - a)/b - exp(-(x[k] - a)/b))/b", stats.gumbel_r),
        ("exp((a - x[k])/b)/(b*(1 + exp((a - x[k])/b))^2)", stats.logistic),
    ],
)
def test_a_concave_written_density_needs_no_search(density, law, monkeypatch):
    monkeypatch.delattr(Search, "run")
    x = law.rvs(1, 3, size=40, random_state=0)
    assert written(density)(x) == pytest.approx(law.fit(x), rel=1e-7)


def test_a_written_density_with_several_peaks_is_searched(monkeypatch):
    monkeypatch.delattr(Search, "run")
    with pytest.raises(AttributeError, match="run"):
        written("1/(pi*b*(1 + ((x[k] - a)/b)^2))")([0, 1, 5, 9.0])


@pytest.mark.parametrize("wave", ["cos(w*k + p)", "sin(w*k - p)"])
@pytest.mark.parametrize("count", [1, 4])
def test_a_faint_tone_is_the_best_of_all_frequencies(wave, count):
    k, rng = np.arange(40), np.random.default_rng(count)
    y = 0.6 * np.cos(0.9 * k + 2) + rng.standard_normal((count, 40))
    model = es.Model(f"y[k] ~ Normal(c + a*{wave}, 1); w > 0.2; w < 3", target=["c", "a", "w", "p"])
    c, a, w, p = es.estimate.ml(model)(y).T[..., None]
    loss = ((y - c - a * (np.cos(w * k + p) if "cos" in wave else np.sin(w * k - p))) ** 2).sum(axis=1)
    angles = np.linspace(0.2, 3, 2000)[:, None] * k
    basis = np.linalg.qr(np.stack([np.cos(angles), np.sin(angles), 1 + 0 * angles], axis=-1)).Q
    assert loss == pytest.approx((y**2).sum(axis=1) - ((y @ basis) ** 2).sum(axis=2).max(axis=0), rel=1e-4)

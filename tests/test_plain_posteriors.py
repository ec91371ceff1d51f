"""The kernel for plain posteriors, against the general quadrature, which answers what the kernel declines."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import estimo as es
from estimo.engines import checking, rules
from estimo.engines.batches import without_loading

MANY = 200
MODELS = [
    "s ~ Laplace(0, 1); x[k] ~ StudentT(4, s, 1) for k < 10",
    "s ~ Cauchy(0, 1); x ~ Cauchy(s, 0.01)",
    "s ~ Gamma(1.5, rate=1); x[k] ~ Poisson(s*(k + 1)) for k < 3",
    "s ~ Gamma(0.5, rate=1); x ~ Normal(0, var=s)",
    "s ~ Beta(2, 3); x ~ Binomial(20, s)",
    "s ~ Rayleigh(30); x ~ Rice(s, 1)",
    "s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(3, 1e-4)]); x ~ Normal(s, 1)",
    "s ~ Normal(0.1, 1); x ~ Normal(s^3, 0.01)",
    "s ~ Pareto(2.5, 1); x[k] ~ Uniform(0, s) for k < 3",
    "s ~ Laplace(0, 1); x[k] ~ Normal(s*cos(k), 1) for k < 5",
    "s ~ Laplace(1e9, 1); x ~ Normal(s, 0.5)",
    "s ~ Laplace(0, 1e-30); x ~ Normal(s, 1e-33)",
]


@pytest.mark.parametrize("text", MODELS)
def test_the_kernel_agrees_with_the_general_quadrature(text):
    problem = (model := es.Model(text))._problem
    rows = problem.arrange(model.sample(MANY)["x"]).rows
    tape, rows = problem.tape(rows), rows[:20]
    for rule in (rules.MEAN, rules.SD, rules.LOG_EVIDENCE, rules.quantile(0.9), rules.MODE):
        (values, _), missing = tape(rows, rule.kind, rule.level, 2e-10)
        with np.errstate(all="ignore"):
            right = rule.compute(problem.density(rows, problem.is_scalar))
        is_answered = ~np.isnan(values)
        assert missing == 20 - is_answered.sum() <= (20 if rule is rules.MODE and "Mixture" in text else 3)
        assert not right.fault[is_answered].any()
        assert (np.abs(values - right.value) <= 2e-9 * np.maximum(np.abs(right.value), right.spread))[is_answered].all()


@pytest.mark.parametrize(
    ("text", "rule", "good", "bad", "outcome"),
    [
        ("s ~ Uniform(0, 1); x ~ Uniform(0, s)", "mmse", 0.5, 1.5, pytest.raises(es.DataError, match="index 300")),
        ("s ~ Cauchy(0, 1); x ~ Normal(tanh(s), 0.01)", "mmse", 0.0, 0.0, pytest.raises(es.NoEstimate)),
        ("s ~ Normal(0, 1); x ~ Normal(s^2, 0.1)", "map", -1.0, 2.0, pytest.warns(es.NotUniqueWarning)),
        ("s ~ Uniform(0, 1); x ~ Uniform(s - 1, s + 1)", "map", 0.5, 0.5, pytest.warns(es.NotUniqueWarning)),
    ],
)
def test_what_is_not_plain_is_still_reported(text, rule, good, bad, outcome):
    with outcome:
        getattr(es.estimate, rule)(es.Model(text))([good] * 300 + [bad])


@given(st.floats(0.6, 50), st.integers(-30, 30), st.integers(0, 500))
def test_a_poisson_rate_in_any_units(shape, power, count):
    model = es.Model("s ~ Gamma(a, scale=u); x ~ Poisson(s/u)", constants={"a": shape, "u": (unit := 10.0**power)})
    posterior = model.posterior(np.full(MANY, count))
    assert posterior.mean()[0] == pytest.approx((shape + count) / 2 * unit, rel=1e-9, abs=0)
    assert posterior.var()[0] == pytest.approx((shape + count) / 4 * unit**2, rel=1e-8, abs=0)


def at_both_speeds(estimator, x):
    """By the general quadrature, and then by the kernel as far as it answers."""
    return [without_loading()(estimator)(x), estimator(x)]


HIDDEN_SPIKE = "s ~ Mixture([0.5, 0.5], [Rice(0, 2.5e-5), Rayleigh(1.44)]); x ~ Normal(s, 1)"
CUBIC = "s ~ Cauchy(-1.169, 7.6); x[k] ~ StudentT(1.36, s^3 - 0.219*s, 3.14e-5) for k < 2"
UNDERFLOW = "s ~ Mixture([0.5, 0.5], [StudentT(2, -2526, 2.29), Beta(1, 51.7)]); x ~ Gamma(exp(s), rate=1)"


@pytest.mark.parametrize(
    ("text", "rule", "x", "truth"),
    [
        ("s ~ Normal(0, 100); x ~ Normal(s, 0.5)", "mmse", 250, 249.9937501562461),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1e-6)", "mmse", 0.3, 0.2999999999997),
        ("s ~ Normal(0, 1); x ~ Normal(s, 1)", "mmse", 40, 20),
        ("s ~ Normal(0, 1); x[k] ~ Normal(s, 1)", "mmse", [0, 2] * 500, 1000 / 1001),
        ("s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(1000, 0.1)]); x ~ Normal(0*s, 1)", "mmse", 0, 700),
        ("s ~ Mixture([0.3, 0.7], [Normal(0, 1), Normal(3, 1e-6)]); x ~ Normal(0*s, 1)", "mmse", 0, 2.1),
        ("s ~ Cauchy(3, 1); x ~ Normal(0*s, 1)", "mad", 0, 3),
        (HIDDEN_SPIKE, "map", 0, 2.5e-5),
        (CUBIC, "map", [0.0455, 0.0455], np.roots([1, 0, -0.219, -0.0455]).real.max()),
        (UNDERFLOW, "mmse", 0.002, 0.01712698643385),  # by mpmath
        ("s ~ Normal(0, 1e5); x ~ Normal(0, 10^s)", "mmse", 2, (np.log10(8) + np.euler_gamma / np.log(10)) / 2),
    ],
)
def test_hard_posteriors_at_both_speeds(text, rule, x, truth):
    estimator = getattr(es.estimate, rule)(es.Model(text, target="s", observed="x"), method="quadrature")
    assert at_both_speeds(estimator, x) == pytest.approx([truth] * 2, rel=1e-8)


def test_a_density_that_rises_until_it_overflows_is_refused():
    with pytest.raises(es.EstimoError, match="index 200"):
        es.estimate.mmse(es.Model("s ~ Cauchy(0, 2); x ~ Normal(0, exp(s))"))([1] * MANY + [0])


def test_a_median_between_two_narrow_peaks_is_a_tie_whatever_the_rounding():
    model = es.Model("s ~ Cauchy(0, 3); x[k] ~ Normal(s^2, 3) for k < 3")
    x = np.random.default_rng(0).normal(4e6, 900, (MANY, 3))
    values, _ = model._problem.tape(x)(x, "quantile", 0.5, 2e-10)
    assert np.isnan(values[0]).all()


@pytest.mark.parametrize("divisor", ["1e308", "1e-320"])
def test_the_check_of_a_degenerate_density_ends(divisor, monkeypatch):
    monkeypatch.setattr(checking, "_PANELS_IF_EXTREME", 5e4)
    es.Model("p(s, x) = exp(-(s/1e120)^2/2 - ((x - s)/1e120)^2/2)/(2e240*pi)")
    with pytest.raises(es.ModelError, match="too extreme"):
        es.Model(f"p(s, x) = exp(-s^2/{divisor} - (x - s)^2/2)/(2*pi)")


@pytest.mark.parametrize("rule", ["map", "mmse"])
@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("s ~ Cauchy(0, 2); x ~ Normal(0, exp(s))", 0),
        ("s ~ Laplace(0, 2); x ~ Normal(0, 10^s)", 0),
        ("s ~ Cauchy(0, 2); x ~ Uniform(0, exp(s))", 0),
        ("s ~ Normal(712, 1); x ~ Normal(0, 1 + exp(s))", 1),
    ],
)
def test_a_density_that_is_cut_off_by_the_range_of_floats_is_refused(text, x, rule):
    estimator = getattr(es.estimate, rule)(es.Model(text), method="quadrature")
    for is_general in (True, False):
        with pytest.raises(es.ModelError, match="overflow"), without_loading(is_general):
            estimator(x)


def test_a_mode_short_of_an_underflow_is_found():
    estimator = es.estimate.map(es.Model("s ~ Normal(0, 20); x ~ Normal(0, exp(s))"))
    assert at_both_speeds(estimator, 0) == pytest.approx([-400] * 2, rel=1e-8)


@pytest.mark.parametrize("noise", ["Normal", "Laplace", "Cauchy"])
def test_rounding_does_not_choose_between_two_narrow_modes(noise):
    def mode(width, x):
        return es.estimate.map(es.Model(f"s ~ Cauchy(0, 1); x ~ {noise}(s^2 + 70*s, {width})"))(x)

    assert mode(10, 1e10) == pytest.approx(np.sqrt(35**2 + 1e10) - 35, rel=1e-8)
    with pytest.raises(es.errors.PrecisionError):
        mode(1e-6, 1.1e10)


@pytest.mark.parametrize(("width", "x"), [(3.828464316536337, 169545.31004607285), (9.9, 539027.5)])
def test_an_sd_where_the_log_density_is_coarsely_rounded(width, x):
    posterior = es.Model(f"s ~ Normal(0, 1); x ~ Normal(s, {width})").posterior(x, method="quadrature")
    assert posterior.std() == pytest.approx(width / np.hypot(1, width), rel=1e-8)


def test_the_mean_of_a_long_record_is_that_of_the_estimator():
    model = es.Model("s ~ Normal(0, 3); x[k] ~ Cauchy(s, 1)")
    x = model.sample(2, length=200)["x"]
    posterior = model.posterior(x)
    posterior.mean()[:] = 0
    assert posterior.mean() == pytest.approx(es.estimate.mmse(model)(x), rel=1e-9)


def on_a_grid(log, low, high):
    """The mean and the log of the mass by the trapezoid rule."""
    s = np.linspace(low, high, 2001)
    logs = log(s[:, None])
    weights = np.exp(logs - logs.max())
    return weights @ s / weights.sum(), logs.max() + np.log(weights.sum() * (s[1] - s[0]))


@pytest.mark.parametrize("unit", [1, 1e-120, 1e120])
def test_the_kernel_finds_the_larger_of_two_far_clusters_in_a_long_record(unit):
    model = es.Model("s ~ Cauchy(0, u); x[k] ~ Cauchy(s, u)", constants={"u": unit})
    x = np.random.default_rng(0).normal(size=(2, 601)) + np.where(np.arange(601) % 5 < 2, 0, [[3e3], [-7e3]])
    (means, _), missing = model._problem.tape(x)(x * unit, "mean", 0.5, 2e-10)
    assert not missing
    for mean, row, centre in zip(means, x, (3e3, -7e3), strict=True):
        truth, _ = on_a_grid(lambda s, row=row: -np.log1p((np.r_[row, 0] - s) ** 2).sum(axis=1), centre - 1, centre + 1)
        assert mean / unit == pytest.approx(truth, rel=0, abs=1e-8)


@given(st.integers(-100, 100), st.sampled_from([1, -1]), st.lists(st.integers(0, 3000), min_size=3, max_size=3))
def test_counts_under_exposures_of_any_unit_and_sign(power, sign, counts):
    t, unit = np.array([0, 0.5, 1, 7]), sign * 10.0**power
    text = "g ~ Gamma(2, rate=1); s = g/u; x[k] ~ Poisson(s*t[k])"
    estimator = es.estimate.mmse(es.Model(text, observed="x", constants={"t": t * unit, "u": unit}))
    truth = (2 + sum(counts)) / (1 + t.sum()) / unit
    assert at_both_speeds(estimator, [0, *counts]) == pytest.approx([truth] * 2, rel=1e-9, abs=0)
    with pytest.raises(es.DataError, match="impossible"):
        estimator([1, *counts])


def test_large_counts_under_exposures_near_the_greatest_float():
    model = es.Model("s ~ Gamma(2, scale=1e-290); x[k] ~ Poisson(s*t[k])", constants={"t": [1e305, 3e305]})
    assert es.estimate.map(model)([1e4, 3e4]) == pytest.approx(40_001 / 4e305, rel=1e-8, abs=0)


def test_counts_under_a_log_link_with_an_exposure_of_zero():
    t, x = np.array([0, 1, 2, 5.0]), np.array([0, 0, 4, 9])
    posterior = es.Model("s ~ Normal(0, 1); x[k] ~ Poisson(exp(s + log(t[k])))", constants={"t": t}).posterior(x)
    mean, log = on_a_grid(lambda s: stats.poisson.logpmf(x, np.exp(s) * t).sum(1) + stats.norm.logpdf(s[:, 0]), -5, 4)
    assert (posterior.mean(), posterior.log_evidence) == pytest.approx((mean, log), rel=1e-9)


@pytest.mark.parametrize("count", [1, 3, MANY])
def test_the_density_at_points_within_and_beyond_the_support(count):
    x, s = np.arange(count) % 7, np.array([-np.inf, -1, 0, 0.3, 4, 90, np.inf])[:, None]
    model = es.Model("s ~ Gamma(2, rate=1); x ~ Poisson(s)")
    truth = stats.gamma.pdf(np.clip(s, -1, 1e9), 2 + x, scale=0.5)
    for is_general in (True, False):
        with without_loading(is_general):
            assert model.posterior(x).pdf(s) == pytest.approx(truth, rel=1e-9, abs=0)


def test_no_narrow_peak_of_a_long_record_is_missed():
    rng = np.random.default_rng(0)
    x, w = np.linspace(-1e3, 1e3, 150) + rng.normal(size=150), 10 ** rng.uniform(-4, 0, 150)
    model = es.Model("s ~ Normal(0, 1000); x[k] ~ StudentT(10, s, w[k])", constants={"w": w})
    # The nodes close in on each value, from halfway to its neighbours.
    nodes, weights = np.polynomial.legendre.leggauss(100)
    reach = np.arcsinh(np.c_[np.diff(x, prepend=-2e3), -np.diff(x, append=2e3)] / -2 / w[:, None])[..., None]
    t, centre, width = reach * (nodes + 1) / 2, x[:, None, None], w[:, None, None]
    s, steps = (centre + width * np.sinh(t)).ravel(), (width * np.cosh(t) * np.abs(reach) * weights).ravel()
    logs = -5.5 * np.log1p(((x - s[:, None]) / w) ** 2 / 10).sum(axis=1) - s**2 / 2e6
    mean = np.average(s, weights=steps * np.exp(logs - logs.max()))
    assert at_both_speeds(es.estimate.mmse(model), x) == pytest.approx([mean] * 2, rel=1e-8)
    assert at_both_speeds(es.estimate.map(model), x) == pytest.approx([s[logs.argmax()]] * 2, abs=1e-4)


def test_the_higher_of_two_like_peaks_of_a_short_record_is_the_mode():
    estimator = es.estimate.map(es.Model("s ~ LogNormal(0, 1.26); x[k] ~ Cauchy(s, 0.000756)"))
    assert at_both_speeds(estimator, [1171.502334, 1171.510232, 1171.867916]) == pytest.approx(
        [1171.5102] * 2, abs=1e-4
    )


def test_answers_repeat_to_the_bit_whatever_was_asked_before(tmp_path):
    estimator = es.estimate.mmse(es.Model("s ~ Laplace(0, 1.25); x[k] ~ Cauchy(s, 1) for k < 3"))

    def answers(estimator):
        return estimator([0.3, 1, 4]), es.assess(estimator, estimator.model, method="montecarlo", trials=150).to_dict()

    first, x = answers(estimator), estimator.model.sample(3000)["x"]
    assert list(estimator(x)[:50]) == [estimator(row) for row in x[:50]]
    es.save(estimator, tmp_path / "saved")
    assert answers(estimator) == answers(es.load(tmp_path / "saved")) == first
    assert without_loading()(answers)(estimator)[1]["mse"] == first[1]["mse"]  # as on a worker, which spares nothing

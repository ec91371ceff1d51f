"""The verdicts on consistency, the ranking of ARX structures, and `identify`."""

import re
from functools import partial

import numpy as np
import pytest
from scipy.signal import chirp, lfilter, max_len_seq
from scipy.stats import chi2

from benchmarks.coverage import covers
from benchmarks.plants import FIRST_ORDER, SECOND_ORDER, Plant
from estimo import DataError, sysid

rng_of = np.random.default_rng


def arch(rng, samples):
    noise = rng.normal(size=samples)
    for t in range(1, samples):
        noise[t] *= (0.5 + 0.5 * noise[t - 1] ** 2) ** 0.5
    return noise


@pytest.mark.parametrize("noise", [lambda rng, samples: rng.normal(size=samples), arch])
def test_a_sound_model_is_seldom_called_inconsistent(noise):
    verdicts = []
    for rng in map(rng_of, range(200)):
        u = rng.normal(size=600)
        y = lfilter([1], [1, -0.8], np.r_[0, u[:-1]] + noise(rng, 600))
        verdicts.append(sysid.arx(y=y, u=u, na=1, nb=1).consistency.verdict)
    assert verdicts.count("inconsistent") <= 14


@pytest.mark.parametrize(
    ("noise", "closed", "fit", "verdict", "word"),
    [
        ("MA", False, lambda **data: sysid.arx(**data, na=1, nb=1), "inconsistent", "coloured"),
        ("MA", False, lambda **data: sysid.oe(**data, nb=1, nf=1), "no evidence against", "coloured"),
        ("MA", False, lambda **data: sysid.iv(**data, na=1, nb=1), "no evidence against", "coloured"),
        ("MA", False, lambda **data: sysid.fir(**data, nb=40), "no evidence against", "coloured"),
        ("MA", False, lambda **data: sysid.armax(**data, na=1, nb=1, nc=1), "no evidence against", "white"),
        ("MA", True, lambda **data: sysid.armax(**data, na=1, nb=1, nc=1), "no evidence against", "feedback"),
        ("MA", True, lambda **data: sysid.oe(**data, nb=1, nf=1), "inconsistent", "feedback"),
        ("MA", True, lambda **data: sysid.fir(**data, nb=40), "inconsistent", "feedback"),
        ("output", True, lambda **data: sysid.oe(**data, nb=1, nf=1), "no evidence against", "feedback"),
        ("output", False, lambda **data: sysid.fir(**data, nb=3), "inconsistent", "past values of u"),
        ("white", False, lambda **data: sysid.arx(**data, na=1, nb=1, nk=2), "inconsistent", "delay"),
    ],
)
def test_the_verdict_fits_the_structure(noise, closed, fit, verdict, word):
    y, u, _ = FIRST_ORDER[noise].record(2000, rng_of(1), closed)
    consistency = fit(y=y, u=u).consistency
    assert consistency.verdict == verdict
    assert word in " ".join(consistency.reasons)


def test_a_gain_that_drifts_is_found():
    u, e = rng_of(2).normal(size=(2, 2000))
    y = lfilter([1], [1, -0.8], np.linspace(0.8, 1.2, 2000) * np.r_[0, u[:-1]] + 0.5 * e)
    for model in (sysid.arx(y=y, u=u, na=1, nb=1), sysid.oe(y=y, u=u, nb=1, nf=1)):
        assert (model.consistency.verdict, model.consistency.p_values["drift"] < 1e-3) == ("inconsistent", True)


def test_the_order_of_excitation():
    t, e = np.arange(600), rng_of(3).normal(size=600)
    inputs = {2: np.sin(0.3 * t), 4: np.sin(0.3 * t) + np.cos(1.1 * t) + 5, 6: 1.0 * (t % 7 == 0), 50: e[::-1]}
    for order, u in inputs.items():
        assert sysid.fir(y=np.roll(u, 1) + e, u=u, nb=1).consistency.excitation == (order,)


def test_the_whiteness_statistic_is_wooldridges():
    y, u, _ = FIRST_ORDER["white"].record(400, rng_of(4))
    model = sysid.arx(y=y, u=u, na=1, nb=1)
    e = np.r_[np.zeros(12), model.residuals[1:]]
    X, past = np.c_[np.ones(399), y[:-1], u[:-1]], np.column_stack([e[12 - k : -k] for k in range(1, 13)])
    products = (past - X @ np.linalg.lstsq(X, past)[0]) * e[12:, None]
    statistic = 399 - np.linalg.lstsq(products, np.ones(399))[1][0]
    assert model.consistency.p_values["whiteness"] == pytest.approx(chi2.sf(statistic * 396 / 399, 12))


@pytest.mark.parametrize("criterion", ["bic", "aic", "validation"])
@pytest.mark.parametrize("offset", [False, True])
def test_the_ranking_is_that_of_separate_fits(criterion, offset):
    (y, u, _), (other_y, other_u, _) = (SECOND_ORDER["white"].record(300, rng_of(seed)) for seed in (5, 6))
    y, other_y = y + 100, other_y * 3 + 100
    how = {"validation": (other_y, other_u)} if criterion == "validation" else {"criterion": criterion}
    ranking = sysid.search(y=y, u=u, na=[0, 2, 3], nb=range(1, 4), nk=range(4), offset=offset, **how)

    def rows(y, u, na, nb, nk):
        columns = [y[5 - k : 300 - k] for k in range(1, na + 1)] + [u[5 - k : 300 - k] for k in range(nk, nk + nb)]
        return np.column_stack(columns + [np.ones(295)] * offset), y[5:]

    for *orders, score in zip(ranking.na, ranking.nb, ranking.nk, ranking.scores, strict=True):
        params, (loss,), *_ = np.linalg.lstsq(*rows(y, u, *orders))
        X, target = rows(other_y, other_u, *orders)
        penalty = {"bic": np.log(295), "aic": 2}.get(criterion)
        assert score == pytest.approx(
            295 * np.log(loss / 295) + penalty * len(params) if penalty else np.mean((target - X @ params) ** 2)
        )
    assert (len(ranking), list(ranking.scores)) == (36, sorted(ranking.scores))
    assert [ranking.best.orders[name] for name in ("na", "nb", "nk")] == [ranking.na[0], ranking.nb[0], ranking.nk[0]]


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize(("noise", "structure"), [("white", "arx"), ("MA", "armax"), ("AR", "ararx"), ("output", "oe")])
def test_identify_finds_the_structure_and_covers(noise, structure, closed):
    plant = FIRST_ORDER[noise]
    models = [sysid.identify(y=y, u=u) for y, u, _ in (plant.record(2000, rng_of(run), closed) for run in range(16))]
    assert sum((model.structure, len(model.params)) == (structure, 3 + (noise in "MAR")) for model in models) >= 14
    assert np.mean([covers(model, plant) for model in models]) > 0.8
    assert structure.upper() in " ".join(models[0].why)


@pytest.mark.parametrize("delay", [0, 1, 7, 90])
def test_identify_finds_the_delay(delay):
    y, u, _ = Plant([1, -1.2, 0.5], [0] * delay + [1, 0.7], [1], [1], 0).record(1500, rng_of(7))
    assert sysid.identify(y=y, u=u).orders == {"na": 0, "nb": 2, "nc": 0, "nd": 0, "nf": 2, "nk": delay}


@pytest.mark.parametrize("B", [[0, 0, 1, 0.5], [1, 0.5]])
def test_identify_without_noise(B):
    y, u, _ = Plant([1, -1.5, 0.7], B, [1], [1], 0).record(400, rng_of(8), noise=0)
    model = sysid.identify(y=y, u=u)
    assert (model.structure, (*model.A, *model.B)) == ("arx", pytest.approx((1, -1.5, 0.7, *B)))


def test_identify_keeps_what_is_given():
    y, u, _ = FIRST_ORDER["MA"].record(1000, rng_of(9))
    assert sysid.identify(y=y, u=u, na=1, nb=1, nk=1).orders["nc"] == 1
    assert sysid.identify(y=y, u=u, nb=3, nk=0).orders.items() >= {"nb": 3, "nk": 0}.items()
    assert [sysid.identify(y=y, u=u, structure=name).structure for name in ("arx", "oe", "bj")] == ["arx", "oe", "bj"]


def test_identify_with_two_inputs_in_two_experiments_with_a_gap():
    rng = rng_of(10)
    u = [rng.normal(size=(1200, 2)) for _ in range(2)]
    y = [
        lfilter([0, 1], [1, -0.9], x[:, 0]) + lfilter([0] * 12 + [2], [1, 0.5], x[:, 1]) + rng.normal(size=1200)
        for x in u
    ]
    y[0][500] = np.nan
    model = sysid.identify(y=y, u=u)
    assert model.orders == {"na": 0, "nb": [1, 1], "nc": 0, "nd": 0, "nf": [1, 1], "nk": [1, 12]}
    assert (model.F[:, 1], model.dropped) == (pytest.approx([-0.9, 0.5], abs=0.03), 13)


def test_identify_a_time_series_and_two_outputs():
    e, u = rng_of(11).normal(size=(2, 3000, 2))
    assert sysid.identify(y=lfilter([1, 0.6], [1, -0.7], e[:, 0])).names == ["offset", "a1", "c1"]
    A, y = np.array([[0.5, 0.3], [-0.2, 0.6]]), np.zeros((3000, 2))
    for t in range(2, 3000):
        y[t] = A @ y[t - 1] + u[t - 1, 0] * np.array([1, 2]) + u[t - 2, 1] * np.array([0, 1]) + e[t]
    model = sysid.identify(y=y, u=u)
    assert (model.orders["nk"], model.A.shape, model.B.shape) == ([1, 2], (2, 2, 2), (2, 2, 3))
    assert -model.A[:, :, 1] == pytest.approx(A, abs=0.04)


def test_identify_keeps_an_unstable_plant_in_its_loop():
    r, e = rng_of(12).normal(size=(2, 2000))
    y = lfilter([0, 1], [1, -0.5], r) + lfilter([1, 0.5], [1, -0.5], e)
    model = sysid.identify(y=y, u=r - 0.7 * y)
    assert (model.poles, model.stable) == (pytest.approx([1.2], abs=0.05), False)


def test_identify_allows_for_noise_that_grows_with_the_input():
    u, e = rng_of(13).normal(size=(2, 4000))
    y = lfilter([0, 1], [1, -0.5], u * (1 + e))
    assert sysid.identify(y=y, u=u).stderr["B"][1] == pytest.approx((3 / 4000) ** 0.5, rel=0.15)


def test_a_term_that_got_in_by_chance_widens_the_others():
    plant = SECOND_ORDER["AR"]
    y, u, _ = plant.record(2000, rng_of(20))
    model = sysid.identify(y=y, u=u)
    alone = sysid.armax(y=y, u=u, **{name: order for name, order in model.orders.items() if name != "nf"})
    assert model.orders["na"] == 3
    assert 2.5 * model.stderr["A"][1] > abs(model.A[1] - plant.A[1]) > 10 * alone.stderr["A"][1]


def held(rng, samples, hold):
    return rng.choice([-1.0, 1.0], samples // hold).repeat(hold)


@pytest.mark.parametrize(
    "u",
    [
        chirp(np.arange(2000), 0.001, 2000, 0.1),
        np.tile(2.0 * max_len_seq(7)[0] - 1, 16),
        np.tile(2.0 * max_len_seq(5)[0] - 1, 30),
        1.0 * (np.arange(300) >= 25),
    ],
    ids=["chirp", "period 127", "period 31", "early step"],
)
def test_identify_with_the_inputs_of_practice(u):
    y = lfilter([0, 0, 0.5], [1, -0.8], u) + 0.03 * rng_of(14).normal(size=len(u))
    model = sysid.identify(y=y, u=u)
    assert (*np.convolve(model.A, model.F), *model.B) == pytest.approx((1, -0.8, 0, 0, 0.5), abs=0.02)


def test_identify_tells_apart_the_delays_of_related_inputs_and_of_outputs():
    rng = rng_of(15)
    first = held(rng, 2000, 10)
    u, e = np.c_[first, 0.8 * first + 0.6 * held(rng, 2000, 8)], 0.2 * rng.normal(size=(2000, 2))
    y = lfilter([0] * 3 + [0.2], [1, -0.9], u[:, 0]) + lfilter([0] * 30 + [0.5], [1, -0.5], u[:, 1]) + e[:, 0]
    assert sysid.identify(y=y, u=u).orders["nk"] == [3, 30]
    u = rng.normal(size=2000)
    y = lfilter([1], [1, -0.5], np.c_[np.roll(u, 1), np.roll(u, 40)] + e, axis=0)
    assert sysid.identify(y=y, u=u).fit_percent(y=y, u=u) == pytest.approx(80, abs=2)


@pytest.mark.parametrize(("controller", "hold"), [([2, -1.8], 100), ([3, -2.5], 20)])
def test_set_point_steps_under_pi_control_show_no_direct_term(controller, hold):
    for rng in map(rng_of, range(5)):
        r, e = held(rng, 2000, hold), 0.05 * rng.normal(size=2000)
        loop = np.convolve([1, -0.9], [1, -1]) + np.convolve([0, 0.1], controller)
        y = lfilter(np.convolve([0, 0.1], controller), loop, r) + lfilter([1, -1], loop, e)
        assert sysid.identify(y=y, u=lfilter(controller, [1, -1], r - y)).orders["nk"] == 1


def test_pure_feedback_is_refused_through_a_files_rounding():
    y = lfilter([0.05], [1, -0.7], rng_of(16).normal(size=1000))
    for fit in (sysid.identify, partial(sysid.arx, na=1, nb=1)):
        with pytest.raises(DataError, match="pure feedback"):
            fit(y=y.round(3), u=(-2 * y).round(3))


def test_what_the_tests_cannot_judge_is_undetermined():
    y, u, _ = FIRST_ORDER["white"].record(2000, rng_of(17), noise=0.1)
    spiked, gapped = y + 30 * (np.arange(2000) == 700), np.where(np.arange(2000) % 3, y, np.nan)
    short = [FIRST_ORDER["MA"].record(30, rng_of(run)) for run in range(60)]
    for model, words in [
        (sysid.arx(y=spiked, u=u, na=1, nb=1), "Sample 701 .*outlier"),
        (sysid.arx(y=gapped, u=u, na=1, nb=1), "neighbours"),
        (sysid.armax(y=[each[0] for each in short], u=[each[1] for each in short], na=1, nb=1, nc=1), "short"),
    ]:
        assert model.consistency.verdict == "undetermined"
        assert re.search(words, model.consistency.reasons[0])


def test_colour_is_allowed_for_across_gaps():
    hits, verdicts = [], []
    for rng in map(rng_of, range(60)):
        u = held(rng, 1000, 50)
        y = np.where(rng.random(1000) < 0.5, np.nan, u + lfilter([0.3], [1, -0.95], rng.normal(size=1000)))
        model = sysid.fir(y=y, u=u, nb=1, nk=0)
        hits.append(abs(model.B[0] - 1) < 1.96 * model.stderr["B"][0])
        verdicts.append(model.consistency.verdict)
    assert (np.mean(hits) > 0.85, verdicts.count("inconsistent") < 5) == (True, True)


def test_a_coarse_input_does_not_coarsen_the_output():
    y, u, _ = FIRST_ORDER["MA"].record(2000, rng_of(18))
    assert sysid.arx(y=1e4 + 1e-3 * y, u=u.astype(np.float32), na=1, nb=1).consistency.verdict == "inconsistent"


def test_intervals_cover_under_a_hum():
    hits = []
    for rng in map(rng_of, range(30)):
        u, hum = held(rng, 1000, 25), 0.3 * np.sin(rng.uniform(0.3, 1) * np.arange(1000) + rng.uniform(0, 6))
        model = sysid.fir(y=u + hum + 1e-3 * rng.normal(size=1000), u=u, nb=1, nk=0)
        hits.append(abs(model.B[0] - 1) < 1.96 * model.stderr["B"][0])
    assert sum(hits) >= 27

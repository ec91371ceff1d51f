"""Batch and adaptive filters. A slow peer gets the first samples only."""

from functools import partial

import numba
import numpy as np
import padasip
import polars as pl
import polars_ols  # noqa: F401  (it adds the namespace `least_squares`)
import pydaptivefiltering
from adafilt import FastBlockLMSFilter
from numpy.lib.stride_tricks import sliding_window_view
from pyroomacoustics import adaptive
from scipy import linalg, signal

import estimo as es
from benchmarks.harness import Contest, Workload

SAMPLES, FEW = 200_000, 10_000
FORGETTING, P0 = 0.999, 10.0


def simulate(taps, samples=SAMPLES, complex_=False):
    rng = np.random.default_rng(0)

    def draw(count):
        return rng.normal(size=count) + (1j * rng.normal(size=count) if complex_ else 0)

    x = draw(samples)
    return x, signal.oaconvolve(x, draw(taps) / taps**0.5)[:samples] + 0.01 * draw(samples)


def regressors(x, taps):
    return sliding_window_view(np.r_[np.zeros(taps - 1), x], taps)[:, ::-1].copy()


def ours(method, taps):
    if method == "RLS":
        return es.filters.RLS(taps, FORGETTING, P0)
    return es.filters.NLMS(taps) if method == "NLMS" else es.filters.LMS(taps, 0.1 / taps)


def padasip_filter(method, taps):
    settings = {"LMS": {"mu": 0.1 / taps}, "NLMS": {"mu": 0.5}, "RLS": {"mu": FORGETTING, "eps": 1 / P0}}[method]
    return getattr(padasip.filters, f"Filter{method}")(taps, w="zeros", **settings)


def with_padasip(method, taps, x, d):
    rows = regressors(x[:FEW], taps)
    return lambda: padasip_filter(method, taps).run(d[:FEW], rows)[1]


def with_pydaptivefiltering(method, taps, x, d):
    settings = (1 / P0, FORGETTING) if method == "RLS" else (0.1 / taps,)
    return lambda: getattr(pydaptivefiltering, method)(taps - 1, *settings).optimize(x[:FEW], d[:FEW]).errors


def with_polars_ols(_, taps, x, d):
    frame = pl.DataFrame(regressors(x[:FEW], taps), orient="row")
    half_life = float(np.log(0.5) / np.log(FORGETTING))
    fit = pl.col("d").least_squares.rls(*map(pl.col, frame.columns), half_life=half_life, mode="coefficients")
    rows, frame = frame.to_numpy(), frame.with_columns(d=d[:FEW])
    # Its predictions come after each update, so the errors to compare are worked out once, outside the timing.
    weights = frame.select(fit).unnest(pl.all()).to_numpy()
    errors = d[:FEW] - np.r_[0, np.vecdot(rows[1:], weights[:-1])]
    fit = pl.col("d").least_squares.rls(*map(pl.col, frame.columns[:-1]), half_life=half_life)
    return lambda: (frame.select(fit), errors)[1]


@numba.njit
def plain_lms(padded, d, taps, step):
    weights, errors = np.zeros(taps), np.empty(len(d))
    for n in range(len(d)):
        row, output = padded[n : n + taps], 0.0
        for k in range(taps):
            output += weights[k] * row[k]
        errors[n] = d[n] - output
        gain = step * errors[n]
        for k in range(taps):
            weights[k] += gain * row[k]
    return errors


@numba.njit
def plain_rls(padded, d, taps, forgetting):
    weights, errors, inverse, gain = np.zeros(taps), np.empty(len(d)), P0 * np.eye(taps), np.empty(taps)
    for n in range(len(d)):
        row, output, variance = padded[n : n + taps], 0.0, forgetting
        for i in range(taps):
            total = 0.0
            for j in range(taps):
                total += inverse[i, j] * row[j]
            gain[i], variance, output = total, variance + total * row[i], output + weights[i] * row[i]
        errors[n], share, growth = d[n] - output, 1 / variance, 1 / forgetting
        for i in range(taps):
            weights[i] += gain[i] * share * errors[n]
            for j in range(taps):
                inverse[i, j] = (inverse[i, j] - gain[i] * gain[j] * share) * growth
    return errors


def with_numba(method, taps, x, d):
    loop, setting = (plain_rls, FORGETTING) if method == "RLS" else (plain_lms, 0.1 / taps)
    return partial(loop, np.r_[np.zeros(taps - 1), x[:FEW]], d[:FEW], taps, setting)


PEERS = {
    "padasip": with_padasip,
    "pydaptivefiltering": with_pydaptivefiltering,
    "polars-ols": with_polars_ols,
    "a plain Numba loop": with_numba,
}


def online(method, taps, peer, complex_):
    x, d = simulate(taps, complex_=complex_)
    tolerance = 0.05 if method == "NLMS" else 1e-8  # the regularisers differ
    theirs = PEERS[peer](method, taps, x, d)
    return Contest(lambda: ours(method, taps).run(x, d).error, theirs, tolerance, 1.0, FEW / SAMPLES)


def stepping(method, taps, peer):
    x, d = simulate(taps, FEW)
    samples = list(zip(regressors(x, taps) if peer == "padasip" else x.tolist(), d.tolist(), strict=True))

    def feed(target, update, weights):
        update = getattr(target, update)
        for first, second in samples if update.__name__ != "adapt" else swapped:
            update(first, second)
        return getattr(target, weights)

    def theirs():
        if peer == "padasip":
            return feed(padasip_filter(method, taps), "adapt", "w")
        return feed(
            adaptive.RLS(taps, FORGETTING, 1 / P0, float) if method == "RLS" else adaptive.NLMS(taps), "update", "w"
        )

    swapped = [sample[::-1] for sample in samples]
    return Contest(lambda: feed(ours(method, taps), "step", "weights"), theirs, 1e-4, 1.0)


def frequency(taps, block):
    x, d = simulate(taps, 64 * taps)

    def theirs():
        peer = FastBlockLMSFilter(taps, block, stepsize=0.1)
        for source, desired in zip(x.reshape(-1, block), d.reshape(-1, block), strict=True):
            peer.adapt(source, desired - peer.filt(source))
        return peer.w

    def mine():
        adaptive_filter = es.filters.FrequencyNLMS(taps, block=block)
        adaptive_filter.run(x, d)
        return adaptive_filter.weights

    return Contest(mine, theirs, 2e-3, 1.0)


def wiener(taps, samples):
    x, d = simulate(taps, samples)

    def theirs():
        auto, cross = (signal.correlate(other, x)[samples - 1 :][:taps] for other in (x, d))
        return linalg.solve_toeplitz(auto, cross)

    return Contest(lambda: es.filters.wiener(x, d, taps).weights, theirs, unit=0.01)


def least_squares(taps, samples):
    x, d = simulate(taps, samples)

    def theirs():
        rows = regressors(x, taps)
        return np.linalg.inv(rows.T @ rows) @ (rows.T @ d)

    return Contest(lambda: es.filters.fir_ml(x, d, taps).weights, theirs, unit=0.01)


WORKLOADS = [
    *(
        Workload(
            f"Filter: {'complex ' * complex_}{method}, {taps} taps, {SAMPLES:,} samples",
            peer,
            target,
            partial(online, method, taps, peer, complex_),
        )
        for method, taps, peer, complex_, target in [
            ("LMS", 32, "padasip", False, 300),
            ("LMS", 32, "pydaptivefiltering", False, 300),
            ("NLMS", 32, "padasip", False, 300),
            ("LMS", 512, "padasip", False, 60),
            ("NLMS", 512, "padasip", False, 60),
            ("LMS", 32, "a plain Numba loop", False, 3),
            ("LMS", 512, "a plain Numba loop", False, 3),
            ("RLS", 16, "polars-ols", False, 20),
            ("RLS", 64, "polars-ols", False, 20),
            ("RLS", 16, "a plain Numba loop", False, 3),
            ("RLS", 64, "a plain Numba loop", False, 3),
            ("LMS", 32, "pydaptivefiltering", True, 100),
            ("RLS", 16, "pydaptivefiltering", True, 30),
            ("RLS", 64, "pydaptivefiltering", True, 5),
        ]
    ),
    *(
        Workload(f"Filter: {FEW:,} steps of {method}, {taps} taps", peer, 2, partial(stepping, method, taps, peer))
        for method, taps, peer in [
            ("LMS", 32, "padasip"),
            ("NLMS", 32, "pyroomacoustics"),
            ("RLS", 16, "pyroomacoustics"),
        ]
    ),
    Workload(
        "Filter: frequency-domain NLMS, 4,096 taps, blocks of 512", "adafilt", None, partial(frequency, 4096, 512)
    ),
    Workload("Filter: Wiener, 512 taps, 1,000,000 samples", "SciPy", 8, partial(wiener, 512, 10**6)),
    Workload("Filter: Wiener, 16 taps, 1,000 samples", "SciPy", None, partial(wiener, 16, 1000)),
    Workload(
        "Filter: ML, 64 taps, 200,000 samples", "normal equations in NumPy", None, partial(least_squares, 64, SAMPLES)
    ),
]

"""Each adaptive filter for 100,000,000 samples: `python -m benchmarks.soak [WORD ...]`.

The input goes through white noise, a pure tone, white noise, silence, coloured noise and faint dither, five times.
The system changes at the start of each round, and the noise in d is 40 dB under the signal.
"""

import sys
from time import perf_counter

import numpy as np
from scipy import signal

import estimo as es

NOISE, BLOCK, ROUNDS = 0.01, 10**6, 5
ROUND = ["white"] * 2 + ["tone"] * 8 + ["white"] + ["silence"] * 4 + ["coloured"] * 2 + ["dither"] * 2 + ["white"]
FILTERS = {
    "LMS, 32 taps": lambda: es.filters.LMS(32, 0.003),
    "NLMS, 32 taps": lambda: es.filters.NLMS(32),
    "RLS, 16 taps, forgetting 0.99": lambda: es.filters.RLS(16, 0.99),
    "RLS, 16 taps, forgetting 0.999, complex": lambda: es.filters.RLS(16, 0.999),
    "RLS, 16 taps, no forgetting, one system": lambda: es.filters.RLS(16),
    "FrequencyNLMS, 4,096 taps": lambda: es.filters.FrequencyNLMS(4096),
}


def soak(name):
    """The worst error once each system has been learnt, the last block's error and the weights', and the time."""
    rng, adaptive, complex_ = np.random.default_rng(0), FILTERS[name](), "complex" in name

    def draw(count):
        return rng.normal(size=2 * count).view(complex) / 2**0.5 if complex_ else rng.normal(size=count)

    inputs = {
        "white": lambda: draw(BLOCK),
        "tone": lambda: np.sin(0.3 * np.arange(adaptive.samples, adaptive.samples + BLOCK)),
        "silence": lambda: np.zeros(BLOCK),
        "coloured": lambda: signal.lfilter([0.3], [1, -0.95], draw(BLOCK)),
        "dither": lambda: 1e-6 * draw(BLOCK),
    }
    past, worst, spent = np.zeros(adaptive.taps - 1), 0.0, 0.0
    for index, kind in enumerate(ROUND * ROUNDS):
        if changed := index % len(ROUND) == 0 and not (index and "one system" in name):
            system = draw(adaptive.taps) / adaptive.taps**0.5
        x = np.r_[past, inputs[kind]()]
        d, started = signal.oaconvolve(x, system, "valid") + NOISE * draw(BLOCK), perf_counter()
        error = adaptive.run(x[len(past) :], d).error
        spent, past = spent + perf_counter() - started, x[-len(past) :]
        worst = worst if changed else max(worst, np.abs(error).max())
    return worst / NOISE, error.std() / NOISE, np.linalg.norm(adaptive.weights - system), spent


if __name__ == "__main__":
    print("| Filter | Worst error / noise sd | Last error / noise sd | Weights' error | Time |\n|---|---|---|---|---|")
    for name in FILTERS:
        if all(word in name for word in sys.argv[1:]):
            print("| {} | {:.1f} | {:.2f} | {:.1e} | {:.1f} s |".format(name, *soak(name)), flush=True)

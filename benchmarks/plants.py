"""Simulated plants whose truth is known."""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

_SETTLING = 300


class Plant(NamedTuple):
    """y = B/A u + top/bottom e. In closed loop, u = r - gain y."""

    A: list
    B: list
    top: list
    bottom: list
    gain: float

    def record(self, samples, rng, closed=False, noise=1.0):
        """y, u and the reference r, with white r and e, once the start has faded."""
        r, e = rng.normal(size=(2, samples + _SETTLING))
        gain = self.gain * closed
        loop = np.polynomial.polynomial.polyadd(self.A, gain * np.array(self.B))
        y = lfilter(self.B, loop, r) + lfilter(np.convolve(self.A, self.top), np.convolve(loop, self.bottom), noise * e)
        return y[_SETTLING:], (r - gain * y)[_SETTLING:], r[_SETTLING:]


def with_each_noise(A, B, gain, moving, auto):
    return {
        "white": Plant(A, B, [1], A, gain),
        "MA": Plant(A, B, moving, A, gain),
        "AR": Plant(A, B, [1], list(np.convolve(A, auto)), gain),
        "output": Plant(A, B, [1], [1], gain),
    }


FIRST_ORDER = with_each_noise([1, -0.8], [0, 1], 0.5, [1, 0.9], [1, -0.7])
SECOND_ORDER = with_each_noise([1, -1.5, 0.7], [0, 0, 1, 0.5], 0.05, [1, -1, 0.2], [1, -0.6])

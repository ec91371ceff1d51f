"""The detection of a steady signal in white Gaussian noise of known power, against the ratio of their powers."""

from functools import partial
from typing import Any, Literal

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, as_numbers
from estimo.lazy import special
from estimo.parallel import share

Receiver = Literal["coherent", "square_law"]
Signal = Literal["real", "complex"]
_MOST_SAMPLES, _FEWEST_SHARED = 10**9, 2048


def detection_probability(snr_db: Any, pfa: Any, n: Any = 1, *, detector: Receiver, signal: Signal) -> Any:
    """pd for n samples, each with this ratio of signal power to noise power. The three arguments broadcast.

    The "coherent" detector knows the signal and its phase, and the "square_law" one sums the samples' powers.
    """
    snr, pfa, parts = _checked(_real(snr_db, "snr_db"), pfa, n, detector, signal)
    energy = parts * 10 ** (np.minimum(snr, 1000) / 10)
    if detector == "coherent":
        return special.ndtr(np.sqrt(energy) + special.ndtri(pfa))[()]
    return _square_law(energy, parts, pfa)[()]


def required_snr(pd: Any, pfa: Any, n: Any = 1, *, detector: Receiver, signal: Signal) -> Any:
    """The least ratio for each sample, in dB, at which `detection_probability` reaches pd."""
    pd, pfa, parts = _checked(_probabilities(pd, "pd"), pfa, n, detector, signal)
    if (pd <= pfa).any():
        raise DataError("pd must exceed pfa, which is reached with no signal at all.")
    energy = (special.ndtri(pd) - special.ndtri(pfa)) ** 2
    if detector == "square_law":  # no detector needs less than the coherent one
        energy = 2 * _square_law(energy, parts, pfa, pd)
    return (10 * np.log10(energy / parts))[()]


def _square_law(energy: Array, parts: Array, pfa: Array, pd: Array | None = None) -> Array:
    """pd at this energy, or else half the greater energy that reaches `pd`."""
    from estimo.kernels.marcum import square_law

    if (pfa < 1e-300).any():
        raise DataError("The square-law detector takes a pfa of 1e-300 or more.")
    rows = np.empty((5, *np.broadcast(energy, parts, pfa).shape))
    rows[0], rows[1], rows[2], rows[3] = energy / 2, parts / 2, special.gammainccinv(parts / 2, pfa), pfa
    rows[4], flat = 0 if pd is None else pd, rows.reshape(5, -1)
    share(partial(square_law, flat, pd is not None), flat.shape[1], _FEWEST_SHARED // (1 if pd is None else 4))
    return np.array(rows[4])


def _real(values: Any, name: str) -> Array:
    array = as_numbers(values, name)
    if array.dtype.kind == "c" or np.isnan(array).any():
        raise DataError(f"{name} must hold real numbers, with none missing.")
    return array.astype(float)


def _probabilities(values: Any, name: str) -> Array:
    array = _real(values, name)
    if (wrong := (array <= 0) | (array >= 1)).any():
        raise DataError(f"{name} must lie between 0 and 1, but is {array[wrong][0]:g}.")
    return array


def _checked(first: Array, pfa: Any, n: Any, detector: str, signal: str) -> tuple[Array, ...]:
    """With the number of real values in place of n."""
    if detector not in ("coherent", "square_law"):
        raise DataError(f'detector must be "coherent" or "square_law", not {detector!r}.')
    if signal not in ("real", "complex"):
        raise DataError(f'signal must be "real" or "complex", not {signal!r}. The two differ by 3 dB.')
    count, pfa = _real(n, "n"), _probabilities(pfa, "pfa")
    if not ((count >= 1) & (count <= _MOST_SAMPLES) & (np.floor(count) == count)).all():
        raise DataError(f"n must be a whole number of samples, from 1 to {_MOST_SAMPLES:,}.")
    try:
        np.broadcast(first, pfa, count)
    except ValueError:
        raise DataError(f"The shapes {first.shape}, {pfa.shape} and {count.shape} do not broadcast.") from None
    return first, pfa, count * (2 if signal == "complex" else 1)

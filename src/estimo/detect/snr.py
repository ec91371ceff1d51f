"""The detection of a steady signal in white Gaussian noise of known power, against the ratio of their powers."""

from typing import Any, Literal

import numpy as np

from estimo.engines.chisquare import QuadraticForm
from estimo.errors import DataError
from estimo.inputs import Array, as_numbers
from estimo.lazy import optimize, special

Receiver = Literal["coherent", "square_law"]
Signal = Literal["real", "complex"]
_MOST_SAMPLES = 10**9


def detection_probability(snr_db: Any, pfa: Any, n: Any = 1, *, detector: Receiver, signal: Signal) -> Any:
    """pd for n samples, each with this ratio of signal power to noise power. The three arguments broadcast.

    The "coherent" detector knows the signal and its phase, and the "square_law" one sums the samples' powers.
    """
    snr, pfa, parts = _checked(_real(snr_db, "snr_db"), pfa, n, detector, signal)
    with np.errstate(all="ignore"):
        energy = parts * 10 ** (snr / 10)
        if detector == "coherent":
            return special.ndtr(np.sqrt(energy) + special.ndtri(pfa))[()]
        level = 2 * special.gammainccinv(parts / 2, pfa)
        found = np.asarray(1 - special.chndtr(level, parts, np.minimum(energy, 1e6)))
        # The complement has no digits for a small probability.
        for at in map(tuple, np.argwhere(~(found > 1e-3) | (energy > 1e6) | (parts > 1e6))):
            found[at] = QuadraticForm(1.0, parts[at], min(energy[at], 1e100)).tails(level[at])[1]
    return found[()]


def required_snr(pd: Any, pfa: Any, n: Any = 1, *, detector: Receiver, signal: Signal) -> Any:
    """The least ratio for each sample, in dB, at which `detection_probability` reaches pd."""
    pd, pfa, parts = _checked(_probabilities(pd, "pd"), pfa, n, detector, signal)
    if (pd <= pfa).any():
        raise DataError("pd must exceed pfa, which is reached with no signal at all.")
    energy = np.array((special.ndtri(pd) - special.ndtri(pfa)) ** 2)
    for at in np.ndindex(energy.shape) if detector == "square_law" else ():
        energy[at] = _square_law_energy(*(float(part[at]) for part in (pd, pfa, parts, energy)))
    return (10 * np.log10(energy / parts))[()]


def _square_law_energy(pd: float, pfa: float, parts: float, coherent: float) -> float:
    level = 2 * special.gammainccinv(parts / 2, pfa)

    def shortfall(log_energy: float) -> float:
        below, above = np.maximum(QuadraticForm(1.0, parts, np.exp(log_energy)).tails(level), 1e-320)
        return np.log(below / (1 - pd)) if pd > 0.5 else np.log(pd / above)

    # No detector needs less than the coherent one, and one part's share of the level is more than enough.
    most = (np.sqrt(level) + max(special.ndtri(pd), 0) + 1) ** 2
    return float(np.exp(optimize.brentq(shortfall, np.log(coherent) - 1, np.log(most), xtol=1e-13)))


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
    """In one shape, with the number of real values in place of n."""
    if detector not in ("coherent", "square_law"):
        raise DataError(f'detector must be "coherent" or "square_law", not {detector!r}.')
    if signal not in ("real", "complex"):
        raise DataError(f'signal must be "real" or "complex", not {signal!r}. The two differ by 3 dB.')
    count, pfa = _real(n, "n"), _probabilities(pfa, "pfa")
    if not ((count >= 1) & (count <= _MOST_SAMPLES) & (np.floor(count) == count)).all():
        raise DataError(f"n must be a whole number of samples, from 1 to {_MOST_SAMPLES:,}.")
    try:
        return np.broadcast_arrays(first, pfa, count * (2 if signal == "complex" else 1))
    except ValueError:
        raise DataError(f"The shapes {first.shape}, {pfa.shape} and {count.shape} do not broadcast.") from None

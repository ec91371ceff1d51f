"""The zero of a function of one number. Importing SciPy's optimisers takes longer than most detectors do."""

from collections.abc import Callable
from math import isfinite

from estimo.errors import PrecisionError

_MOST_STEPS = 4000


def root_between(function: Callable[[float], float], first: float, second: float) -> float:
    """Where the function changes sign, to 15 digits, by Chandrupatla's method. It may jump there."""
    a, b = float(first), float(second)  # a is the newest point, b lies across the zero, and c was dropped last
    fa, fb = float(function(a)), float(function(b))
    share = fa / (fa - fb) if fa != fb else 0.5
    for _ in range(_MOST_STEPS):
        if not (fa <= 0 <= fb or fb <= 0 <= fa):
            break
        best, miss = (a, fa) if abs(fa) < abs(fb) else (b, fb)
        if not miss or (least := (5e-16 * abs(best) + 1e-300) / abs(b - a)) > 0.5:
            return best
        share = min(max(share, least), 1 - least) if isfinite(share) else 0.5
        fx = float(function(x := a + share * (b - a)))
        (c, fc), (b, fb) = ((a, fa), (b, fb)) if (fx > 0) == (fa > 0) else ((b, fb), (a, fa))
        a, fa, share = x, fx, 0.5
        along, up = (a - b) / (c - b), (fa - fb) / (fc - fb)
        if up * up < along < up * (2 - up):  # the inverse parabola through the three is monotonic
            share = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
    raise PrecisionError("A threshold could not be found, since the probabilities near it are erratic or undefined.")

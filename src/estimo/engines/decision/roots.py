"""The zero of a function of one number. Importing SciPy's optimisers takes longer than most detectors do."""

from collections.abc import Callable

_MOST_STEPS = 4000


def root_between(function: Callable[[float], float], first: float, second: float) -> float:
    """Where the function changes sign, to 15 digits, by Chandrupatla's method. It may jump there."""
    a, b = float(first), float(second)  # a is the newest point, b lies across the zero, and c was dropped last
    fa, fb = function(a), function(b)
    share = fa / (fa - fb) if fa else 0.0
    for _ in range(_MOST_STEPS):
        best, miss = (a, fa) if abs(fa) < abs(fb) else (b, fb)
        if not miss or (least := (5e-16 * abs(best) + 1e-300) / abs(b - a)) > 0.5:
            break
        fx = function(x := a + min(max(share, least), 1 - least) * (b - a))
        (c, fc), (b, fb) = ((a, fa), (b, fb)) if (fx > 0) == (fa > 0) else ((b, fb), (a, fa))
        a, fa, share = x, fx, 0.5
        along, up = (a - b) / (c - b), (fa - fb) / (fc - fb)
        if up**2 < along and (1 - up) ** 2 < 1 - along:  # the inverse parabola through the three is monotonic
            share = fa / (fb - fa) * fc / (fb - fc) + (c - a) / (b - a) * fa / (fc - fa) * fb / (fc - fb)
    return best

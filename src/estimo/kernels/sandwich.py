"""The sums behind robust and Newey-West errors."""

from estimo.inputs import Array
from estimo.kernels.compiling import kernel


@kernel
def score_energies(scores: Array, factors: Array, weights: Array, lags: int, out: Array) -> None:
    """For each row of `scores * factors`, over its last `len(weights)` values, which have `lags + 1` before them.

    `out` gets the sums of their squares times the weights to the powers 0, 1 and 2, and the sum of the squared totals
    of the windows of `lags + 1` values that end at them.
    """
    skipped = scores.shape[1] - len(weights)
    now, then = factors[skipped:], factors[skipped - lags - 1 :]
    for j in range(len(scores)):
        new, old = scores[j, skipped:], scores[j, skipped - lags - 1 :]
        window = plain = once = twice = windows = 0.0
        for i in range(lags + 1):
            window += old[i] * then[i]
        for i in range(len(weights)):
            score = new[i] * now[i]
            window += score - old[i] * then[i]
            windows += window * window
            square = score * score
            plain += square
            once += square * weights[i]
            twice += square * weights[i] * weights[i]
        out[0, j], out[1, j], out[2, j], out[3, j] = plain, once, twice, windows

"""The values of B-splines."""

from estimo.inputs import Array
from estimo.kernels.compiling import lean_kernel


@lean_kernel
def b_splines(x: Array, knots: Array, values: Array, out: Array) -> None:
    """Write into `out`, which is zeros with a row for each B-spline, the `len(values)` that reach each x.

    This is de Boor's recurrence. Beyond the knots, the outermost pieces carry on.
    """
    degree = span = len(values) - 1
    for i in range(len(x)):
        at = x[i]
        if not knots[span] <= at < knots[span + 1]:
            span, choices = degree, len(out) - degree
            while choices > 1:
                half = choices >> 1
                span, choices = span + half * (knots[span + half] <= at), choices - half
        values[0] = 1.0
        for order in range(1, degree + 1):
            carried = 0.0
            for k in range(order):
                low, high = knots[span + 1 + k - order], knots[span + 1 + k]
                share = values[k] * (1 / (high - low))
                values[k], carried = carried + (high - at) * share, (at - low) * share
            values[order] = carried
        for k in range(degree + 1):
            out[span - degree + k, i] = values[k]

"""The loops around the FFTs that fit a tone at every frequency."""

from math import exp, floor, pi

from estimo.inputs import Array
from estimo.kernels.compiling import lean_kernel

_REACH = 11
BEND = 0.75 * pi / _REACH
"""Of the bell exp(-BEND d^2), in cells. With twice as many cells as frequencies, it errs by 1e-10."""
_RIDGE = 1e-9
"""The share of a tone's energy that keeps errors from passing for a fit, where other terms can stand in for it."""


@lean_kernel
def spread(signals: Array, places: Array, grid: Array) -> None:
    """Add each element of each row to the cells around its place, on a grid whose ends meet."""
    shrink, size = exp(-2 * BEND), grid.shape[1]
    for k in range(len(places)):
        first = floor(places[k]) - _REACH + 1
        gap = places[k] - first
        weight, ratio = exp(-BEND * gap * gap), exp(BEND * (2 * gap - 1))
        for cell in range(first, first + 2 * _REACH):
            for row in range(len(signals)):
                grid[row, cell - size if cell >= size else cell] += weight * signals[row, k]
            weight, ratio = weight * ratio, ratio * shrink


@lean_kernel
def fit(sums: Array, overlaps: Array, squares: Array, sizes: Array, variant: int, table: Array, pulls: Array) -> None:
    """Where a tone Re(a v) leaves less of a data set's loss than the best so far, note that.

    By data set and frequency, `sums` are those of v times the residuals, `overlaps` times each orthonormal column of
    the other terms, and `squares` times v. The last two may have one row for all. `sizes` has the loss and the sum of
    |v|^2. The `table` has minus the loss left, the variant, and 1 where the tone is clear of degeneracy. A pull has
    the angle of 1/a.
    """
    for row in range(len(sums)):
        own, loss, whole = row % len(squares), sizes[row, 0], sizes[row, 1]
        for m in range(sums.shape[1]):
            energy, square, along = whole * (1 + _RIDGE), squares[own, m], sums[row, m]
            for j in range(overlaps.shape[1]):
                part = overlaps[own, j, m]
                energy, square = energy - (part * part.conjugate()).real, square - part * part
            pull, area = energy * along - square * along.conjugate(), energy**2 - (square * square.conjugate()).real
            height = 2 * (pull * along.conjugate()).real / area - loss
            if height > table[0, row, m] and area > 4 * _RIDGE * whole * energy:
                table[0, row, m], table[1, row, m], table[2, row, m] = height, variant, area > 0.5 * whole * whole
                pulls[row, m] = pull

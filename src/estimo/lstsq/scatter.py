"""How noise on the rows moves the coefficients, held as factors so that offsets and collinearity cost few digits."""

from typing import NamedTuple

import numpy as np

from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.kernels.gram import SHIFT
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.subsets import triangle


class Scatter(NamedTuple):
    """Each factor has a row for the constant, and one for each working term less `origin`."""

    origin: Array
    inverse: Array
    """Times its adjoint, the inverse of the matrix of the normal equations."""
    root: Array
    """Times its adjoint, the covariance under noise of variance 1."""

    def errors(self, terms: Array) -> Array:
        """The standard errors of the fitted function at some rows, under that noise."""
        spread = self.root[1:].T @ np.subtract(terms.T, self.origin[:, None], order="C")  # long rows are quicker
        spread += self.root[0, :, None]
        return norms(spread.T)


def norms(rows: Array) -> Array:
    """The length of each row, even where its square is out of range."""
    squares = np.einsum("ij,ij->i", rows, rows.conj()).real  # which does not warn of overflow
    if not len(squares) or (squares[squares.argmin()] > 1e-280 and squares[squares.argmax()] < 1e280):
        return np.sqrt(squares)
    sizes = np.abs(rows)
    unit = np.maximum(sizes.max(axis=1, initial=0, keepdims=True), np.finfo(float).tiny)
    return unit[:, 0] * np.linalg.norm(sizes / unit, axis=1)


def origin_of(system: Gram, design: Design) -> Array:
    """The shifts of the working terms and the targets in a real system."""
    shifts = system.frame[SHIFT:] * design.intercept
    if system.halves == 1:
        return shifts[0, 1:]
    shifts = shifts[:, [*range(2, 2 * design.stop, 2), *range(2 * design.stop, system.size)]]
    return shifts[0] + 1j * shifts[1]


def scatter_of(system: Gram, design: Design, ridge: float = 0.0) -> Scatter:
    stop, first, penalised = design.stop, int(not design.intercept), system.copy()
    if ridge:
        penalised.penalise(range(system.halves, system.halves * stop), ridge)
    factor = triangle(penalised, stop, design.intercept, stop)[first:stop, first:stop]
    root = inverse = np.concatenate([np.zeros((first, len(factor))), np.linalg.inv(factor)])
    if ridge:
        root = inverse @ (triangle(system, stop, design.intercept, system.rows)[:stop, :stop] @ inverse).conj().T
    return Scatter(origin_of(system, design)[: stop - 1], inverse, root)


def scatter_in(summary: Array, design: Design, rows: int) -> Scatter:
    """That of a real fit made in one call, which keeps no Gram matrix."""
    stop = design.stop
    correlation, root = summary[ESTIMATES + 3 : -1, 1:stop], np.zeros((stop, design.unknowns))
    if np.linalg.eigvalsh(correlation)[0] < 1e-12:
        raise PrecisionError("The columns are too nearly dependent to have this from a batch. Fit this problem alone.")
    # An upper triangle, as from a Gram matrix, since a test of the variance squares the columns that it gives.
    root[1:, 1 - stop :] = np.linalg.cholesky(correlation[::-1, ::-1])[::-1, ::-1] * summary[UNIT_ERROR, 1:stop, None]
    if design.intercept:
        root[0] = -summary[NOISE_VARIANCE, 1:stop] @ root[1:]
        root[0, 0] = rows**-0.5
    return Scatter(summary[-1, 1:stop], root, root)

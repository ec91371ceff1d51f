"""Matrix steps that keep their digits in any units. Small, well-conditioned problems need NumPy alone."""

from functools import reduce
from operator import iadd

import numpy as np

from estimo.errors import PrecisionError
from estimo.inputs import Array
from estimo.lazy import cached, linalg

EPSILON = 2.0**-52
_SMALL, _BLOCK_ROWS = 48, 8192
_MOST_INFLATION = 1e5
"""Of a variance by collinearity, for Cholesky's method to be used. Its relative error is this times EPSILON."""
_WORST_CONDITION = 1e11


def adjoint(matrix: Array) -> Array:
    return matrix.T.conj() if matrix.dtype.kind == "c" else matrix.T


def times(factor: Array, columns: Array) -> Array:
    """A product whose first factor is a matrix, or a diagonal held as a vector."""
    return factor[:, None] * columns if factor.ndim == 1 else factor @ columns


def after(rows: Array, factor: Array) -> Array:
    """A product whose second factor is a matrix, or a diagonal held as a vector."""
    return rows * factor if factor.ndim == 1 else rows.dot(factor)


def dense(factor: Array) -> Array:
    return np.diag(factor) if factor.ndim == 1 else factor


def squares(columns: Array) -> Array:
    """The squared length of each column."""
    return np.einsum("ij,ij->j", columns.conj() if columns.dtype.kind == "c" else columns, columns).real


def lengths(rows: Array) -> Array:
    """The length of each row, even where its square is out of range."""
    if rows.ndim == 1:
        return np.abs(rows)
    result = np.sqrt(squares(rows.T))
    if np.count_nonzero(extreme := ~((result > 1e-140) & (result < 1e140))):
        unit = or_one(np.abs(rows[extreme]).max(axis=1, initial=0))
        result[extreme] = unit * np.sqrt(squares(rows[extreme].T / unit))
    return result


def or_one(scale: Array) -> Array:
    return np.where(scale > 0, scale, 1.0)


def difference(a: Array, b: Array, size: Array | None = None, roundings: float = 64) -> Array:
    """a - b, and exactly 0 where that is mere rounding. `size` is that of the terms summed in b."""
    result = a - b
    return np.where(np.abs(result) <= roundings * EPSILON * np.abs(b if size is None else size), 0, result)


def solve_triangle(triangle: Array, columns: Array, lower: bool) -> Array:
    if len(triangle) > _SMALL:
        return linalg.solve_triangular(triangle, columns, lower=lower, check_finite=False)
    # NumPy exchanges no rows of an upper triangle, so this is plain substitution.
    return np.linalg.solve(triangle[::-1, ::-1], columns[::-1])[::-1] if lower else np.linalg.solve(triangle, columns)


def _invert_upper(upper: Array) -> Array:
    if len(upper) <= _SMALL:
        return np.linalg.inv(upper)
    return linalg.get_lapack_funcs("trtri", [upper])(upper)[0]


def cholesky(matrix: Array, follows_product: bool = False) -> Array | None:
    """The lower factor, or None if the matrix is not positive definite.

    Just after a product, NumPy's threads still spin on the cores that SciPy's would need.
    """
    if len(matrix) > _SMALL and not follows_product:
        upper, failure = linalg.get_lapack_funcs("potrf", [matrix])(matrix.T)  # transposed, it lies as LAPACK likes
        return None if failure else upper.T
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


class Basis:
    """An orthonormal basis [matrix; diag(penalty)] @ inverse, for the columns of that stack, which are independent.

    It comes from the Gram matrix where that loses nothing, and else from a QR factorisation. If there are
    `scales`, the matrix is the one given with each row multiplied by its scale.
    """

    log_det: float
    """Of the triangular factor."""

    def __init__(self, matrix: Array, penalty: Array, scales: Array | None = None) -> None:
        self._given, self._penalty, self._scales = matrix, penalty, scales
        self._is_implicit = self._from_gram()
        if not self._is_implicit:
            self._from_reflections()

    def _scaled(self, columns: Array, rows: slice = slice(None)) -> Array:
        return columns[rows] if self._scales is None else times(self._scales[rows], columns[rows])

    @cached
    def _matrix(self) -> Array:
        return self._scaled(self._given)

    def _from_gram(self) -> bool:
        run = max(len(self._given), 1) if self._scales is None else _BLOCK_ROWS
        blocks = (self._scaled(self._given, slice(at, at + run)) for at in range(0, len(self._given) or 1, run))
        gram = reduce(iadd, (adjoint(block) @ block for block in blocks))
        gram.flat[:: len(gram) + 1] += self._penalty**2
        diagonal = gram.diagonal().real
        if not ((diagonal > 1e-280) & (diagonal < 1e280)).all() or (lower := cholesky(gram, True)) is None:
            return False
        self._upper, self.log_det = adjoint(lower), np.log(lower.diagonal().real).sum()
        # Precise data make an estimate large beside its spread, which leaves less room for error.
        precision = (diagonal**0.5 / self._penalty).max(initial=1) if self._penalty.all() else np.inf
        most = max(10, 100 * _MOST_INFLATION / max(100, precision))
        # The penalty alone bounds the inflation, which often spares the inverse.
        return precision**2 < most or (diagonal * squares(self.inverse.T)).max(initial=1) < most

    @cached
    def inverse(self) -> Array:
        return _invert_upper(self._upper)

    def solve(self, columns: Array, is_adjoint: bool = False) -> Array:
        """The product of `inverse`, or of its adjoint, with some columns."""
        if "inverse" in vars(self) or len(columns) <= _SMALL:
            return (adjoint(self.inverse) if is_adjoint else self.inverse) @ columns
        return solve_triangle(adjoint(self._upper) if is_adjoint else self._upper, columns, lower=is_adjoint)

    def _from_reflections(self) -> None:
        """With heavy rows first and columns pivoted, each row keeps its own digits however the weights differ."""
        stack = np.vstack([self._matrix, np.diag(self._penalty)])
        weight = np.abs(stack).max(axis=1)
        if not np.isfinite(weight).all():
            raise PrecisionError("The ratio of signal to noise overflows. For an exact observation, give it no noise.")
        order = np.argsort(-weight)
        sorted_basis, upper, columns = linalg.qr(stack[order], mode="economic", pivoting=True, check_finite=False)
        basis, pivots = np.empty(stack.shape, stack.dtype), np.abs(upper.diagonal())
        basis[order] = sorted_basis
        # The rounding that reaches a pivot is that of the rows on which its basis vector rests.
        rounding = np.minimum(lengths(stack.T)[columns], lengths(basis.T * weight))
        if not (pivots * _WORST_CONDITION > rounding).all():
            raise PrecisionError(
                "The observations are so nearly dependent, beside their noise, that rounding decides the answer. "
                "Narrow the prior of what they cannot tell apart, or centre the columns of H."
            )
        self.top, self.log_det = basis[: len(self._matrix)], np.log(pivots).sum()
        self.inverse = _invert_upper(upper)[np.argsort(columns)]

    @cached
    def top(self) -> Array:
        """The rows of the basis that go with the matrix."""
        return self._scaled(self._given @ self.inverse)

    def coordinates(self, columns: Array) -> Array:
        if self._is_implicit:
            return self.solve(adjoint(adjoint(columns) @ self._matrix), True)
        return adjoint(adjoint(columns) @ self.top)

    def combine(self, coordinates: Array) -> Array:
        return self._scaled(self._given @ self.solve(coordinates)) if self._is_implicit else self.top @ coordinates

    def remainder(self, columns: Array) -> Array:
        """What is left of [columns; 0] once its projection on the basis is taken away."""
        coordinates = self.coordinates(columns)
        left = difference(columns, self.combine(coordinates))
        return np.vstack([left, -times(self._penalty, self.solve(coordinates))])

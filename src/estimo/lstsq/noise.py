"""What is known of the noise on each row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimo.errors import DataError, row_error
from estimo.inputs import Array, as_double, as_numbers
from estimo.kernels.gram import LARGEST
from estimo.lazy import linalg
from estimo.lstsq.columns import Columns
from estimo.lstsq.summing import DROP_ADVICE, Missing, require_paired

# A row whose noise the earlier ones leave less of than this is, to the rounding of the matrix, free of noise.
_LEAST_INNOVATION = 3e-7


@dataclass
class Noise:
    """Row i has the standard deviation `sd / roots[i]`."""

    roots: Array | None = None
    """The square roots of the weights, or None if all are 1. Zero leaves a row out, and NaN is missing."""
    sd: float | None = None
    """None if it is to be estimated."""
    correlation: Array | None = None
    lower: Array | None = None
    """The Cholesky factor that `factorise` puts in its place."""

    def factorise(self, used: Array) -> None:
        if self.correlation is None:
            return
        part = self.correlation if used.all() else self.correlation[np.ix_(used, used)]
        # LAPACK works in place on the transpose, whose upper factor is the transpose of the lower one.
        upper, fault = linalg.get_lapack_funcs("potrf", [part])(part.T, overwrite_a=True)
        if fault or not (lower := upper.T).diagonal().real.min() > _LEAST_INNOVATION:
            raise DataError(
                "noise_cov is not positive definite: it gives some combination of the rows no variance, or a negative "
                "one. Check its entries, or add the variance of the measurement's own noise to its diagonal."
            )
        self.lower, self.correlation = lower, None

    def decorrelated(self, rows: Array) -> Array:
        """All the weighted rows in use, with independent noise. The first column, the constant, stays real."""
        if self.lower is None:
            return rows
        rows = linalg.get_lapack_funcs("trtrs", [self.lower, rows])(self.lower.T, rows, trans=1)[0]
        return rows * np.exp(-1j * np.angle(rows[:, :1])) if self.lower.dtype.kind == "c" else rows

    def log_det(self, used: Array) -> float:
        """That of the map that gives every row in use independent noise of the level `sd`."""
        weighting = 0.0 if self.roots is None else np.log(self.roots[used]).sum()
        return float(weighting - (0.0 if self.lower is None else np.log(self.lower.diagonal().real).sum()))


def per_row(given: Any, name: str, rows: int) -> Array:
    """One positive number for each of some new rows."""
    values = as_double(as_numbers(given, name))
    if values.shape not in ((), (rows,)) or values.dtype.kind == "c" or not ((values > 0) & (values < np.inf)).all():
        raise DataError(f"{name} must be a positive number, or one for each row.")
    return np.broadcast_to(values, rows)


def _column(given: Any, name: str, inputs: Columns, missing: Missing) -> Array:
    column = Columns(per_row(given, name, inputs.rows) if _is_number(given) else given, name)
    require_paired(inputs, column)
    if column.count != 1 or column.is_complex:
        raise DataError(f"{name} must hold one real number for each row. For a matrix, use noise_cov.")
    values = column.block(0, column.rows)
    if not (values.max(initial=0) <= LARGEST and values.min(initial=0) >= 0):
        column.check(values, 0, DROP_ADVICE, np.isnan(values) if missing == "drop" else False)
        if len(wrong := np.flatnonzero(values < 0)):
            raise row_error("Row", wrong[0], f" of {name} is {values[wrong[0], 0]:g}, and cannot be negative.")
    return values[:, 0]


def _is_number(given: Any) -> bool:
    return np.isscalar(given) or getattr(given, "shape", None) == ()


def from_weights(weights: Any, inputs: Columns, missing: Missing) -> Noise:
    return Noise(np.sqrt(_column(weights, "weights", inputs, missing)))


def from_deviations(sd: Any, inputs: Columns, missing: Missing, name: str = "noise_sd") -> Noise:
    if _is_number(sd):
        return Noise(sd=float(per_row(sd, name, 1)[0]))
    return from_levels(_column(sd, name, inputs, missing), name)


def from_levels(values: Array, name: str) -> Noise:
    if len(wrong := (values < 1 / LARGEST).nonzero()[0]):
        raise row_error(f"{name} gives row", wrong[0], " no noise. Give it a small positive level.")
    return Noise(1 / values, 1.0)

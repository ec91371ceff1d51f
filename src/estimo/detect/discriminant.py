"""The log-likelihood ratio of two Gaussians, written out."""

from typing import NamedTuple

import numpy as np

from estimo.engines.decision.quadratic import GaussianJudge
from estimo.inputs import Array, read_only


class Discriminant(NamedTuple):
    """log p(x | 1) - log p(x | 0) = x* quadratic x + Re(linear* x) + constant, where * is the adjoint.

    With equal covariances, `quadratic` is 0 and `linear` is the matched filter. A diagonal matrix is given as a vector.
    """

    quadratic: Array
    linear: Array
    constant: float


def discriminant_of(judge: GaussianJudge) -> Discriminant | None:
    quadratic, linear, constant = judge.coefficients()
    if judge.rivals.is_complex.any():
        return _complex_form(quadratic, linear, constant) if judge.rivals.is_complex.all() else None
    return Discriminant(read_only(quadratic), read_only(linear), constant)


def _complex_form(quadratic: Array, linear: Array, constant: float) -> Discriminant | None:
    """From the form in real and imaginary parts. None if it needs the conjugate of x as well."""
    if quadratic.ndim == 1:
        found, other = quadratic[::2], quadratic[1::2]
    else:
        found, other = (
            quadratic[::2, ::2] + 1j * quadratic[1::2, ::2],
            quadratic[1::2, 1::2] - 1j * quadratic[::2, 1::2],
        )
    if np.abs(found - other).max() > 1e-9 * np.abs(found).max():
        return None
    return Discriminant(read_only(found), read_only(linear[::2] + 1j * linear[1::2]), constant)

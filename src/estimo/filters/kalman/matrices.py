"""Reading a state-space model's matrices into the forms that the kernels take.

Those are real. A complex variable is its real part and then its imaginary part, each with half of its variance.
A covariance is held as its root: a row for each independent source, with its loadings and then its weight.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from estimo.engines.gaussian.algebra import EPSILON
from estimo.errors import ModelError
from estimo.inputs import Array, as_double, as_numbers, is_finite
from estimo.kernels.kalman_roots import factorise
from estimo.kernels.kalman_sources import LEAST, MOST

COVARIANCES = ("Q", "R", "cov")
_ROUNDING = 1e-13
_OPENING = 4096
"""The samples within which a diffuse start is all but sure to end."""


def read(given: Mapping[str, Any]) -> dict[str, Array]:
    """Those that were given, as arrays."""
    arrays = {}
    for name, value in given.items():
        if value is not None:
            array = arrays[name] = as_numbers(value.toarray() if hasattr(value, "toarray") else value, name)
            if array.ndim > (2 if name in ("mean", "cov") else 3) or not array.size:
                raise ModelError(f"{name} has shape {array.shape}, but must be a number, a vector or a matrix.")
    return arrays


def count_states(arrays: Mapping[str, Array]) -> int:
    for name in ("F", "H", "mean", "cov", "Q"):
        if (array := arrays.get(name)) is not None and array.ndim > (name in "HQ"):
            return array.size if name == "mean" else array.shape[-1]
    return 1


def shaped(array: Array, name: str, rows: int | None, columns: int | None, reason: str) -> Array:
    """As a matrix, or a stack of them in time. A side of None may have any length."""
    size = rows or columns or 1
    if array.ndim == 0:
        return np.diag(np.full(size, array))
    if array.ndim == 1 and name in (*COVARIANCES, "F"):
        matrix = np.diag(array) if len(array) == size else array
    elif array.ndim == 1:
        matrix = array[:, None] if (rows == len(array)) or (rows is None and columns == 1) else array[None]
    else:
        matrix = array
    if matrix.ndim < 2 or matrix.shape[-2:] != (rows or matrix.shape[-2], columns or matrix.shape[-1]):
        sides = f"{rows or 'any number'} by {columns or 'any number'}"
        hint = f" To vary in time, it takes the shape (samples, {rows or 'sensors'}, {columns or 'inputs'})."
        raise ModelError(
            f"{name} has shape {array.shape}, but must be {sides}, since {reason}.{hint * (name != 'cov')}"
        )
    return matrix


def require_finite(array: Array, name: str) -> None:
    if not is_finite(array):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        hint = " For a missing measurement, put NaN in z." * (name in "HR")
        raise ModelError(f"{name}{index} is {array[tuple(index)]}, but must be a finite number.{hint}")


def as_pairs(matrix: Array) -> Array:
    """The real matrix that does to pairs of parts what this one does to complex numbers."""
    *stack, rows, columns = matrix.shape
    pairs = np.empty((*stack, rows, 2, columns), complex)
    pairs[..., 0, :], pairs[..., 1, :] = matrix.conj(), 1j * matrix.conj()
    return pairs.view(float).reshape(*stack, 2 * rows, 2 * columns)


def from_pairs(matrix: Array) -> Array:
    return matrix[..., ::2, ::2] + 1j * matrix[..., 1::2, ::2]


def root_as_pairs(root: Array) -> Array:
    weights = root[..., -1:].repeat(2, axis=-2)
    return np.concatenate([as_pairs(root[..., :-1]), weights * np.where(weights < 0, 0.5**0.5, 0.5)], axis=-1)


def square(root: Array, is_complex: bool) -> Array:
    """The covariance that a root stands for. A variable with a diffuse part has inf, and no covariances."""
    loadings, weights = root[..., :-1], root[..., -1:]
    cov = (loadings * np.maximum(weights, 0)).mT @ loadings
    cov = 0.5 * cov + 0.5 * cov.mT
    for i in np.flatnonzero(((weights < 0) & (loadings != 0)).any(axis=-2)):
        cov[i], cov[:, i], cov[i, i] = 0, 0, np.inf
    return complex_cov(cov) if is_complex else cov


def complex_cov(cov: Array) -> Array:
    result = (cov[..., ::2, ::2] + cov[..., 1::2, 1::2]).astype(complex)
    result.imag = cov[..., 1::2, ::2] - cov[..., ::2, 1::2]
    return result


def convert(matrix: Array, name: str, is_complex: bool) -> Array:
    """A checked matrix, or the root of a covariance."""
    if name not in COVARIANCES:
        require_finite(matrix := as_double(matrix), name)
        return as_pairs(matrix) if is_complex else matrix
    if is_complex:
        require_finite(matrix, name)
    real = as_pairs(matrix) / 2 if is_complex else matrix
    size, rounding = real.shape[-1], 2.0**-23 if matrix.dtype.char in "efF" else EPSILON
    root = np.empty((*real.shape[:-1], size + 1))
    if (time := factorise(np.array(real, float, order="C").ravel(), size, rounding, root.ravel())) >= 0:
        _refuse(matrix[time] if matrix.ndim == 3 else matrix, f"{name}[{time}]" if matrix.ndim == 3 else name)
    return root


def _refuse(cov: Array, name: str) -> NoReturn:
    require_finite(cov, name)
    variances = cov.diagonal().real.astype(float)
    if (wrong := (variances != 0) & ~((variances >= 2 * LEAST) & (variances <= MOST))).any():
        rule = "must not be negative" if variances[wrong][0] < 0 else f"must be 0 or from {LEAST:g} to {MOST:g}"
        raise ModelError(
            f"{name} gives the variance {variances[wrong][0]:.6g} to component {wrong.argmax()}. It {rule}."
        )
    if (wrong := np.abs(cov.diagonal().imag) > 5e-7 * variances).any():
        raise ModelError(f"{name} gives the variance {cov.diagonal()[wrong][0]:.6g}, but a variance must be real.")
    if (wrong := np.abs(cov - cov.conj().T) > 1e-6 * np.outer(np.sqrt(variances), np.sqrt(variances))).any():
        i, j = np.argwhere(wrong)[0]
        kind = "Hermitian" if cov.dtype.kind == "c" else "symmetric"
        raise ModelError(f"{name} must be {kind}, but [{i}, {j}] is {cov[i, j]:.6g} and [{j}, {i}] is {cov[j, i]:.6g}.")
    raise ModelError(
        f"{name} is not positive semidefinite: some combination of its components would have a negative variance. "
        "If it is meant to be singular, compute it without rounding its entries."
    )


def clear_roundings(F: Array, H: Array) -> None:
    """Zero entries such as cos(pi/2) and sin(pi), which a diffuse start would take for a faint sight of a state.

    Each is judged only beside entries that have the same units.
    """
    F, H = (part[:_OPENING] if part.ndim == 3 else part for part in (F, H))
    with np.errstate(all="ignore"):
        size = np.abs(F)
        loops, own = np.sqrt(size) * np.sqrt(size.mT), size.diagonal(axis1=-2, axis2=-1)[..., None]
        is_own = np.eye(F.shape[-1], dtype=bool) & (own < _ROUNDING * loops.max(axis=-1, keepdims=True))
        F[is_own | ((size == size.mT) & (size < _ROUNDING * np.minimum(own, own.mT)))] = 0
    if H.ndim == 3:
        size = np.abs(H)
        is_faint = size < _ROUNDING * np.maximum(np.r_[size[:1], size[:-1]], np.r_[size[1:], size[-1:]])
        H[is_faint & np.any(size * ~is_faint, axis=-1, keepdims=True)] = 0  # a whole row may be in other units


def read_start(arrays: Mapping[str, Array], n: int, is_complex: bool) -> tuple[Array, Array]:
    """The mean and the root of the first state."""
    mean, cov = as_double(arrays.get("mean", np.zeros(()))), arrays.get("cov", np.array(np.inf))
    if mean.ndim and not mean.size == n == max(mean.shape):
        raise ModelError(f"mean has shape {mean.shape}, but the state has length {n}. Give one number for each.")
    require_finite(mean := mean.ravel() + np.zeros(n, complex if is_complex else float), "mean")
    cov = shaped(cov, "cov", n, n, f"the state has length {n}")
    if not (is_diffuse := cov.diagonal() == np.inf).any():
        return mean.view(float), convert(cov, "cov", is_complex)
    root = convert(np.where(np.outer(~is_diffuse, ~is_diffuse) | np.isnan(cov), cov, 0), "cov", is_complex)
    for i in np.flatnonzero(is_diffuse.repeat(1 + is_complex)):
        root[i, i], root[i, -1] = 1, -(0.5**0.5) if is_complex else -1
    return mean.view(float), root

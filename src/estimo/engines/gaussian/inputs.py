"""Reading the means and covariances that users pass in."""

from typing import Any, NamedTuple

import numpy as np

from estimo.engines.gaussian.algebra import EPSILON, adjoint, dense, lengths
from estimo.engines.gaussian.covariance import SLACK, factor
from estimo.engines.gaussian.models import Joint, Linear
from estimo.errors import ModelError, PrecisionError
from estimo.inputs import Array, as_double, as_numbers, is_finite

_LARGEST_IDENTITY = 4096


class Shapes(NamedTuple):
    """Of the target and of one observation: () for a scalar, and else (length,)."""

    s: tuple[int, ...]
    x: tuple[int, ...]


def numbers(value: Any, name: str, most_axes: int, is_square: bool = False) -> Array:
    if value is None:
        raise ModelError(f"{name} is needed, and None was given.")
    array = as_double(as_numbers(value.toarray() if hasattr(value, "toarray") else value, name))
    if array.ndim == 2 and 1 in array.shape and (most_axes == 1 or (is_square and array.size > 1)):
        array = array.ravel()  # a vector, written as a row or a column
    if array.ndim > most_axes or not array.size:
        kinds = "a number or a vector" if most_axes == 1 else "a number, a vector or a matrix"
        raise ModelError(f"{name} must be {kinds}, but has shape {array.shape}.")
    if not is_finite(array):
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        hint = " For a vague prior, give a large variance." * (name == "cov_s")
        raise ModelError(f"{name}{index or ''} is {array[tuple(index)]}, but must be a finite number.{hint}")
    return array


def read_mean(array: Array, name: str, size: int, dtype: Any) -> Array:
    if array.shape not in ((), (size,)):
        raise ModelError(f"{name} has {len(array)} entries, but must have {size}, or be one number.")
    return array + np.zeros(size, dtype)


def read_covariance(array: Array, name: str, size: int, reason: str) -> Array:
    """A checked copy: a matrix, or the diagonal if it has nothing else."""
    if array.shape == (1, 1):
        array = array[0, 0]
    if array.shape not in ((), (size,), (size, size)):
        raise ModelError(
            f"{name} has shape {array.shape}, but {reason}. "
            f"Give a {size} by {size} matrix, its diagonal or one variance."
        )
    diagonal = array.diagonal() if array.ndim == 2 else array
    wrong = diagonal < 0 if array.dtype.kind == "f" else np.abs(diagonal.imag) > SLACK * diagonal.real
    if wrong.any():
        place = f" for component {wrong.argmax()}" * bool(array.ndim)
        raise ModelError(
            f"{name} gives the variance {diagonal[wrong][0]:.6g}{place}. It must be real, and not negative."
        )
    if array.ndim < 2 or (not np.count_nonzero(array[0, 1:]) and np.count_nonzero(array) == np.count_nonzero(diagonal)):
        return diagonal.real + (0.0 if diagonal.ndim else np.zeros(size))
    _require_symmetry(array, np.sqrt(diagonal.real), name)
    return array


def _require_symmetry(matrix: Array, sd: Array, name: str) -> None:
    for start in range(0, len(matrix), 64):  # in strips, whose transposes stay in the cache
        strip = slice(start, start + 64)
        upper, mirrored = matrix[strip, start:], adjoint(matrix[start:, strip])
        if (upper != mirrored).any() and (
            wrong := np.abs(upper - mirrored) > 1e-6 * sd[strip, None] * sd[start:]
        ).any():
            i, j = np.argwhere(wrong)[0] + start
            kind = "Hermitian" if matrix.dtype.kind == "c" else "symmetric"
            raise ModelError(
                f"{name} must be {kind}, but [{i}, {j}] is {matrix[i, j]:.6g} and [{j}, {i}] is {matrix[j, i]:.6g}."
            )


def _shape(*arrays: Array) -> tuple[int, ...]:
    """That of a vector with this mean or covariance."""
    return next((array.shape[:1] for array in arrays if array.ndim), ())


def read_joint(mean_s: Any, mean_x: Any, ss: Any, xx: Any, sx: Any, raw: bool = False) -> tuple[Joint, Shapes]:
    """From covariances, or if `raw` from second moments about zero."""
    name_s, name_x, name_sx = (("raw_" if raw else "cov_") + part for part in ("s", "x", "sx"))
    mean_s, mean_x = numbers(mean_s, "mean_s", 1), numbers(mean_x, "mean_x", 1)
    ss, xx, sx = numbers(ss, name_s, 2, True), numbers(xx, name_x, 2, True), numbers(sx, name_sx, 2)
    s, x = _shape(ss, mean_s), _shape(xx, mean_x)
    if sx.ndim == 2 and sx.shape[1] == 1 < len(sx) and x == sx.shape[:1] and s in ((), (1,)):
        sx = sx.T  # for one target, textbooks write a column
    if sx.ndim == 2:
        s, x = (known or (size,) * (size > 1) for known, size in zip((s, x), sx.shape, strict=True))
    elif sx.ndim == 1 and not s:
        x = x or sx.shape
    p, n = (*s, 1)[0], (*x, 1)[0]
    if p == n > 1 and sx.shape in ((), (p,)):
        sx = np.eye(p) * sx
    if sx.shape != (p, n) and not (sx.ndim < 2 and sx.size == p * n and 1 in (p, n)):
        hint = " Transpose it." * (sx.shape == (n, p))
        raise ModelError(
            f"{name_sx} has shape {sx.shape}, but must be {p} by {n}: a row for each component of s, and a column "
            f"for each of x.{hint}"
        )
    dtype = np.result_type(mean_s, mean_x, ss, xx, sx)
    means = read_mean(mean_s, "mean_s", p, dtype), read_mean(mean_x, "mean_x", n, dtype)
    ss = read_covariance(ss, name_s, p, f"s has {p} components").copy()
    xx = read_covariance(xx, name_x, n, f"x has {n} components").copy()
    sx = sx.reshape(p, n).astype(dtype)
    if not raw:
        return Joint(means, ss, xx, sx), Shapes(s, x)
    (ss, scale_s), (xx, scale_x) = _centred(ss, means[0], "s"), _centred(xx, means[1], "x")
    return Joint(means, ss, xx, sx - np.outer(means[0], means[1].conj()), (scale_s, scale_x)), Shapes(s, x)


def _centred(raw: Array, mean: Array, name: str) -> tuple[Array, Array]:
    raw = dense(raw)
    cov, power = raw - np.outer(mean, mean.conj()), raw.diagonal().real
    if (cov.diagonal().real < -SLACK * power).any():
        raise ModelError(f"raw_{name} is less than the square of mean_{name}. It holds E[{name}²], not the variance.")
    # Beside others that vary, a component whose variance rounds to 0 is taken for a constant.
    is_faint = cov.diagonal().real < 1e-10 * power
    if is_faint.all() or (is_faint & (cov.diagonal().real > 4 * EPSILON * power)).any():
        raise PrecisionError(
            f"The variance of {name} is lost in the rounding of raw_{name}, since its mean is so large. "
            "Give covariances, as in es.Moments(...), or use from_samples."
        )
    return cov, np.sqrt(power)


def read_linear(matrix: Any, cov_s: Any, cov_noise: Any, mean_s: Any) -> tuple[Linear, Shapes]:
    matrix, mean_s = numbers(matrix, "H", 2), numbers(mean_s, "mean_s", 1)
    cov_s, cov_noise = numbers(cov_s, "cov_s", 2, True), numbers(cov_noise, "cov_noise", 2, True)
    s = _shape(cov_s, mean_s)
    if matrix.ndim == 2:
        shapes = Shapes(matrix.shape[1:], matrix.shape[:1])
    elif matrix.ndim == 1:
        shapes = Shapes(s, matrix.shape) if s in ((), (1,)) else Shapes(matrix.shape, ())
    elif s > (_LARGEST_IDENTITY,):
        raise ModelError(
            f"One number for H stands for a matrix, of at most {_LARGEST_IDENTITY:,} rows. For independent "
            "components, make a scalar model and give it a batch."
        )
    else:
        shapes, matrix = Shapes(s, s), matrix * np.eye((*s, 1)[0])
    p, n = (*shapes.s, 1)[0], (*shapes.x, 1)[0]
    dtype = np.result_type(matrix, mean_s, cov_s, cov_noise)
    matrix, mean_s = matrix.reshape(n, p).astype(dtype, copy=False), read_mean(mean_s, "mean_s", p, dtype)
    prior = factor(read_covariance(cov_s, "cov_s", p, f"H is {n} by {p}"), "cov_s")
    cov_noise = read_covariance(cov_noise, "cov_noise", n, f"H is {n} by {p}")
    noise = factor(cov_noise, "cov_noise", signal=lambda: lengths(matrix * prior.sd))
    zeros = np.zeros(n, dtype)
    return Linear(mean_s, prior, zeros, noise.split(matrix), noise, matrix @ mean_s if mean_s.any() else zeros), shapes

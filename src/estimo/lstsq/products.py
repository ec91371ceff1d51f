"""Products of a few long rows. BLAS would copy them first, and start threads that compete with the caller's."""

from typing import TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.kernels.products import combine, cross

Stack: TypeAlias = Array | list[Array]
"""Some rows, or several arrays of them that count as one above the other."""
LONG = 2048
"""From this length on, a kernel is worth its call and its compilation."""
_MOST_ENTRIES = 2**17


def _blocks(rows: Stack) -> list[Array]:
    return rows if isinstance(rows, list) else [rows]


def _joined(blocks: list[Array]) -> Array:
    return np.concatenate(blocks) if blocks[1:] else blocks[0]


def _suits_kernel(entries: int, *arrays: Array) -> bool:
    return 0 < entries <= _MOST_ENTRIES and all(each.dtype == np.float64 for each in arrays)


def _unbroken(blocks: list[Array]) -> list[Array]:
    return [block if block.strides[1] == 8 else np.ascontiguousarray(block) for block in blocks]


def _addresses(blocks: list[Array]) -> Array:
    layouts = [(block.ctypes.data, block.strides[0], len(block)) for block in blocks]
    return np.array([start + i * stride for start, stride, count in layouts for i in range(count)], np.intp)


def combined(small: Array, long: Stack, out: Array | None = None, origin: Array | None = None) -> Array:
    """small @ (long - origin[:, None]). Each row of `out` is unbroken."""
    length = (blocks := _blocks(long))[0].shape[1]
    if length < LONG or not _suits_kernel(small.size, small, *blocks, *([] if origin is None else [origin])):
        return np.matmul(small, _joined(blocks) if origin is None else _joined(blocks) - origin[:, None], out=out)
    out, blocks = np.empty((len(small), length)) if out is None else out, _unbroken(blocks)
    origin = np.zeros(small.shape[1]) if origin is None else origin.copy()
    combine(small.copy(), origin, _addresses(blocks), _addresses([out]), length)
    return out


def crossed(first: Stack, second: Stack, weights: Array | None = None) -> Array:
    """(first * weights) @ second.T."""
    left, right = _blocks(first), _blocks(second)
    length, shape = left[0].shape[1], (sum(map(len, left)), sum(map(len, right)))
    if length < LONG or not _suits_kernel(shape[0] * shape[1], *left, *right):
        rows = _joined(left)
        return (rows if weights is None else rows * weights) @ (rows if first is second else _joined(right)).T
    left, out = _unbroken(left), np.zeros(shape)
    right = left if first is second else _unbroken(right)
    weights = np.ones(length) if weights is None else np.ascontiguousarray(weights)
    cross(_addresses(left), _addresses(right), weights, first is second, out)
    return out

"""Products with long rows, in pieces too small for BLAS to start threads, which would compete with the caller's."""

import numpy as np

from estimo.inputs import Array


def _width(size: int) -> int:
    """That of a piece, or 0 where the other axes are large enough to keep those threads busy."""
    return min(2**17 // max(size, 1), 2**13) & -16


def _pieces(rows: Array, width: int) -> Array:
    count = rows.shape[1] // width
    return rows[:, : count * width].reshape(len(rows), count, width).swapaxes(0, 1)


def combined(small: Array, long: Array, out: Array | None = None) -> Array:
    """small @ long."""
    if not 0 < (width := _width(small.size)) < long.shape[1]:
        return np.matmul(small, long, out=out)
    out = np.empty((len(small), long.shape[1]), np.result_type(small, long)) if out is None else out
    np.matmul(small, _pieces(long, width), out=_pieces(out, width))
    done = long.shape[1] // width * width
    out[:, done:] = small @ long[:, done:]
    return out


def crossed(first: Array, second: Array) -> Array:
    """first @ second.T."""
    if not 0 < (width := _width(len(first) * len(second))) < first.shape[1]:
        return first @ second.T
    done = first.shape[1] // width * width
    whole = _pieces(first, width) @ _pieces(second, width).swapaxes(1, 2)
    return whole.sum(axis=0) + first[:, done:] @ second[:, done:].T

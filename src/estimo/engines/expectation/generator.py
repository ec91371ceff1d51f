"""A source of random numbers for simulations."""

import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from math import prod
from typing import Any

import numpy as np

from estimo.inputs import Array

_BULK = 2**16
_BULKS_BEFORE_KERNELS = 64
"""NumPy draws so many large arrays in about the time that it takes to load Numba."""
_bulks = count()


class Generator(np.random.Generator):
    """NumPy is slow with parameters that are arrays, so this scales standard draws.

    The draws of one element of a short record lie together in memory, which speeds up sums over the record.
    """

    is_by_element = True

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(partial(_moved, partial(super().laplace, 0.0, 1.0)), loc, scale, size, in_order=True)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(partial(self._standard, "normal", self.standard_normal), loc, scale, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(partial(_moved, self.standard_exponential), 0.0, scale, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(
            partial(self._standard, "uniform", self.random),
            low,
            _once(high) - _once(low),
            size or np.broadcast(low, high).shape,
        )

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        if (order := _once(shape)).size > 1:
            return super().gamma(shape, scale, size)
        size = size or np.broadcast(shape, scale).shape
        return self._scaled(partial(_moved, partial(self.standard_gamma, order.item())), 0.0, scale, size)

    def _standard(self, law: str, plain: Callable[[Any], Array], shape: Any, loc: float, scale: float) -> Array:
        """A kernel gives the very same draws, so it is used only once it pays."""
        bits = self.bit_generator
        is_large = isinstance(bits, np.random.SFC64) and prod(np.ravel(shape).tolist()) >= _BULK
        pays = is_large and ("numba" in sys.modules or next(_bulks) >= _BULKS_BEFORE_KERNELS)
        if not (kernel := pays and _kernel(law)):
            return _moved(plain, shape, loc, scale)
        state, values = bits.state, np.empty(shape)
        kernel(state["state"]["state"], values.ravel(), loc, scale)
        bits.state = state
        return values

    def _scaled(
        self, draw: Callable[[Any, float, float], Array], loc: Any, scale: Any, size: Any, in_order: bool = False
    ) -> Array:
        shape = np.broadcast(loc, scale).shape if size is None else size
        loc, scale = _once(loc), _once(scale)
        if (scale < 0).any():
            raise ValueError("its spread is negative")
        is_short = self.is_by_element and not in_order and np.shape(shape) == (2,) and shape[0] > shape[1]
        is_single = loc.size == scale.size == 1 and loc.dtype.kind != "c"
        place = (float(loc.item()), float(scale.item())) if is_single else (0.0, 1.0)
        values = draw(shape[::-1], *place).T if is_short else draw(shape, *place)
        return values if is_single else _move(values, loc, scale)


class InOrder(Generator):
    """The same draws as NumPy's own."""

    is_by_element = False


@cache
def _kernel(law: str) -> Any:
    """None unless it loads and draws as NumPy does. It rests on private tables of Numba's, which may move or change."""
    try:
        from estimo.kernels import draws
    except ImportError:
        return None
    kernel, bits, values = getattr(draws, law), np.random.SFC64(0), np.empty(2**14)
    kernel(bits.state["state"]["state"], values, 0.0, 1.0)
    return kernel if np.array_equal(values, getattr(np.random.Generator(bits), law)(size=len(values))) else None


def _moved(standard: Callable[[Any], Any], shape: Any, loc: float, scale: float) -> Array:
    return _move(np.asarray(standard(shape)), loc, scale)


def _move(values: Array, loc: Any, scale: Any) -> Array:
    values *= scale
    values += loc
    return values


def _once(values: Any) -> Array:
    """An array without the repeats that broadcasting gave it."""
    array = np.asarray(values)
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])

"""A source of random numbers for simulations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimo.inputs import Array


class Generator(np.random.Generator):
    """NumPy is slow with parameters that are arrays, so this scales standard draws.

    The draws of one element of a short record lie together in memory, which speeds up sums over the record.
    """

    is_by_element = True

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(lambda size: super(Generator, self).laplace(size=size), loc, scale, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(self.standard_normal, loc, scale, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(self.standard_exponential, 0.0, scale, size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return self._scaled(self.random, low, _once(high) - _once(low), size or np.broadcast(low, high).shape)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        if (order := _once(shape)).size > 1:
            return super().gamma(shape, scale, size)
        size = size or np.broadcast(shape, scale).shape
        return self._scaled(lambda size: self.standard_gamma(order.item(), size), 0.0, scale, size)

    def _scaled(self, standard: Callable[[Any], Array], loc: Any, scale: Any, size: Any) -> Array:
        shape = np.broadcast(loc, scale).shape if size is None else size
        loc, scale = _once(loc), _once(scale)
        if (scale < 0).any():
            raise ValueError("its spread is negative")
        is_short = self.is_by_element and np.shape(shape) == (2,) and shape[0] > shape[1]
        values = np.asarray(standard(shape[::-1]).T if is_short else standard(shape))
        values *= scale
        values += loc
        return values


class InOrder(Generator):
    """The same draws as NumPy's own."""

    is_by_element = False


def _once(values: Any) -> Array:
    """An array without the repeats that broadcasting gave it."""
    array = np.asarray(values)
    return np.asarray(array[tuple(slice(None) if stride else slice(1) for stride in array.strides)])

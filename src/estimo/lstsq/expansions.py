"""The plain kinds of `Expansion`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Expansion

MOST_TERMS = 1000


class Terms:
    """An expansion whose working terms are those that users see. `function` gives them as rows."""

    lows = 0

    def __init__(
        self, names: Sequence[str], function: Callable[[Array], Array], rounding: Any, is_complex: bool = False
    ) -> None:
        self.names, self._function, self.is_complex = tuple(names), function, is_complex
        self.units, self.rounding = np.ones(len(names)), np.zeros(len(names)) + rounding

    def terms(self, block: Array) -> tuple[Array, Array]:
        with np.errstate(all="ignore"):
            return self._function(block).T, block[:, :0]

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        return iter(())


class Joined:
    """Expansions side by side, each of the columns at some positions."""

    def __init__(self, parts: Sequence[tuple[Sequence[int], Expansion]]) -> None:
        self._parts, expansions = parts, [part for _, part in parts]
        self.names = tuple(name for part in expansions for name in part.names)
        self.units = np.concatenate([part.units for part in expansions])
        self.rounding = np.concatenate([part.rounding for part in expansions])
        self.lows, self.is_complex = expansions[0].lows, any(part.is_complex for part in expansions)

    def terms(self, block: Array) -> tuple[Array, Array]:
        found = [part.terms(block[:, positions]) for positions, part in self._parts]
        return np.concatenate([high.T for high, _ in found]).T, found[0][1]

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        before = 0
        for _, part in self._parts:
            yield from ((term and term + before, other + before, factor) for term, other, factor in part.conversion())
            before += len(part.names)


def as_given(columns: Columns) -> Expansion:
    return Terms(columns.names, np.transpose, columns.rounding)

"""The arguments of a fit, a block of rows at a time: from Dask, or from files."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from estimo.errors import DataError, EstimoError
from estimo.lstsq.noise import Noise, from_deviations, from_weights
from estimo.lstsq.rows import Rows
from estimo.lstsq.summing import Missing, describe
from estimo.parts.base import Parts, R
from estimo.parts.cluster import uses_dask
from estimo.parts.merging import total

Block: TypeAlias = dict[str, Any]
"""The same rows of each argument, by its name. X is always there."""
_ROW = re.compile(r"(?<=[Rr]ow )\d+(?= \(counting from 0\))")


@dataclass(frozen=True)
class InParts:
    """An argument whose rows are the entry `key` of each of some parts."""

    parts: Parts[Block]
    key: str


def is_in_parts(client: Any, X: Any, *others: Any) -> bool:
    return type(X) is InParts or uses_dask(client, X, *others)


def renumbered(error: EstimoError, number: Callable[[int], int], context: str = "") -> EstimoError:
    """The same refusal, with the rows that it names counted otherwise."""
    return type(error)(f"{_ROW.sub(lambda found: str(number(int(found[0]))), str(error))} {context}".strip())


class Blocks:
    """Parts in which a refusal names its row as the user would count it. `change` gets each block's place too."""

    def __init__(self, parts: Parts[Block], change: Callable[[int, Block], Block] | None = None) -> None:
        self._parts, self._change = parts, change
        self.starts: list[int] = []
        """After a pass: each block's first row, and last the number of rows."""

    @classmethod
    def of(cls, arguments: Mapping[str, Any], client: Any) -> "Blocks":
        if isinstance(X := arguments["X"], InParts):
            keys = {name: value.key for name, value in arguments.items() if isinstance(value, InParts)}
            whole = {name: value for name, value in arguments.items() if name not in keys}
            return cls(X.parts.then(lambda part: whole | {name: part[key] for name, key in keys.items()}))
        from estimo.parts.partitions import from_arguments

        return cls(from_arguments(arguments, client).then(lambda partition: partition.values))

    def changed(self, change: Callable[[int, Block], Block]) -> "Blocks":
        return Blocks(self._parts, change)

    def each(self, work: Callable[[Block], R]) -> Iterator[R]:
        attempt = partial(_attempt, self._change, lambda _, block: work(block))
        return self._checked(self._parts.each(lambda index, block: attempt((index, None), block)))

    def each_with(self, work: Callable[[Any, Block], R], notes: Sequence[Any]) -> Iterator[R]:
        """Each block gets its own note."""
        return self._checked(self._parts.each_with(partial(_attempt, self._change, work), list(enumerate(notes))))

    def total(self, work: Callable[[Block], R]) -> R:
        return total(self.each(work))

    def _checked(self, results: Iterator[tuple[int, Any]]) -> Iterator[Any]:
        starts = [0]
        for rows, result in results:
            if isinstance(result, EstimoError):
                raise renumbered(result, starts[-1].__add__) from None
            starts.append(starts[-1] + rows)
            yield result
        if self.starts not in ([], starts):
            raise DataError("The data changed between two passes over them. Fit a copy that stays as it is.")
        self.starts = starts


def _attempt(change: Any, work: Callable[[Any, Block], Any], note: tuple[int, Any], block: Block) -> tuple[int, Any]:
    try:
        block = change(note[0], block) if change else block
        return len(block["X"]), work(note[1], block)
    except EstimoError as error:
        return 0, error


def rows_in(block: Block, intercept: bool, missing: Missing, noise: Noise | None = None) -> Rows:
    """A block as a problem whose categories are not yet coded. Its own weights or noise_sd replace `noise`."""
    inputs, targets, design = describe(block["X"], block["y"], intercept, text_allowed=True)
    if block.get("noise_sd") is not None:
        noise = from_deviations(block["noise_sd"], inputs, missing)
    elif block.get("weights") is not None:
        noise = from_weights(block["weights"], inputs, missing)
    rows = Rows(inputs, targets, design, missing, noise)
    rows.add_instruments(block.get("instruments"))
    return rows

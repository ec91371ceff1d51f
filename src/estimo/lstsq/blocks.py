"""The arguments of a fit, a block of rows at a time: from Dask, or from files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from estimo.errors import DataError, EstimoError, row_error
from estimo.lstsq.noise import Noise, from_deviations, from_weights
from estimo.lstsq.rows import Rows
from estimo.lstsq.summing import Missing, describe
from estimo.parts.base import InParts, Parts, R
from estimo.parts.cluster import uses_dask
from estimo.parts.merging import total

Block: TypeAlias = dict[str, Any]
"""The same rows of each argument, by its name. X is always there."""


def is_in_parts(client: Any, X: Any, *others: Any) -> bool:
    return type(X) is InParts or uses_dask(client, X, *others)


def renumbered(error: EstimoError, number: Callable[[int], int], context: str = "") -> EstimoError:
    """The same refusal, with any row that it names counted otherwise."""
    if isinstance(error, DataError) and error.row is not None:
        before, after = error.around_row
        return row_error(before, number(error.row), f"{after} {context}".rstrip())
    return type(error)(f"{error} {context}".strip())


class Blocks:
    """Parts in which a refusal names its row as the user would count it."""

    def __init__(
        self, parts: Parts[Block], change: Any = None, notes: Sequence[Any] = (), extra: Block | None = None
    ) -> None:
        self._parts, self._change, self._notes, self._extra = parts, change, notes, extra or {}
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

    def changed(self, change: Callable[[Any, Block], Block], notes: Sequence[Any]) -> "Blocks":
        """The blocks after `change(note, block)`."""
        return Blocks(self._parts, change, notes)

    def beside(self, arguments: Block) -> "Blocks":
        """The same blocks, with arguments that are the same for all rows."""
        return Blocks(self._parts, self._change, self._notes, arguments) if arguments else self

    @property
    def count(self) -> int | None:
        """The number of rows, once a pass has shown it."""
        return self.starts[-1] if self.starts else None

    def each(self, work: Callable[[Block], R]) -> Iterator[R]:
        if self._change:
            return self.each_with(lambda _, block: work(block), self._notes)
        attempt = partial(_attempt, None, self._extra, lambda _, block: work(block), (None, None))
        return self._checked(self._parts.each(lambda _, block: attempt(block)))

    def each_with(self, work: Callable[[Any, Block], R], notes: Sequence[Any]) -> Iterator[R]:
        """Each block gets its own note."""
        pairs = list(zip(self._notes or notes, notes, strict=True))
        return self._checked(self._parts.each_with(partial(_attempt, self._change, self._extra, work), pairs))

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


def _attempt(change: Any, extra: Block, work: Callable[[Any, Block], Any], notes: Any, block: Block) -> tuple[int, Any]:
    try:
        block = (change(notes[0], block) if change else block) | extra
        return len(block["X"]), work(notes[1], block)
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

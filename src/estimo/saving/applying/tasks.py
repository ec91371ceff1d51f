"""What a saved result asks of a table, and gives for it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from shlex import quote
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from estimo.errors import DataError, EstimoError, listing, suggest
from estimo.inputs import Array
from estimo.io.sources import Source
from estimo.io.tables import Table
from estimo.results import show

Outputs: TypeAlias = dict[str, Array]


class Settings(NamedTuple):
    """None stands for an option that was not given."""

    level: float | None = None
    seed: int | None = None
    steps: int | None = None
    initial: str | None = None

    @property
    def coverage(self) -> float:
        return self.level or 0.95


@dataclass(frozen=True)
class Needs:
    """The columns that a task reads. One that ends in [k] stands for all the values of a record."""

    names: Sequence[str]
    are_named: bool = False
    """Whether other names would be a sign of other data. If not, a table of just so many columns serves."""
    optional: Sequence[str] = ()
    """Further columns, which are read if the table has them all."""


class Block(NamedTuple):
    """The outputs for some rows. `known` marks the rows that they are for, if not all."""

    outputs: Outputs
    incomplete: int = 0
    known: Array | None = None
    gaps: int = 0
    """How often the time column skips samples."""


class Task:
    """`prepare` may run anywhere and in any order. `finish` gets what it gave, block after block."""

    needs: Needs
    uses: Sequence[str] = ()
    """The settings that have a meaning for it."""
    counted: str | None = None
    """The output that is a decision."""
    width = 5
    """About how many numbers it works out for a row."""
    state: Any = None
    step: float | None = None
    """The time between the samples that it was made for, if that is known."""
    is_signal = False

    def prepare(self, table: Table, columns: Sequence[str]) -> Any:
        raise NotImplementedError

    def finish(self, prepared: Any) -> Block:
        raise NotImplementedError

    def restart(self) -> None:
        """Begin another record."""


def named_outputs(word: str, labels: Sequence[str], values: Array) -> Outputs:
    """A column for each label, called by the word alone if there is one."""
    columns = values.reshape(len(values), len(labels)).T
    return {f"{label}_{word}" if labels[1:] else word: column for label, column in zip(labels, columns, strict=True)}


def blame(compute: Callable[[Any], Any], rows: Any, place: Callable[[int], str], error: EstimoError) -> EstimoError:
    """The refusal of the first row at fault, found by halving, with its place in the file."""
    low, high = 0, len(rows)
    while low < high:
        middle = max((low + high) // 2, low + 1)
        try:
            compute(rows[low:middle])
            low = middle
        except EstimoError as own:
            if middle == low + 1:
                return DataError(f"{place(low)}: {_without_place(own)}")
            high = middle
    return error


def _without_place(error: EstimoError) -> str:
    """The refusal of a block of one row, less that row's place in the block."""
    if isinstance(error, DataError) and error.row is not None:
        return "".join(error.around_row).removeprefix("Row of X, ")
    return str(error).replace(" at index 0", "")


def _found(source: Source, name: str) -> list[str]:
    """The column of a name, or the numbered columns of a record: x[0], x_0 or x0, and so on."""
    if name.endswith("[k]"):
        pattern = re.compile(rf"{re.escape(name[:-3])}[\[_ ]?(\d+)\]?", re.IGNORECASE)
        numbered = sorted((int(found[1]), own) for own in source.names if (found := pattern.fullmatch(own)))
        return [own for _, own in numbered]
    for spelling in (name, re.sub(r"\[(\d+)\]$", r"\1", name), re.sub(r"\[?(\d+)\]?$", r"_\1", name)):
        try:
            return [source.resolve(spelling)]
        except DataError:
            continue
    return [own for own, unit in source.units.items() if name == f"{own} ({unit})"]


def _renamed(needs: Needs, pairs: Sequence[str], source: Source) -> Mapping[str, str]:
    known, renamed = [*needs.names, *needs.optional], {}
    for pair in pairs:
        alike = [name for name in known if pair[: len(name) + 1].casefold() == f"{name}=".casefold()]
        if (name := max(alike, key=pair.startswith, default=None)) is None:
            advice = suggest(pair.partition("=")[0], map(show, known))
            raise DataError(
                f"--map takes NAME=COLUMN, with a name that the saved result reads, not {show(pair)}. {advice}"
            )
        renamed[name] = source.resolve(pair[len(name) + 1 :])
    return renamed


def _by_position(needs: Needs, source: Source, taken: Sequence[str]) -> list[str]:
    """The columns that can only be meant for these names, if there are such."""
    names, stems = needs.names, {re.sub(r"\[?\d+\]?$", "[k]", name) for name in needs.names}
    if needs.are_named and not all(re.fullmatch(r"(column_)?\d+", name) for name in source.names):
        return []
    if len(stems) == 1 < len(names) == len(numbered := _found(source, *stems)):  # as from 1, not from 0
        return numbered
    if any(_found(source, name) for name in names):
        return []
    rest = [name for name in source.names if name not in taken and source.kinds[name] in ("number", "complex")]
    untimed = [name for name in rest if name != source.time]
    if any(name.endswith("[k]") for name in names):
        return untimed if len(names) == 1 < len(untimed) else []
    return next((columns for columns in (rest, untimed) if len(columns) == len(names)), [])


def match_columns(
    needs: Needs, source: Source, given: Sequence[str], pairs: Sequence[str], kept: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The columns to read in the order of `needs`, and a note if they were not found by name."""
    wanted, is_record = listing(map(show, needs.names)), any(name.endswith("[k]") for name in needs.names)
    renamed = _renamed(needs, pairs, source)
    found = {
        name: [renamed[name]] if name in renamed else _found(source, name) for name in (*needs.names, *needs.optional)
    }
    further = [found[name][0] for name in needs.optional] if all(map(found.get, needs.optional)) else []
    if given:
        if renamed.keys() & set(needs.names):
            raise DataError("--input names all the columns, so --map has nothing to say. Leave out one of them.")
        if not is_record and len(given) not in (len(needs.names), len(needs.names) + len(needs.optional)):
            raise DataError(
                f"--input names {len(given)} columns, but the saved result reads {len(needs.names)}: {wanted}."
            )
        return [*map(source.resolve, given), *further[: len(further) * (len(given) == len(needs.names))]], []
    if all(map(found.get, needs.names)):
        return [column for name in needs.names for column in found[name]] + further, []
    if not renamed and (rest := _by_position(needs, source, [*kept, *further])):
        return rest + further, [f"Took {listing(map(show, rest))} for {wanted}, in that order. --input chooses others."]
    absent = next(name for name in needs.names if not found[name])
    if absent.endswith("[k]"):
        raise DataError(
            f"Each row must hold a whole record, in the columns {absent[:-3]}0, {absent[:-3]}1, ... Name others in "
            "order with --input."
        )
    raise DataError(
        f"The saved result reads {wanted}, and the table has no column {show(absent)}. "
        f"{suggest(absent, map(show, source.names))} Pass --map {quote(f'{show(absent)}=COLUMN')}, or name all with "
        "--input."
    )


class Shadow:
    """Marks each gap and the `length` samples after it, on which it still bears."""

    def __init__(self, length: int) -> None:
        self._length, self._latest = length, -length - 1

    def over(self, gaps: Array) -> Array:
        times = np.arange(len(gaps))
        if not gaps.any() and self._latest < -self._length:
            return gaps
        latest = np.maximum.accumulate(np.where(gaps, times, self._latest))
        self._latest = int(latest.max(initial=self._latest)) - len(gaps)
        return np.asarray(times - latest <= self._length)

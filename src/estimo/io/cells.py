"""What a piece of any file yields: its cells, and the count of what was passed over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from estimo.errors import listing
from estimo.inputs import Array
from estimo.io import times
from estimo.io.options import option
from estimo.results import show


@dataclass(frozen=True)
class Passed:
    """What was not taken as data, and how evenly the rest is timed. Those of consecutive pieces add up."""

    blank: int = 0
    comments: int = 0
    headers: int = 0
    lost: int = 0
    footer: tuple[str, ...] = ()
    spacing: times.Spacing | None = None

    def __add__(self, later: "Passed") -> "Passed":
        spacing = self.spacing.then(later.spacing) if self.spacing and later.spacing else self.spacing or later.spacing
        names = ("blank", "comments", "headers", "lost", "footer")
        return Passed(**{name: getattr(self, name) + getattr(later, name) for name in names}, spacing=spacing)

    def notes(self) -> list[str]:
        counts = {"blank row": self.blank, "comment line": self.comments, "repeated header": self.headers}
        passed = [counted(count, noun) for noun, count in counts.items() if count]
        notes = [f"Passed over {listing(passed)}."] if passed else []
        if self.footer:
            lines = listing((repr(line[:60]) for line in self.footer), 3)
            advice = f"{option('footer', 0)} keeps all."
            notes.append(f"Passed over {counted(len(self.footer), 'line')} under the table: {lines}. {advice}")
        if self.lost:
            notes.append(f"Took {counted(self.lost, 'empty row')} as lost samples, so the rows around are not joined.")
        if (spacing := self.spacing) and not spacing.is_even:
            steps = f"from {spacing.shortest:.6g} to {spacing.longest:.6g}"
            notes.append(f"The samples are not evenly spaced: the steps of {show(spacing.name)} range {steps}.")
        return notes


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Cells(NamedTuple):
    """Some columns of one piece, as values or still as text, with the number of each row's line."""

    columns: dict[str, pl.Series]
    line: Callable[[int], int]
    passed: Passed = Passed()
    lost: Sequence[int] = ()

    def without(self, blank: Array) -> "Cells":
        """The same with some of the lost rows passed over as blank."""
        kept = np.delete(np.arange(len(next(iter(self.columns.values())))), blank)
        passed = replace(self.passed, blank=self.passed.blank + len(blank), lost=self.passed.lost - len(blank))
        lost = np.flatnonzero(np.isin(kept, self.lost)).tolist()
        columns = {name: cells.gather(kept) for name, cells in self.columns.items()}
        return Cells(columns, lambda row: self.line(int(kept[row])), passed, lost)

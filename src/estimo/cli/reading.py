"""The options that say how to read a data file, and the notes on what was read."""

from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Option

if TYPE_CHECKING:
    from estimo.io.sources import Source
    from estimo.io.tables import Passed


def _option(metavar: str, meaning: str) -> Any:
    return Option(metavar=metavar, help=meaning, rich_help_panel="Reading")


class Reading(NamedTuple):
    """What a file does not make plain. `es.read` takes the same as keywords."""

    separator: Annotated[str | None, _option("MARK", "Between cells: a character, tab or space.")] = None
    decimal: Annotated[str | None, _option("MARK", "The decimal mark: . or ,")] = None
    thousands: Annotated[str | None, _option("MARK", "The mark between groups of three digits.")] = None
    header: Annotated[bool | None, _option("", "Whether the table starts with the names of its columns.")] = None
    skip: Annotated[int | None, _option("N", "The lines above the table.")] = None
    footer: Annotated[int | None, _option("N", "The lines under the table.")] = None
    sheet: Annotated[str | None, _option("NAME", "The sheet of a workbook.")] = None
    variable: Annotated[str | None, _option("NAMES", "The arrays to take from a MAT or .npz file: u,y.")] = None
    encoding: Annotated[str | None, _option("NAME", "Such as cp1252 or utf-16. Default: UTF-8.")] = None
    time_format: Annotated[str | None, _option("FORMAT", "Of timestamps, such as '%d/%m/%Y %H:%M'.")] = None


def notes(source: "Source", passed: "Passed") -> list[str]:
    """What was passed over or assumed, a sentence each. The JSON holds them under "reading"."""
    return [*source.notes, *passed.notes()]

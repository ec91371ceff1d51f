"""The options that say how to read a data file, and the notes on what was read."""

from typing import TYPE_CHECKING

from estimo.io.options import Options

if TYPE_CHECKING:
    from estimo.io.sources import Source
    from estimo.io.tables import Passed

Reading = Options


def notes(source: "Source", passed: "Passed") -> list[str]:
    """What was passed over or assumed, a sentence each. The JSON holds them under "reading"."""
    return [*source.notes, *passed.notes()]

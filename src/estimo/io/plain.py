"""The quick way through long text whose wanted cells are all bare numbers. It gives the same doubles as Polars."""

import sys
from collections.abc import Sequence
from threading import Event, Lock

import numpy as np
import polars as pl

from estimo.io.columns import Column

_LEAST_BYTES = 2**20
_LOADER, _LOADED = Lock(), Event()


def bare_numbers(
    data: bytes, separator: str, columns: list[Column], names: Sequence[str]
) -> dict[str, pl.Series] | None:
    """The named columns, or None if any line needs more thought."""
    rows = {name: row for row, name in enumerate(dict.fromkeys(names))}
    forms = {(column.kind, column.decimal) for column in columns if column.name in rows}
    # Loading Numba takes as long as the kernel saves on 300 MB, so it is not loaded for this alone.
    if len(data) < _LEAST_BYTES or "numba" not in sys.modules or len(forms) != 1:
        return None
    kind, point = forms.pop()
    if kind != "number" or point == separator or not separator.isascii():
        return None
    # While one thread waits for the kernel to load, the others get on with Polars.
    if not (_LOADED.is_set() or _LOADER.acquire(blocking=False)):
        return None
    try:
        from estimo.kernels import decimals

        places = np.array([rows.get(c.name, decimals.SKIPPED) if c.name else decimals.EMPTY for c in columns])
        text = np.frombuffer(data, np.uint8)
        out = np.empty((len(rows), decimals.count_lines(text)))
        is_parsed = decimals.parse(text, ord(separator), ord(point), places, decimals.powers_of_ten(), out)
    finally:  # or one Ctrl-C would shut out the kernel for good
        _LOADED.set()
    return {name: pl.Series(name, out[row]) for name, row in rows.items()} if is_parsed else None

"""Writing a table a block at a time. The file appears once it is complete."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from estimo.errors import DataError
from estimo.io.columns import COMPLEX, as_series
from estimo.io.times import seconds
from estimo.io.writing import AnyPath, replacing
from estimo.lazy import LazyModule

Block = Mapping[str, Any]
_soundfile = LazyModule("soundfile")
_MOST_RIFF_BYTES = 2**32 - 2**12
_FORMULA = r"^(\s*'*[=+@-])"


def check_format(path: AnyPath, rate: float | None = None) -> str:
    """The suffix, if it is that of a format that can be written."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet", ".wav"):
        raise DataError(f"--out must end in .csv, .tsv, .parquet or .wav, which {path} does not.")
    if suffix == ".wav" and not rate:
        raise DataError("A WAV output needs the sample rate of a WAV input. Write to a .csv or .parquet file.")
    return suffix


@contextmanager
def write_blocks(
    path: AnyPath, rate: float | None = None, length: int | None = None
) -> Iterator[Callable[[Block], None]]:
    """A function that appends rows, given as an array or series for each column. `length` is their total, if known."""
    suffix = check_format(path, rate)
    with replacing(path) as draft:
        if suffix == ".wav":
            writer = _wav(draft, round(rate or 0), length or 0)
        else:
            writer = _parquet(draft) if suffix == ".parquet" else _text(draft, "," if suffix == ".csv" else "\t")
        try:
            with writer as write:
                yield lambda block: write({name: as_series(values) for name, values in block.items()})
        except pl.exceptions.PolarsError as error:  # as which it passes on some failures of the disk
            raise DataError(f"Cannot write {path}: {str(error).splitlines()[0]}") from None


def _as_cells(values: pl.Series) -> pl.Series:
    """Complex numbers go in brackets, and other text that a spreadsheet would run goes after an apostrophe."""
    if values.dtype == COMPLEX:
        written = pl.format("({}+{}j)", "real", "imag").str.replace("+-", "-", literal=True)
        return values.struct.unnest().select(written).to_series()
    if values.dtype != pl.String:
        return seconds(values) if values.dtype == pl.Duration else values
    is_number = pl.first().str.contains(r"^-[\d.]+$")
    safe = pl.when(is_number).then(pl.first()).otherwise(pl.first().str.replace(_FORMULA, "'$1"))
    return values.to_frame("cell").select(safe).to_series()


@contextmanager
def _text(draft: Path, separator: str) -> Iterator[Callable[[Block], None]]:
    def write(block: Block) -> None:
        if not file.tell():
            names = pl.DataFrame([_as_cells(pl.Series(list(block))).to_list()], orient="row")
            is_plain = all(name.isidentifier() for name in block)
            names.write_csv(file, include_header=False, separator=separator, quote_style=None if is_plain else "always")
        cells = pl.DataFrame({str(index): _as_cells(values) for index, values in enumerate(block.values())})
        # Quotes also keep text in one cell where a spreadsheet splits at semicolons.
        has_text = any(values.dtype == pl.String for values in block.values())
        cells.write_csv(
            file,
            include_header=False,
            null_value='""' if cells.width == 1 else "",
            separator=separator,
            quote_style="non_numeric" if has_text else None,
        )

    with open(draft, "wb", buffering=0) as file:
        yield write


@contextmanager
def _parquet(draft: Path) -> Iterator[Callable[[Block], None]]:
    """Polars cannot append to a Parquet file, so the blocks wait beside it and are then streamed into one."""
    parts: list[Path] = []

    def write(block: Block) -> None:
        parts.append(Path(folder, str(len(parts))))
        pl.DataFrame(dict(block)).write_parquet(parts[-1], compression="uncompressed", statistics=False)

    with TemporaryDirectory(".part", ".estimo-", draft.parent) as folder:
        yield write
        (pl.scan_parquet(parts, glob=False) if parts else pl.LazyFrame()).sink_parquet(draft, row_group_size=2**17)


@contextmanager
def _wav(draft: Path, rate: int, length: int) -> Iterator[Callable[[Block], None]]:
    """The samples are 32-bit floats, so that nothing clips."""
    sounds: list[Any] = []

    def write(block: Block) -> None:
        if wrong := [name for name, values in block.items() if not values.dtype.is_numeric()]:
            raise DataError(
                f"A WAV file holds real numbers, which {wrong[0]} is not. Write to a .csv or .parquet file."
            )
        if not sounds:
            form = "WAV" if 4 * len(block) * length < _MOST_RIFF_BYTES else "RF64"
            sounds.append(stack.enter_context(_soundfile.SoundFile(draft, "w", rate, len(block), "FLOAT", format=form)))
        if (
            sounds[0].format == "WAV"
            and 4 * len(block) * (sounds[0].frames + len(next(iter(block.values())))) > _MOST_RIFF_BYTES
        ):
            raise DataError("The output is too long for a WAV file. Write to a .parquet file.")
        sounds[0].write(np.column_stack([values.cast(pl.Float64).to_numpy() for values in block.values()]))

    with ExitStack() as stack:
        yield write

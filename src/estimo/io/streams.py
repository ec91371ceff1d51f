"""Reading and writing signals a block at a time, in WAV and CSV files of any length."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.io.writing import failing_as, replacing
from estimo.lazy import LazyModule

_soundfile, _polars = LazyModule("soundfile"), LazyModule("polars")
_FRAMES, _BYTES = 2**16, 2**21
_MOST_RIFF_BYTES = 2**32 - 2**12


class Stream(NamedTuple):
    """Some columns of a file. Each block comes with the share of the file that has been read."""

    blocks: Iterator[tuple[Array, float]]
    rate: int | None = None
    length: int | None = None


def is_wav(path: str) -> bool:
    return Path(path).suffix.lower() == ".wav"


def read_stream(path: str, columns: Sequence[str]) -> Stream:
    """The named columns of a CSV file, or the numbered channels of a WAV file with full scale as 1."""
    if not is_wav(path):
        return Stream(_csv_blocks(path, columns))
    with failing_as("read", path), open(path, "rb") as file:
        info = _soundfile.info(file)
    if wrong := [name for name in columns if name not in map(str, range(info.channels))]:
        raise DataError(f"{path} has no channel {wrong[0]}. It has {info.channels}, numbered from 0.")
    return Stream(_wav_blocks(path, list(map(int, columns))), info.samplerate, info.frames)


def _wav_blocks(path: str, channels: list[int]) -> Iterator[tuple[Array, float]]:
    with failing_as("read", path), _soundfile.SoundFile(path) as file:
        while len(block := file.read(_FRAMES, always_2d=True)[:, channels]):
            if not np.isfinite(block).all():
                row, column = np.argwhere(~np.isfinite(block))[0]
                sample = file.tell() - len(block) + row
                raise DataError(f"In {path}, sample {sample} of channel {channels[column]} is not finite. Repair it.")
            yield block, file.tell() / file.frames


def _csv_blocks(path: str, columns: Sequence[str]) -> Iterator[tuple[Array, float]]:
    from estimo.io.tables import TextTable

    with failing_as("read", path), open(path, "rb") as file:
        header, size = file.readline(), os.fstat(file.fileno()).st_size
        lines = rows = read = last_line = 0
        while (part := file.read(_BYTES) + file.readline()) or not read:
            quotes, rest = part.count(b'"'), list[bytes]()
            while quotes % 2 and len(rest) < _FRAMES and (line := file.readline()):  # a quoted cell goes on
                rest.append(line)
                quotes += line.count(b'"')
            part = b"".join([part, *rest])
            text = TextTable(path, keep_empty_rows=True, part=header + part, skipped=(lines, rows))
            if len(text.lines):
                if rows and text.lines[0] > last_line + 1:
                    raise DataError(f"In {path}, line {last_line + 1} is empty, so a sample is missing. Fill it in.")
                last_line = text.lines[-1]
            table = text.numbers(columns, False, "Fill it in.")
            lines, rows, read = lines + text.length, rows + table.height, read + len(part) or 1
            yield np.column_stack([table[name].to_numpy() for name in columns]), read / size if size else 0.0


@contextmanager
def write_stream(path: str, names: Sequence[str], like: Stream) -> Iterator[Callable[[Array], object]]:
    """A function that appends rows. The file appears once it is complete. WAV is 32-bit float, so nothing clips."""
    with replacing(path) as draft:
        if not is_wav(path):
            with open(draft, "wb") as file:
                file.write(",".join(names).encode() + b"\n")
                yield lambda rows: _polars.DataFrame(rows, orient="row").write_csv(file, include_header=False)
            return
        form = "WAV" if 4 * len(names) * (like.length or 0) < _MOST_RIFF_BYTES else "RF64"
        with _soundfile.SoundFile(draft, "w", like.rate, len(names), "FLOAT", format=form) as sound:
            yield sound.write

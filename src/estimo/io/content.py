"""The bytes of an input, wherever they come from."""

import os
import shutil
import signal
import stat
import sys
import weakref
from codecs import iterdecode
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from tempfile import mkstemp
from typing import IO

import numpy as np

from estimo.errors import DataError
from estimo.io.options import option
from estimo.io.writing import failing_as
from estimo.lazy import LazyModule

GZIP = b"\x1f\x8b"
_igzip, _isal_zlib = LazyModule("isal.igzip"), LazyModule("isal.isal_zlib")  # over twice as fast as zlib


class Content:
    """A file that can be read again and again. Standard input and pipes are copied to a temporary one."""

    def __init__(self, name: str) -> None:
        self.name = "standard input" if name == "-" else name
        if hasattr(signal, "siginterrupt") and (name == "-" or not os.path.isfile(name)):
            signal.siginterrupt(signal.SIGINT, True)  # Polars makes a wait for a pipe go on after Ctrl-C
        with failing_as("read", self.name), nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
            self.is_copy = name == "-" or not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            self.path = self._copy(file) if self.is_copy else os.path.realpath(name)
        with self.opened() as file:
            self.magic, self.size = file.read(128), os.fstat(file.fileno()).st_size

    def _copy(self, file: IO[bytes]) -> str:
        descriptor, path = mkstemp(prefix="estimo-")
        weakref.finalize(self, os.unlink, path)
        with failing_as("write", path), open(descriptor, "wb") as copy:
            shutil.copyfileobj(file, copy, 2**20)
        return path

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        with failing_as("read", self.name), open(self.path, "rb") as file:
            yield file

    def text(self, size: int, encoding: str | None) -> Iterator[tuple[bytes, int]]:
        """Blocks of unpacked UTF-8, each with how far into the file it reaches."""
        with self.opened() as file:
            stream = _igzip.GzipFile(fileobj=file) if self.magic.startswith(GZIP) else file
            blocks: Iterator[bytes] = iter(partial(stream.read, size), b"")
            try:
                for block in map(str.encode, iterdecode(blocks, encoding)) if encoding else blocks:
                    yield block, file.tell()
            except (EOFError, _isal_zlib.error) as error:
                raise DataError(f"Cannot read {self.name}: it is damaged or cut short ({error}).") from None
            except UnicodeError:
                advice = f"Name its encoding with {option('encoding')}."
                raise DataError(f"{self.name} is not {encoding} text. {advice}") from None


def occurrences(byte: bytes, data: bytes, end: int = -1) -> int:
    """Ten times as fast as `bytes.count` on long text, and other threads run meanwhile."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord(byte)))


def decoded(data: bytes, name: str, lines_before: Callable[[], int] = int) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1 + lines_before()
        examples = " or ".join(option("encoding", name) for name in ("cp1252", "utf-16"))
        advice = f"Save it as UTF-8, or name its encoding, as in {examples}."
        raise DataError(f"In {name}, line {line} is not UTF-8 text. {advice}") from None

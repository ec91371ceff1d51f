"""Somewhere to keep parts between passes, in bounded memory."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from shutil import disk_usage
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any
from weakref import finalize

import numpy as np

_IN_MEMORY = 2**24
_LEFT_FREE = 2**30


class Shelf:
    """Holds the first values in memory, and later ones in a private file that has no name and so cannot be left behind.

    Arrays go to the file and come back as they lie in memory.
    """

    def __init__(self) -> None:
        self._lock, self._room, self._end = Lock(), _IN_MEMORY, 0
        self._file: IO[bytes] | None = None

    def put(self, value: Any) -> Callable[[], Any] | None:
        """A function that gives the value back, or None if the disk has no room to spare."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
        blocks = [memoryview(outline), *(buffer.raw() for buffer in buffers)]
        sizes = [len(block) for block in blocks]
        with self._lock, suppress(OSError):
            if sum(sizes) <= self._room:
                self._room -= sum(sizes)
                return lambda: value
            if disk_usage(gettempdir()).free > sum(sizes) + _LEFT_FREE:
                file = self._opened()
                file.seek(start := self._end)
                file.writelines(blocks)
                file.flush()
                self._end += sum(sizes)
                return partial(self._fetch, start, sizes)
        return None

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            self._file = TemporaryFile()  # noqa: SIM115
            finalize(self, self._file.close)
        return self._file

    def _fetch(self, start: int, sizes: list[int]) -> Any:
        blocks: list[Any] = [np.empty(size, np.uint8) for size in sizes]
        with self._lock:
            file: Any = self._opened()
            file.seek(start)
            for block in blocks:
                file.readinto(block)
        return pickle.loads(blocks[0], buffers=blocks[1:])

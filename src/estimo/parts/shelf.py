"""Somewhere to keep parts between passes, in bounded memory."""

import mmap
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from shutil import disk_usage
from tempfile import TemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any
from weakref import finalize

_IN_MEMORY = 2**24
_LEFT_FREE = 2**30
_CACHE_LINE = 64


class Shelf:
    """Holds the first values in memory, and later ones in private files that have no name, so none is left behind.

    Arrays go to a file as they lie in memory, and come back as read-only views of it.
    """

    def __init__(self) -> None:
        self._lock, self._room = Lock(), _IN_MEMORY
        self._idle: list[IO[bytes]] = []
        """A thread writes to a file of its own, and so waits for no other."""

    def put(self, value: Any) -> Callable[[], Any] | None:
        """A function that gives the value back, or None if the disk has no room to spare."""
        buffers: list[pickle.PickleBuffer] = []
        outline = pickle.dumps(value, 5, buffer_callback=buffers.append)
        blocks = [memoryview(outline), *(buffer.raw() for buffer in buffers)]
        size = sum(map(len, blocks))
        with self._lock:
            if size <= self._room:
                self._room -= size
                return lambda: value
            file = self._idle.pop() if self._idle else None
        try:
            with suppress(OSError):
                if disk_usage(gettempdir()).free > size + _LEFT_FREE:
                    file = file or self._opened()
                    return partial(self._fetch, file, *_appended(file, blocks))
            return None
        finally:
            self._idle += [file] if file else []

    def _opened(self) -> IO[bytes]:
        file = TemporaryFile(buffering=0)  # noqa: SIM115
        finalize(self, file.close)
        return file

    def _fetch(self, file: IO[bytes], start: int, places: list[slice]) -> Any:
        length = max(place.stop for place in places if place.stop > place.start)
        view = memoryview(mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start))
        return pickle.loads(view[places[0]], buffers=[view[place] for place in places[1:]])


def _appended(file: IO[bytes], blocks: list[memoryview]) -> tuple[int, list[slice]]:
    """Where the first block went, and the place of each from there."""
    start = file.seek(-file.tell() % mmap.ALLOCATIONGRANULARITY, 1)
    places = []
    for block in blocks:
        first = file.seek(-file.tell() % _CACHE_LINE, 1) - start
        if file.write(block) < len(block):
            raise OSError("The disk is full.")
        places.append(slice(first, first + len(block)))
    return start, places

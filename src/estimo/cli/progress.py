"""Going through a command's input in parts, with a bar on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from estimo.parts.base import Parts, T
    from estimo.parts.local import Piece, Progress

_PATIENCE = 0.5
"""Work that is over in so many seconds gets no bar."""


@contextmanager
def in_parts(pieces: "Iterable[Piece[T]]", size: int | None, client: Any = None) -> "Iterator[Parts[T]]":
    """The pieces as parts, on a Dask client's workers if one is given. `size` is their total, if it is known."""
    from estimo.parts.local import Local

    with bar_for(size) as progress:
        if client is None:
            yield Local(pieces, progress)
        else:
            from estimo.parts.cluster import from_pieces

            yield from_pieces(pieces, client, progress)


@contextmanager
def bar_for(size: int | None) -> "Iterator[Progress | None]":
    """What to tell how much of `size` is done, or None if there is no terminal."""
    bar = _Bar(size)
    try:
        yield bar.show if sys.stderr.isatty() else None
    finally:
        bar.close()


class _Bar:
    def __init__(self, size: int | None) -> None:
        self._size, self._passes, self._start = size, 0, monotonic()
        self._display: Any = None

    def show(self, done: int) -> None:
        self._passes += not done
        if self._display is None and done and monotonic() - self._start > _PATIENCE:
            from rich.console import Console
            from rich.progress import Progress

            self._display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._display.add_task("", total=self._size)
            self._display.start()
        if self._display is not None:
            change = self._display.update if done else self._display.reset
            change(self._task, completed=done, description=f"Pass {self._passes}" if self._passes > 1 else "Reading")

    def close(self) -> None:
        if self._display is not None:
            self._display.stop()

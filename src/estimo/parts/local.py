"""Parts that are worked on by threads of this process, a few at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from estimo.parallel import thread_count, threads
from estimo.parts.base import Parts, R, T
from estimo.parts.shelf import Shelf

T_co = TypeVar("T_co", covariant=True)
Progress: TypeAlias = Callable[[int], None]
"""Hears 0 when a pass starts, and then the total size of the pieces that it has finished."""
_MOST_THREADS = 4
"""Each holds a part, so memory does not grow with the cores."""


class Piece(Protocol[T_co]):
    """A part that has yet to be loaded."""

    @property
    def size(self) -> int: ...

    def load(self) -> T_co: ...


class Pending(NamedTuple, Generic[T]):
    """The plainest `Piece`."""

    size: int
    load: Callable[[], T]


class Local(Parts[T]):
    """The loaded `pieces`, which are iterated anew, on the caller's thread, for each pass."""

    def __init__(self, pieces: Iterable[Piece[T]], progress: Progress | None = None) -> None:
        self._pieces, self._progress = pieces, progress or (lambda _: None)

    def each(self, work: Callable[[int, T], R]) -> Iterator[R]:
        count, done, started = min(thread_count(), _MOST_THREADS), 0, deque[tuple[int, Future[R]]]()

        def run(index: int, piece: Piece[T]) -> R:
            return work(index, piece.load())

        def finished(leaving: int) -> Iterator[R]:
            nonlocal done
            while len(started) > leaving:
                size, future = started.popleft()
                result, done = future.result(), done + size
                self._progress(done)
                yield result

        self._progress(0)
        with threads(count) as start:
            for index, piece in enumerate(self._pieces):
                started.append((piece.size, start(run, index, piece)))
                yield from finished(count)
            yield from finished(0)

    def then(self, change: Callable[[T], R]) -> "Local[R]":
        return Local(_Changed(self._pieces, change), self._progress)

    def kept(self) -> "Local[T]":
        """Parts are loaded once: the first stay in memory, and the rest go to a temporary file."""
        return Local(_Kept(self._pieces), self._progress)


class _Changed(Generic[T, R]):
    def __init__(self, pieces: Iterable[Piece[T]], change: Callable[[T], R]) -> None:
        self._pieces, self._change = pieces, change

    def __iter__(self) -> Iterator[Piece[R]]:
        return map(self._changed, self._pieces)

    def _changed(self, piece: Piece[T]) -> Piece[R]:
        return Pending(piece.size, lambda: self._change(piece.load()))


class _Kept(Generic[T]):
    def __init__(self, pieces: Iterable[Piece[T]]) -> None:
        self._pieces, self._shelf = pieces, Shelf()
        self._shelved: dict[int, Piece[T]] = {}
        self._count: int | None = None

    def __iter__(self) -> Iterator[Piece[T]]:
        if self._count == len(self._shelved):
            yield from (self._shelved[index] for index in range(self._count))
            return
        count = 0
        for count, piece in enumerate(self._pieces, 1):
            yield self._shelved.get(count - 1) or self._keeping(count - 1, piece)
        self._count = count

    def _keeping(self, index: int, piece: Piece[T]) -> Piece[T]:
        def load() -> Any:
            if fetch := self._shelf.put(part := piece.load()):
                self._shelved[index] = Pending(piece.size, fetch)
            return part

        return Pending(piece.size, load)

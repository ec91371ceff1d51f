"""What a fit may ask of data in parts, wherever they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Parts(ABC, Generic[T]):
    """Consecutive parts of a table or record, which can be gone through any number of times.

    The functions may run in other processes and more than once, so they change nothing and return little.
    """

    @abstractmethod
    def each(self, work: Callable[[int, T], R]) -> Iterator[R]:
        """`work(index, part)` for every part, in order. Merging in that order gives one answer on any workers."""

    def each_with(self, work: Callable[[Any, T], R], notes: Sequence[Any]) -> Iterator[R]:
        """`work(note, part)`, where a part that is far away is sent no note but its own."""
        return self.each(lambda index, part: work(notes[index], part))

    @abstractmethod
    def then(self, change: Callable[[T], R]) -> "Parts[R]":
        """The parts after `change`, which runs where and when they are worked on."""

    def kept(self) -> "Parts[T]":
        """The same parts, made cheap to go through again if they can be."""
        return self


@dataclass(frozen=True)
class InParts:
    """An argument of a fit, whose rows are the entry `key` of each of some parts."""

    parts: Parts[dict[str, Any]]
    key: str
    ndim = 1  # NumPy takes it for an array

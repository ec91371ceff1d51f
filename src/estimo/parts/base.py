"""What a fit may ask of data in parts, wherever they are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Parts(ABC, Generic[T]):
    """Consecutive parts of a table or record, which can be gone through any number of times.

    The functions may run in other processes and more than once, so they change nothing and return little.
    """

    @abstractmethod
    def each(self, work: Callable[[int, T], R]) -> Iterator[R]:
        """`work(index, part)` for every part, in order. Merging in that order gives one answer on any workers."""

    @abstractmethod
    def then(self, change: Callable[[T], R]) -> "Parts[R]":
        """The parts after `change`, which runs where and when they are worked on."""

    def kept(self) -> "Parts[T]":
        """The same parts, made cheap to go through again if they can be."""
        return self

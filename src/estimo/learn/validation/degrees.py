"""Polynomials in columns of which some have too few values to bear high powers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array, whole_number
from estimo.learn.basis import Basis, Sample
from estimo.learn.polynomial import Polynomial
from estimo.lstsq.design import Expansion
from estimo.lstsq.expansions import Joined, as_given


def polynomial(degree: int, max_powers: Sequence[int] | None) -> Basis:
    """The basis that the options of these names stand for."""
    whole = Polynomial(degree)
    if max_powers is None:
        return whole
    return _Capped(whole, tuple(whole_number(most, "max_powers", 1, 2**32) for most in np.ravel(max_powers)))


@dataclass(frozen=True)
class _Capped(Basis):
    """A column whose highest power is 1 is in no product, and is there at every degree, as a category is."""

    whole: Polynomial
    max_powers: tuple[int, ...]

    def expand(self, sample: Sample) -> Expansion:
        inputs, degree = sample.inputs, self.whole.degree
        if len(self.max_powers) != inputs.count:
            raise DataError(f"max_powers must have an entry for each of the {inputs.count} numeric columns of X.")
        straight = [j for j, most in enumerate(self.max_powers) if most == 1]
        curved = [j for j in range(inputs.count) if j not in straight]
        if degree == 1 or not curved:
            return Polynomial(1).expand(sample)
        terms = (term for order in range(degree) for term in combinations_with_replacement(curved, order + 1))
        kept = [place for place, term in enumerate(terms) if all(term.count(j) <= self.max_powers[j] for j in term)]
        part = self.whole.expand(replace(sample, inputs=inputs.taken(curved)))
        some = part if len(kept) == len(part.names) else _Some(part, kept)
        return Joined([(curved, some), (straight, as_given(inputs.taken(straight)))]) if straight else some


class _Some:
    """Some monomials, with all that divide them."""

    def __init__(self, whole: Expansion, kept: list[int]) -> None:
        self._whole, self._kept = whole, kept
        self.names, self.units = tuple(whole.names[place] for place in kept), whole.units[kept]
        self.rounding, self.lows, self.is_complex = whole.rounding[kept], len(kept), whole.is_complex

    def terms(self, block: Array) -> tuple[Array, Array]:
        high, low = self._whole.terms(block)
        return high.T[self._kept].T, low.T[self._kept].T

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        places = {old + 1: new for new, old in enumerate([-1, *self._kept])}
        return ((places[i], places[j], factor) for i, j, factor in self._whole.conversion() if j in places)

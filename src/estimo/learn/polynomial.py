"""The polynomial basis."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.monomials import monomials
from estimo.learn.basis import Basis, Sample
from estimo.lstsq.expansions import MOST_TERMS


@dataclass(frozen=True)
class Polynomial(Basis):
    """The powers x, x^2, ... up to `degree`. For several columns, all their products up to that total degree."""

    degree: int

    def __post_init__(self) -> None:
        if not isinstance(self.degree, int | np.integer) or self.degree < 0:
            raise DataError(f"The degree must be a whole number, zero or more, not {self.degree!r}.")

    def require_few(self, columns: int) -> None:
        if self.degree > MOST_TERMS or comb(columns + self.degree, self.degree) - 1 > MOST_TERMS:
            raise DataError(f"Degree {self.degree} in {columns} columns exceeds the limit of {MOST_TERMS} terms.")

    def expand(self, sample: Sample) -> "Monomials":
        inputs = sample.inputs
        self.require_few(inputs.count)
        centre, scale = np.zeros(inputs.count, complex if inputs.is_complex else float), np.ones(inputs.count)
        x, roots = sample.glimpse()
        if sample.may_centre and len(x):
            order = np.argsort(x, axis=0)
            shares = np.cumsum((roots / roots.max())[order] ** 2, axis=0)
            columns = np.arange(inputs.count)
            centre = x[order[np.argmax(shares > shares[-1] / 2, axis=0), columns], columns]  # the weighted median
            scale = np.ldexp(1.0, -np.clip(np.frexp(np.abs(x - centre).max(axis=0))[1], -1000, 1000))
        return Monomials(self.degree, inputs.names, inputs.rounding, centre, scale)


class Monomials:
    """A polynomial basis whose working terms are the monomials of (x - centre) * scale."""

    def __init__(self, degree: int, variables: Sequence[str], rounding: Array, centre: Array, scale: Array) -> None:
        self._centre, self._scale, self._degree = centre, scale, degree
        self._variables, self._input_rounding = variables, rounding
        # A monomial is the sorted tuple of its factors. Its place counts the constant as 0.
        factors = range(len(variables))
        ordered = (term for order in range(degree + 1) for term in combinations_with_replacement(factors, order))
        self._places = {term: place for place, term in enumerate(ordered)}
        terms = list(self._places)[1:]
        self.names = tuple(
            "*".join(variables[j] + (f"^{power}" if power > 1 else "") for j, power in Counter(term).items())
            for term in terms
        )
        self.lows, self.is_complex = len(terms), False
        with np.errstate(all="ignore"):
            # The powers are exact in their inputs, but two inputs can still be the same up to their own rounding.
            self.rounding = np.r_[rounding * (1 + np.abs(centre) * scale), np.zeros(len(terms))][: len(terms)]
            self.units = np.array([scale[list(term)].prod() for term in terms])
        products = [(self._places[term] - 1, self._places[term[:-1]] - 1, term[-1]) for term in terms if term[1:]]
        self._real_program = np.array([(*step, 1) for step in products], np.intp).reshape(-1, 4)
        # Each complex product is four real ones, on interleaved real and imaginary parts.
        pattern = np.array([(0, 0, 0, 1), (0, 1, 1, -1), (1, 0, 1, 1), (1, 1, 0, 1)])
        self._complex_program = (self._real_program[:, None] * (2, 2, 2, 0) + pattern).reshape(-1, 4).astype(np.intp)

    def terms(self, block: Array) -> tuple[Array, Array]:
        if not self.names:
            return block[:, :0], block[:, :0]
        count = block.shape[1]
        if block.dtype.kind != "c" and self._centre.dtype.kind != "c":
            out = np.zeros((2, len(self.names), len(block)))
            out[0, :count] = block.T
            monomials(out, count, self._centre, self._scale, self._real_program)
            return out[0].T, out[1].T
        out = np.zeros((2, 2 * len(self.names), len(block)))
        out[0, : 2 * count : 2], out[0, 1 : 2 * count : 2] = block.real.T, block.imag.T
        centre = self._centre.astype(complex).view(float)
        monomials(out, 2 * count, centre, np.repeat(self._scale, 2), self._complex_program)
        high, low = np.ascontiguousarray(out.swapaxes(1, 2)).view(complex)
        return high, low

    def conversion(self) -> Iterator[tuple[int, int, complex]]:
        """A Taylor shift in each variable, by repeated synthetic division."""
        for j in np.flatnonzero(self._centre):
            lower = sorted((term for term in self._places if len(term) < self._degree), key=lambda term: -term.count(j))
            for done in range(self._degree):
                for term in lower:
                    if term.count(j) >= done:
                        higher = tuple(sorted((*term, int(j))))
                        yield self._places[term], self._places[higher], -self._centre[j] * self._scale[j]

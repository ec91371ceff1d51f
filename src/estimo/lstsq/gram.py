"""The sums of products from which every least-squares answer follows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from estimo.inputs import Array
from estimo.kernels import gram as kernels
from estimo.kernels.gram import DOUBLE_ROUNDING, ROUNDING, SCALE, SHIFT


@dataclass
class Gram:
    """A double-double Gram matrix and its frame, laid out as `estimo.kernels.gram` describes.

    A complex column is held as two real ones, its real part first.
    """

    sums: Array
    frame: Array
    count: int | None = None
    """The number of rows, if they are weighted. The constant is then the root of each row's weight."""
    gain: float = 1.0
    """A power of two by which those roots were multiplied."""

    @classmethod
    def empty(cls, rounding: Array) -> "Gram":
        """No rows yet, of columns with these relative precisions."""
        size = len(rounding) + 1
        frame = np.zeros((3, size))
        frame[SCALE], frame[ROUNDING, 1:] = 1.0, rounding
        return cls(np.zeros((2, size, size)), frame)

    @property
    def size(self) -> int:
        return self.frame.shape[1]

    @property
    def rows(self) -> int:
        return int(self.sums[0, 0, 0]) if self.count is None else self.count

    @property
    def halves(self) -> int:
        """The number of constants: 2 for an embedded complex problem."""
        return len(self.frame) - SHIFT

    def _of_same_rows(self, sums: Array, frame: Array) -> "Gram":
        return Gram(sums, frame, self.count, self.gain)

    def copy(self) -> "Gram":
        return Gram(self.sums.copy(), self.frame.copy(), self.count, self.gain)

    def select(self, columns: Sequence[int]) -> "Gram":
        """The Gram matrix of the constant and these columns, in this order. The constant is column 0."""
        chosen = np.array([0, *columns], np.intp)
        sums = np.zeros((2, len(chosen), len(chosen)))
        kernels.gather(self.sums, chosen, sums)
        return Gram(sums, self.frame.take(chosen, axis=1), self.count, self.gain)

    def add_rows(self, parts: list[Array]) -> int:
        """Add the rows of these arrays, set side by side, up to the first block that holds an unusable value."""
        columns, locate, at = np.empty((self.size - 1, 2), np.intp), kernels.locator(), 0
        for part in parts:
            at = locate(part.real, part.itemsize // 8, columns, at)
        assert at == len(columns)
        return kernels.accumulate(self.sums, self.frame, columns, len(parts[0]))

    def reframe(self, column: int, shift: float, reach: float = 0.0) -> None:
        kernels.reframe(self.sums, self.frame, column, shift, reach)

    def _share_scale(self, column: int, scale: float) -> None:
        """Coarsen a column's scale to `scale`, if it is finer."""
        if scale < self.frame[SCALE, column]:
            self.reframe(column, self.frame[SHIFT, column], 0.5 / scale)

    def aligned(self, other: "Gram") -> tuple["Gram", "Gram"]:
        """Copies of both, in one frame."""
        total, rest = self.copy(), other.copy()
        if self.gain != other.gain:
            lighter, gain = total if self.gain > other.gain else rest, min(self.gain, other.gain)
            lighter.sums *= (gain / lighter.gain) ** 2
            lighter.count, lighter.gain = lighter.rows, gain
        for j in np.flatnonzero((total.frame != rest.frame).any(axis=0)).tolist():
            ours, theirs = total.frame[SHIFT, j], rest.frame[SHIFT, j]
            shift = ours if abs(ours - theirs) <= abs(ours) / 2 else 0.0
            total.reframe(j, shift)
            rest.reframe(j, shift)
            total._share_scale(j, rest.frame[SCALE, j])
            rest._share_scale(j, total.frame[SCALE, j])
        np.maximum(total.frame[ROUNDING], rest.frame[ROUNDING], out=total.frame[ROUNDING])
        return total, rest

    def merged(self, other: "Gram") -> "Gram":
        """The Gram matrix of the rows of both, complex if either is. Neither is changed."""
        if not (self.rows and other.rows):
            return (self if self.rows else other).copy()
        if self.size != other.size:
            return self.as_complex().merged(other) if self.size < other.size else self.merged(other.as_complex())
        total, rest = self.aligned(other)
        if total.count or rest.count:
            total.count = self.rows + other.rows
        kernels.add_gram(total.sums, rest.sums)
        return total

    def folded(self, count: int) -> "Gram":
        """Add the last `count` columns, which hold low parts, to the first `count` after the constant."""
        if not count:
            return self
        size = self.size - count
        for high, low in enumerate(range(size, self.size) if self.rows else (), start=1):
            self.reframe(low, 0.0)
            kernels.add_column(self.sums, high, low, self.frame[SCALE, high] / self.frame[SCALE, low])
        return Gram(self.sums[:, :size, :size].copy(), self.frame[:, :size].copy())

    def unshifted(self) -> "Gram":
        """A copy with the sums of the columns as given, but for their scales."""
        plain = self.copy()
        kernels.unshift(plain.sums, plain.frame)
        return plain

    def as_weighted(self, origin: Array, gain: float) -> "Gram":
        """For columns that hold r and then r * (value - origin): the Gram matrix of the values, with weights r^2."""
        plain = self.unshifted()
        weighted = Gram(plain.sums[:, 1:, 1:].copy(), plain.frame[:, 1:].copy(), self.rows, gain)
        weighted.sums[:, 0] /= weighted.frame[SCALE, 0]
        weighted.sums[:, 0, 0] /= weighted.frame[SCALE, 0]
        weighted.frame[SCALE, 0], weighted.frame[SHIFT, 1:] = 1.0, origin
        for j in (np.abs(origin) * DOUBLE_ROUNDING > 1 / weighted.frame[SCALE, 1:]).nonzero()[0].tolist():
            weighted.reframe(j + 1, origin[j])
        return weighted

    def as_complex(self) -> "Gram":
        """The same real columns, each followed by an imaginary part of zero."""
        wide = Gram.empty(np.repeat(self.frame[ROUNDING, 1:], 2))
        real = np.r_[0, 1 : wide.size : 2]
        wide.sums[:, real[:, None], real] = self.sums
        wide.frame[:, real] = self.frame
        wide.frame[SCALE, 2::2] = self.frame[SCALE, 1:]
        return self._of_same_rows(wide.sums, wide.frame)

    def embedded(self, targets: int) -> "Gram":
        """The real problem of twice the rows that a complex one amounts to, as `estimo.kernels.sweep` expects it.

        The real part of a coefficient multiplies the column (Re x, Im x), and its imaginary part (-Im x, Re x).
        """
        source = self.copy()
        for real in range(1, self.size, 2):
            source._share_scale(real, source.frame[SCALE, real + 1])
            source._share_scale(real + 1, source.frame[SCALE, real])
        symmetric = np.triu(source.sums) + np.triu(source.sums, 1).swapaxes(1, 2)
        # For each new column: the old column and the sign that give its upper half, then those of its lower half.
        halves = [(0, 1, 0, 0), (0, 0, 0, 1)]
        for real in range(1, self.size, 2):
            halves.append((real, 1, real + 1, 1))
            if real < self.size - 2 * targets:
                halves.append((real + 1, -1, real, 1))
        upper, upper_sign, lower, lower_sign = np.array(halves).T
        sums, lower_sums = (
            np.ascontiguousarray(symmetric[:, half[:, None], half] * np.outer(sign, sign))
            for half, sign in ((upper, upper_sign), (lower, lower_sign))
        )
        kernels.add_gram(sums, lower_sums)
        shifts = source.frame[SHIFT]
        frame = np.array([*source.frame[:SHIFT, upper], shifts[upper] * upper_sign, shifts[lower] * lower_sign])
        return self._of_same_rows(sums, frame)

    def penalise(self, columns: range, penalty: float) -> None:
        """Add `penalty` to the diagonal of these columns."""
        kernels.penalise(self.sums, self.frame, columns.start, columns.stop, float(penalty), self.gain)

"""The rows of a problem that may be weighted, have correlated noise, or come with instruments."""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import frexp, ldexp
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING, LARGEST
from estimo.lstsq.categories import levels_of, take_census, with_indicators
from estimo.lstsq.columns import Columns, Levels, spans
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import Noise
from estimo.lstsq.products import combined
from estimo.lstsq.summing import (
    DROP_ADVICE,
    Missing,
    check_missing,
    check_width,
    least_rows,
    refuse_terms,
    require_paired,
    sum_rows,
)
from estimo.parallel import share


class Totals(NamedTuple):
    """All that a fit needs of its rows."""

    design: Design
    gram: Gram
    dropped: int
    noise: Noise | None
    is_weighted: bool
    instruments: int | None
    log_det: float
    """That of `Noise`, if it was asked for."""
    light: float
    """About the sum over the rows of the logarithm of the root of the weight."""

    def merged(self, later: "Totals") -> "Totals":
        if (self.design.names, self.instruments) != (later.design.names, later.instruments):
            raise DataError("The parts of the data have different columns. Give each the same, in the same order.")
        sums = self.gram.merged(later.gram), self.dropped + later.dropped
        logs = self.log_det + later.log_det, self.light + later.light
        return Totals(self.design, *sums, self.noise, self.is_weighted, self.instruments, *logs)


@dataclass
class Rows:
    """The columns run: instruments, working terms, targets."""

    inputs: Columns
    targets: Columns
    design: Design
    missing: Missing
    noise: Noise | None = None
    instruments: Columns | None = None

    def __post_init__(self) -> None:
        check_missing(self.missing)
        self.roots = self.noise.roots if self.noise else None

    @property
    def sources(self) -> list[Columns]:
        return [*([self.instruments] if self.instruments else []), self.inputs, self.targets]

    def add_instruments(self, given: Any) -> None:
        if given is not None:
            self.instruments = Columns(given, "instruments", text_allowed=True)
            require_paired(self.inputs, self.instruments)

    def code_instruments(self, levels: Levels | None = None) -> None:
        """Give their categories indicators: for these levels, or else for those in these rows."""
        if self.instruments and self.instruments.text:
            levels = levels_of(take_census(self.instruments, self.used)) if levels is None else levels
            self.instruments = with_indicators(self.instruments, levels, self.used, self.design.intercept)

    def follow(self, design: Design, instrument_levels: Levels | None = None) -> None:
        """Take the columns and the terms of a design that is already set up."""
        self.inputs.match(design.labels, design.inputs, others_allowed=True)
        self.targets.match(design.target_labels, design.targets, others_allowed=True)
        self.design = design
        self.code_instruments(instrument_levels)
        self.inputs.encode(design.levels or {}, self.used if design.levels else True)

    @cached_property
    def used(self) -> Array:
        """Which rows take part."""
        used = np.ones(self.inputs.rows, bool) if self.roots is None else self.roots > 0
        for source in self.sources if self.missing == "drop" else ():
            used &= ~source.gaps()
        return used

    @cached_property
    def _uses_all(self) -> bool:
        return (self.roots is None and self.missing == "raise") or bool(self.used.all())

    def dropped(self, gram: Gram) -> int:
        """How many rows were left out for a missing value."""
        return self.inputs.rows - gram.rows - (0 if self.roots is None else int(np.count_nonzero(self.roots == 0)))

    def _kept(self, start: int, stop: int) -> Array | slice:
        return slice(None) if self._uses_all or self.used[start:stop].all() else self.used[start:stop]

    def checked(self, source: Columns, start: int, stop: int) -> Array:
        """The rows in use between two others."""
        whole = source.block(start, stop)
        block = whole[self._kept(start, stop)]
        if not is_usable(block):
            source.check(whole, start, DROP_ADVICE, ~self.used[start:stop])
        return block

    def parts(self, start: int, stop: int) -> list[Array]:
        """The same rows of the instruments, if any, the working terms and the targets."""
        parts = [self.checked(source, start, stop) for source in self.sources]
        if self.design.expansion:
            parts[-2] = self.design.terms(parts[-2])
            if not is_usable(parts[-2]):
                refuse_terms(self.design, parts[-2], start + np.flatnonzero(self.used[start:stop]))
        return parts

    def numbers(self, start: int, stop: int) -> Array:
        """Those of the same rows."""
        return np.arange(start, stop)[self._kept(start, stop)]

    def views(self, start: int, stop: int) -> list[Array]:
        """The columns of `parts`, but neither copied nor checked where they can be used as they lie."""
        if self.design.expansion or not all(source.is_double for source in self.sources):
            return self.parts(start, stop)
        kept = self._kept(start, stop)
        return [part[kept] for source in self.sources for part in source.parts(start, stop, float)]

    def mixed(self, matrix: Array, origin: Array, start: int, stop: int, out: Array) -> Array:
        """matrix @ weighted.T, without that table, for rows that have been checked and whose noise is independent."""
        columns = [np.ones((1, out.shape[1])), *(part.T for part in self.views(start, stop))]
        combined(matrix, columns, out, np.concatenate([[0.0], origin]))
        if self.roots is not None:
            out *= self.roots[start:stop][self._kept(start, stop)]
        return out

    def weighted(self, parts: list[Array], origin: Array, start: int, stop: int, gain: float = 1.0) -> Array:
        """The constant and the parts less `origin`, with the same independent noise on every row."""
        out = np.empty((1 + len(origin), len(parts[0])), np.result_type(origin, *parts))
        out[0] = gain if self.roots is None else self.roots[start:stop][self._kept(start, stop)] * gain
        np.concatenate([part.T for part in parts], out=out[1:])
        with np.errstate(over="ignore", invalid="ignore"):
            out[1:] -= origin[:, None]
            if self.roots is not None:
                out[1:] *= out[0].real
        return self.noise.decorrelated(out.T) if self.noise else out.T

    def totals(self, with_log_det: bool = False, whole: bool = False) -> Totals:
        """Those of `whole` data keep the noise of each row, for the diagnosis."""
        gram, noise = self.gram(), self.noise
        log_det = noise.log_det(self.used) if noise and with_log_det else 0.0
        noise = noise if whole else noise and Noise(sd=noise.sd)
        count = self.instruments.count if self.instruments else None
        some = self.roots if self.roots is None else self.roots[:: len(self.roots) // 256 + 1]
        light = gram.rows * np.log(some).sum() / len(some) if some is not None and len(some := some[some > 0]) else 0.0
        return Totals(self.design, gram, self.dropped(gram), noise, self.roots is not None, count, log_det, light)

    def gram(self) -> Gram:
        """The Gram matrix of the columns, complex if any is."""
        design, noise, rows = self.design, self.noise, self.inputs.rows
        if self.roots is None and not self.instruments:
            return sum_rows(self.inputs, self.targets, design, self.missing)
        roundings = [source.rounding for source in self.sources]
        roundings[-2] = np.maximum(design.expansion.rounding, DOUBLE_ROUNDING) if design.expansion else roundings[-2]
        check_width(1 + (width := sum(map(len, roundings))))
        if not (rows and (self._uses_all or self.used.any())):
            return Gram.empty(np.concatenate(roundings))
        if self.roots is None:
            return self._unweighted(np.concatenate(roundings))
        # Measured from the heaviest row, no column loses digits to its offset when it is multiplied.
        heaviest = int((self.roots if self._uses_all else np.where(self.used, self.roots, 0)).argmax())
        gain = ldexp(1.0, -frexp(self.roots[heaviest])[1])
        origin = np.concatenate(self.parts(heaviest, heaviest + 1), axis=1)[0]
        if noise:
            noise.factorise(self.used)
        lower = noise.lower if noise else None
        origin = origin if lower is None else origin.astype(np.result_type(origin, lower))
        rounding = np.concatenate([[0.0], np.concatenate(roundings).repeat(origin.itemsize // 8)])

        def add_part(first: int, last: int) -> Gram:
            gram = Gram.empty(rounding)
            for span in spans(first, last, width, 2**16) if lower is None else [(first, last)]:
                block = self.weighted(self.parts(*span), origin, *span, gain)
                if gram.add_rows([block[:, :1].real, block[:, 1:]]) < len(block):
                    raise DataError(f"The data span more than {LARGEST:g} once they are weighted. Rescale X or y.")
            return gram

        parts = share(add_part, rows, least_rows(width) if lower is None else rows)
        return reduce(Gram.merged, parts).as_weighted(origin.view(float), gain)

    def _unweighted(self, rounding: Array) -> Gram:
        is_complex = any(each and each.is_complex for each in (*self.sources, self.design.expansion))

        def add_part(first: int, last: int) -> Gram:
            gram = Gram.empty(rounding.repeat(1 + is_complex))
            for span in spans(first, last, len(rounding)):
                parts = [part.astype(complex if is_complex else float, copy=False) for part in self.views(*span)]
                if gram.add_rows(parts) < len(parts[0]):
                    self.parts(*span)  # which names the value
                    raise DataError(f"The data span more than {LARGEST:g}. Rescale X or y.")
            return gram

        return reduce(Gram.merged, share(add_part, self.inputs.rows, least_rows(len(rounding))))


def is_usable(block: Array) -> bool:
    if block.dtype.kind == "c" or block.size < 2048:
        return not block.size or (sizes := np.abs(block)).item(sizes.argmax()) <= LARGEST  # quicker to call than max
    return bool(block.max() <= LARGEST and block.min() >= -LARGEST)

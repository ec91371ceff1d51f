"""The data of a fit once more, as signals: its orthonormal columns, and its residuals."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lstsq.assumptions import as_real, orthonormal
from estimo.lstsq.blocks import Block, Blocks, rows_in
from estimo.lstsq.categories import levels_of, take_census
from estimo.lstsq.columns import Levels, spans
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.products import combined
from estimo.lstsq.rows import Rows, is_usable
from estimo.lstsq.scatter import norms
from estimo.lstsq.signals import Ranges, Signals, Source, survey
from estimo.lstsq.summing import Missing, least_rows

_OTHER_DATA = "diagnose needs the X and y that were fitted, with the same weights and in the same order"
_STRETCH_VALUES = 5 * 2**17
"""More than the cache holds, since the kernels work in blocks and each call waits for the interpreter."""
Reader = Callable[[Any], tuple[Rows, int, int]]


class Reread(NamedTuple):
    signals: Signals
    """The columns that the residuals are orthogonal to, the regressors if they differ, and the residuals in units."""
    lengths: Array
    units: Array
    floors: Array
    """Residuals shorter than these are the rounding of the data, or of the sum that gave them."""
    is_complex: bool


def reread(fit: Fit, data: Block | Blocks, is_instrumented: bool, depth: int) -> Reread:
    if is_instrumented != (fit.method == "instruments"):
        raise DataError("Give diagnose the instruments= of the fit, and none if it had none.")
    missing: Missing = "drop" if fit.dropped else "raise"
    source, read = _from_blocks(fit, data, missing) if isinstance(data, Blocks) else _from_memory(fit, data, missing)
    design, scatter, (level, slopes) = fit._design, fit._about.scatter, fit._line
    firsts = (
        (row for row in source.each(partial(_first_instruments, read)) if len(row)) if is_instrumented else iter([])
    )
    origin = np.concatenate([next(firsts, np.zeros((1, 0)))[0] * design.intercept, scatter.origin, level])
    first, stop = 1 + len(origin) - len(level) - len(slopes), -len(level)

    def stretches(part: Any) -> Iterator[tuple[Rows, tuple[int, int], Array]]:
        rows, top, bottom = read(part)
        values = max(_STRETCH_VALUES, 32 * depth * len(origin))
        is_whole = rows.noise and rows.noise.lower is not None
        for span in [(top, bottom)] if is_whole else spans(top, bottom, len(origin) + 4, values):
            if len(used := rows.numbers(*span)):
                yield rows, span, used

    def tables(part: Any, lead: int) -> Iterator[tuple[Array, Array]]:
        for rows, span, used in stretches(part):
            parts = rows.views(*span)
            if sum(part.shape[1] for part in parts) != len(origin):
                raise DataError(f"{_OTHER_DATA}: these have other columns.")
            if not is_usable(table := rows.weighted(parts, origin, *span).T):
                rows.parts(*span)  # which names the value
            yield np.pad(table, ((0, 0), (lead, 0))) if lead else table, used

    def residuals_in(table: Array) -> Array:
        return table[stop:] - combined(slopes.T, table[first:stop])

    def measure(table: Array) -> list[Array]:
        return [np.concatenate([norms(table), norms(residuals_in(table))])]

    signals, measured, (of_inputs, of_targets) = survey(source, tables, depth, measure, partial(_roundings, read))
    if signals.count != fit.n:
        raise DataError(f"{_OTHER_DATA}: these have {signals.count} rows, not {fit.n}.")
    sizes = norms(np.transpose(measured)) if measured[1:] else measured[0]
    lengths, sizes = sizes[stop:], sizes[:stop]
    floors = 2e-15 * (sizes[stop:] + sizes[first:stop] @ np.abs(slopes))
    floors += of_targets * (sizes[stop:] + sizes[0] * np.abs(level))
    if not design.expansion:
        floors += of_inputs * (sizes[first:stop] + sizes[0] * np.abs(scatter.origin)) @ np.abs(slopes)
    _require_same(fit, lengths, floors)
    units, inverse = np.where(lengths > 0, lengths / fit.n**0.5, 1.0), scatter.inverse
    to_regressors = np.concatenate([inverse[:1], np.zeros((first - 1, inverse.shape[1])), inverse[1:]]).T
    weights = to_regressors
    if is_instrumented:
        weights = np.vstack([_instrumented(signals, slice(not design.intercept, first), to_regressors), weights])

    matrix = np.zeros((len(weights) - stop, 1 + len(origin)), np.result_type(origin, weights, slopes))
    matrix[:stop, :stop], matrix[stop:, first:stop], matrix[stop:, stop:] = weights, -slopes.T, np.eye(-stop)

    def in_units(out: Array) -> Array:
        out[stop:] /= units[:, None]
        return out

    def whitened(part: Any, lead: int) -> Iterator[tuple[Array, Array]]:
        for rows, span, used in stretches(part):
            out = np.empty((len(matrix), lead + len(used)), matrix.dtype)
            in_units(rows.mixed(matrix, origin, *span, out[:, lead:]))
            yield out, used

    signals = signals.mixed(lambda table: in_units(combined(matrix, table)), whitened)
    return Reread(signals, lengths, units, floors, matrix.dtype.kind == "c")


def _from_memory(fit: Fit, data: Block, missing: Missing) -> tuple[Source, Reader]:
    noise = fit._about.noise
    if noise and noise.roots is not None:
        data = data | {"weights": None, "noise_sd": None}
    rows = rows_in(data, fit._design.intercept, missing, noise)
    if rows.roots is not None and len(rows.roots) != rows.inputs.rows:
        raise DataError(f"{_OTHER_DATA}: these have {rows.inputs.rows} rows, not {len(rows.roots)}.")
    rows.follow(fit._design)
    if (count := np.count_nonzero(rows.used)) != fit.n:
        raise DataError(f"{_OTHER_DATA}: these have {count} rows, not {fit.n}.")
    least = rows.inputs.rows if noise and noise.lower is not None else least_rows(fit._design.stop) // 4
    return Ranges(rows.inputs.rows, least), lambda part: (rows, part[0], part[1])


def _from_blocks(fit: Fit, blocks: Blocks, missing: Missing) -> tuple[Source, Reader]:
    design, levels = fit._design, {}
    if fit._about.noise and fit._about.noise.lower is not None:
        raise DataError("A fit with noise_cov is diagnosed in memory. Give NumPy arrays and no client.")

    def words(block: Block) -> Any:
        rows = rows_in(block, design.intercept, missing)
        return rows.instruments and take_census(rows.instruments, rows.used)

    if fit.method == "instruments":
        levels = dict(levels_of(blocks.total(words)))
    return blocks, partial(_read_block, design, missing, levels)


def _read_block(design: Design, missing: Missing, levels: Levels, block: Block) -> tuple[Rows, int, int]:
    rows = rows_in(block, design.intercept, missing)
    rows.follow(design, levels)
    return rows, 0, rows.inputs.rows


def _first_instruments(read: Reader, part: Any) -> Array:
    rows = read(part)[0]
    return rows.parts(first := int(rows.used.argmax()), first + 1)[0] if rows.used.any() else np.zeros(0)


def _roundings(read: Reader, part: Any) -> tuple[Array, Array]:
    rows = read(part)[0]
    return rows.inputs.rounding, rows.targets.rounding


def _require_same(fit: Fit, lengths: Array, floors: Array) -> None:
    # A posterior keeps no sum of squares, and a penalised basis is not centred, so its residuals may have few digits.
    is_uncentred = fit.method == "ridge" and fit._design.expansion
    if fit.method != "bayes" and fit.dof and not is_uncentred:
        expected = fit._noise_sd * np.sqrt(fit.dof if fit.chi_square is None else fit.chi_square)
        if (np.abs(lengths - expected) > 1e-4 * expected + 100 * floors).any():
            raise DataError(f"{_OTHER_DATA}: these leave other residuals.")


def _instrumented(signals: Signals, instruments: slice, to_regressors: Array) -> Array:
    """The matrix that gives what the instruments explain of the regressors."""
    width = to_regressors.shape[1]
    basis, coordinates = orthonormal(
        signals,
        lambda s: as_real(s.values[instruments]),
        lambda s: as_real(combined(to_regressors, s.values[:width]), False),
    )
    # What the fit's own instruments explain of these regressors is orthonormal.
    if np.abs(norms(coordinates) - 1).max() > 1e-3:
        raise DataError("diagnose needs the instruments that were fitted, in the same order: these are others.")
    weights, count = coordinates @ basis, instruments.stop - instruments.start
    weights = weights if weights.shape[1] == count else weights[:, :count] + 1j * weights[:, count:]
    return np.pad(weights, ((0, 0), (instruments.start, width - instruments.stop)))

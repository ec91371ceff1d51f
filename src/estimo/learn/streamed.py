"""The sums of a regression whose rows come in blocks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.learn.terms import as_bases, set_up_terms
from estimo.lstsq.blocks import Block, Blocks, rows_in
from estimo.lstsq.categories import Census, levels_of, take_census
from estimo.lstsq.columns import Columns, Levels
from estimo.lstsq.design import Design
from estimo.lstsq.noise import Noise
from estimo.lstsq.rows import Rows, Totals
from estimo.lstsq.summing import Missing
from estimo.parts.base import R
from estimo.parts.merging import total

_GLIMPSE_ROWS = 64


class Reading(NamedTuple):
    """How every block becomes the rows of one problem."""

    design: Design
    missing: Missing
    instrument_levels: Levels
    counts: list[Array]
    """The rows in each category of each column."""
    noise: Block | None = None
    """That which is the same for all rows, if the blocks lack it."""

    def rows(self, block: Block) -> Rows:
        rows = rows_in(block | (self.noise or {}), self.design.intercept, self.missing)
        rows.follow(self.design, self.instrument_levels)
        return rows

    def totals(self, block: Block) -> Totals:
        return self.rows(block).totals()


class _Survey(NamedTuple):
    """What the terms are set up from: the words in the text columns, and a few of the rows."""

    designs: list[Design]
    words: dict[int, Census]
    instrument_words: dict[int, Census]
    inputs: Columns
    targets: Columns
    roots: list[float]


def sum_blocks(blocks: Blocks, intercept: bool, basis: Any, missing: Missing, penalised: bool) -> Totals:
    """Plain numbers take one pass. Categories and bases take one more, and a basis that adapts takes several."""
    has_basis = bool(as_bases(basis))

    def first(block: Block) -> dict[type, Any]:
        rows = rows_in(block, intercept, missing)
        found = _survey(rows) if has_basis or any(source.text for source in rows.sources) else rows.totals(penalised)
        return {type(found): found}

    if _Survey not in (found := blocks.total(first)):
        return found[Totals]
    reading = _set_up(blocks, found[_Survey], basis, missing, penalised)
    return blocks.total(lambda block: reading.rows(block).totals(penalised))


def reading_of(blocks: Blocks, intercept: bool, basis: Any, missing: Missing, penalised: bool) -> Reading:
    survey = blocks.total(lambda block: _survey(rows_in(block, intercept, missing)))
    return _set_up(blocks, survey, basis, missing, penalised)


def _survey(rows: Rows) -> _Survey:
    used = np.flatnonzero(rows.used)
    some = used[:: len(used) // _GLIMPSE_ROWS + 1]
    words = take_census(rows.inputs, rows.used), take_census(rows.instruments, rows.used) if rows.instruments else {}
    roots = np.ones(len(some)) if rows.roots is None else rows.roots[some]
    return _Survey([rows.design], *words, rows.inputs.sampled(some), rows.targets.sampled(some), roots.tolist())


def _set_up(blocks: Blocks, survey: _Survey, basis: Any, missing: Missing, penalised: bool) -> Reading:
    if not survey.roots:
        raise DataError("Too few rows: 0" + " after dropping those with missing values" * (missing == "drop") + ".")
    design = survey.designs[0]
    design.levels = levels_of(survey.words)
    values_of = partial(_numbers, design.intercept, missing)

    def each(work: Callable[[Array], R]) -> Iterator[R | None]:
        return blocks.each(lambda block: work(values) if len(values := values_of(block)) else None)

    glimpse = Rows(survey.inputs, survey.targets, design, missing, Noise(np.array(survey.roots)))
    set_up_terms(glimpse, basis, penalised, lambda work: total(each(work)))
    counts = [np.array([survey.words[j].counts[word] for word in known]) for j, known in design.levels.items()]
    return Reading(design, missing, levels_of(survey.instrument_words), counts)


def _numbers(intercept: bool, missing: Missing, block: Block) -> Array:
    """The numeric columns of X in the rows in use."""
    inputs = (rows := rows_in(block, intercept, missing)).inputs
    numeric = inputs.taken([j for j in range(inputs.count) if j not in inputs.text]) if inputs.text else inputs
    return rows.checked(numeric, 0, inputs.rows)

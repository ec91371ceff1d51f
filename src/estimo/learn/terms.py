"""From the columns of X to the terms of a fit: a basis for the numbers, and indicators for the categories."""

from typing import Any

from estimo.errors import DataError
from estimo.learn.basis import Basis, Sample, Total
from estimo.lstsq.categories import indicators, levels_of, take_census
from estimo.lstsq.expansions import Joined, as_given
from estimo.lstsq.rows import Rows


def as_bases(basis: Any) -> list[Basis]:
    """What `basis=` stands for: one basis, formulas as text, or a list of those."""
    bases = []
    for part in basis if isinstance(basis, list | tuple) else [] if basis is None else [basis]:
        if isinstance(part, str):
            from estimo.learn.formulas import Formulas

            part = Formulas(part)
        if not isinstance(part, Basis):
            raise DataError(
                f'basis must be a basis such as es.learn.Polynomial(3), or formulas such as "x; sin(x)", not {part!r}.'
            )
        bases.append(part)
    return bases


def set_up_terms(rows: Rows, basis: Any, penalised: bool, total: Total | None = None) -> None:
    """Give the design its levels and its expansion, and code the categories of X.

    With `total`, which reaches all the data, `rows` are only a glimpse of them and the levels are known.
    """
    design, inputs, bases = rows.design, rows.inputs, as_bases(basis)
    if not (bases or inputs.text or design.levels):
        return
    if inputs.text:
        design.levels = levels_of(take_census(inputs, rows.used))
        inputs.encode(design.levels, rows.used)
    levels = design.levels = design.levels or {}
    numeric = [j for j in range(inputs.count) if j not in levels]
    columns = inputs.taken(numeric) if levels else inputs
    sample = Sample(rows, columns, design.intercept or bool(levels), design.intercept and not penalised, total)
    parts = [(numeric, each.expand(sample)) for each in bases] or [(numeric, as_given(columns))]
    parts += indicators(inputs, levels, design.intercept, penalised)
    design.expansion = parts[0][1] if len(parts) == 1 else Joined(parts)

"""From a Gram matrix to a fit."""

from typing import NoReturn

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.kernels.gram import SCALE, SHIFT, add_column
from estimo.kernels.sweep import ESTIMATES, NORM, UNIT_ERROR, WORK_ROWS, eliminate, summarise
from estimo.lstsq.design import Design, Expansion
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.ridge import Ridge


def require_rows(rows: int, design: Design, ridge: float, dropped: int = 0) -> None:
    """Refuse a problem that leaves nothing to estimate, or nothing to measure the noise with."""
    if not design.unknowns:
        raise DataError("There is nothing to fit: X has no columns and there is no intercept.")
    needed = 2 if ridge else design.unknowns + 1
    if rows < needed:
        after = f" after dropping {dropped} with missing values" if dropped else ""
        raise DataError(
            f"Too few rows: {rows}{after}. Estimating {design.unknowns} parameters and the noise takes at least "
            f"{needed}. Add rows or use fewer terms."
        )


def check_ridge(ridge: float) -> float:
    if not (isinstance(ridge, int | float | np.integer | np.floating) and 0 <= ridge < np.inf):
        raise DataError(f"ridge must be a finite number, zero or more, not {ridge!r}.")
    return float(ridge)


def solve(gram: Gram, design: Design, ridge: float, dropped: int) -> Fit:
    """The fit that `gram` determines. `gram` is left as it was."""
    rows = gram.rows
    require_rows(rows, design, ridge, dropped)
    halves = (gram.size - 1) // (design.stop - 1 + design.targets)
    system = gram.copy() if halves == 1 else gram.embedded(design.targets)
    first, stop = 0 if design.intercept else halves, halves * design.stop
    shrinkage = Ridge(system, stop, ridge) if ridge else None
    system = shrinkage.system if shrinkage else system
    work = np.zeros((WORK_ROWS, system.size))
    if (dependent := eliminate(system.sums, system.frame, first, stop, work)) >= 0:
        _refuse_dependent(system, work[NORM], dependent, rows, design, ridge)
    system = shrinkage.fitted() if shrinkage else system
    freedom = float(rows - design.unknowns)

    def summary() -> Array:
        nonlocal freedom
        out = np.zeros((ESTIMATES + 2 * design.targets + stop + halves, system.size))
        summarise(system.sums, system.frame, first, stop, 1.0 if ridge else freedom, work, out)
        freedom = shrinkage.correct(out, first) if shrinkage else freedom
        return out if halves == 1 else _join_halves(out, stop)

    with np.errstate(all="ignore"):
        working = final = summary()
        if design.expansion and not ridge:  # a penalised basis is not centred
            _convert(system, design.expansion, halves)
            final = summary()
    results = final[UNIT_ERROR : ESTIMATES + 2 * design.targets, first // halves : design.stop]
    if not (np.isfinite(results).all() and results[0].all()):
        raise DataError("The coefficients lie outside the range of float64. Rescale X or y.")
    return Fit(final, working, design, rows, freedom, dropped)


def _convert(system: Gram, expansion: Expansion, halves: int) -> None:
    """Rewrite a swept system in the terms that users see, in double-double."""
    scale = system.frame[SCALE]
    for term, other, factor in expansion.conversion():
        i, j = halves * term, halves * other
        factor *= scale[j] / scale[i]
        add_column(system.sums, i, j, factor.real)
        if halves == 2:
            add_column(system.sums, i + 1, j + 1, factor.real)
            add_column(system.sums, i + 1, j, factor.imag)
            add_column(system.sums, i, j + 1, -factor.imag)
    scale[halves : halves * (1 + len(expansion.units))] *= np.repeat(expansion.units, halves)


def _join_halves(summary: Array, stop: int) -> Array:
    """The complex summary that an embedded one stands for."""
    correlations = len(summary) - 2 - stop
    columns = np.r_[0:stop:2, stop : summary.shape[1]]
    head = summary[:correlations, columns].astype(complex)
    head.imag[ESTIMATES::2, : stop // 2] = summary[ESTIMATES:correlations:2, 1:stop:2]
    return np.vstack([head, summary[correlations::2, columns] + 1j * summary[correlations + 1 :: 2, columns]])


def _refuse_dependent(system: Gram, norms: Array, column: int, rows: int, design: Design, ridge: float) -> NoReturn:
    """Name the columns in the relation that the sweep has just found."""
    halves = len(system.frame) - SHIFT
    names = ["", *design.names[design.intercept :]]
    weights = system.sums[0, halves:column, column]
    involved = np.abs(weights) * norms[halves:column] > 1e-5 * norms[column]
    others = list(dict.fromkeys(names[1 + j // halves] for j in np.flatnonzero(involved)))
    name = names[column // halves]
    if not others:
        problem = (
            "constant, to within its rounding, so it depends on the intercept" if design.intercept else "all zeros"
        )
        raise DataError(f"Column {name} is {problem}. Drop it{', or fit with intercept=False' * design.intercept}.")
    if design.intercept:
        shifts = system.frame[SHIFT:] * system.frame[SCALE]
        offsets = shifts[:, halves:column] * weights
        constant = system.sums[0, :halves, column] + shifts[:, column] - offsets.sum(axis=1)
        if np.abs(constant).max() > 1e-6 * (norms[column] / rows**0.5 + np.abs(offsets).sum()):
            others.append("the intercept")
    advice = "Use a lower degree, drop a column" if design.expansion else "Drop one of these columns"
    raise DataError(
        f"The columns are linearly dependent: {name} is a combination of {listing(others)}, to within the rounding "
        f"of the data. {advice}, or pass {'a larger ' * bool(ridge)}ridge= to shrink the coefficients "
        "(--ridge on the command line)."
    )

"""From a Gram matrix to a fit."""

from typing import NoReturn

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.kernels.gram import SCALE, SHIFT, add_column
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, NORM, UNIT_ERROR, WORK_ROWS, eliminate, summarise
from estimo.lstsq.design import Design, Expansion
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram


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
    system = gram.copy()
    if ridge:
        # Embedding adds the sums of a column's two halves, so one half carries the penalty.
        system.penalise(range(1, 1 + halves * (design.stop - 1), halves), ridge)
    if halves == 2:
        system = system.embedded(design.targets)
    first, stop = 0 if design.intercept else halves, halves * design.stop
    work = np.zeros((WORK_ROWS, system.size))
    if (dependent := eliminate(system.sums, system.frame, first, stop, work)) >= 0:
        _refuse_dependent(system, work[NORM], dependent, rows, design)
    freedom = float(rows - design.unknowns)

    def summary() -> Array:
        out = np.zeros((ESTIMATES + 2 * design.targets + stop + halves, system.size))
        summarise(system.sums, system.frame, first, stop, 1.0 if ridge else freedom, work, out)
        return out if halves == 1 else _join_halves(out, stop)

    working = final = summary()
    with np.errstate(all="ignore"):
        if design.expansion:
            _convert(system, design.expansion, halves)
            final = summary()
        if ridge:
            freedom = _correct_for_penalty(final, design, ridge, rows)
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


def _correct_for_penalty(summary: Array, design: Design, ridge: float, rows: int) -> float:
    """Give a ridge fit its sampling covariance and noise variance. Returns the degrees of freedom that it leaves."""
    first, stop = int(not design.intercept), design.stop
    top = ESTIMATES + 2 * design.targets
    unit, correlation = summary[UNIT_ERROR, first:stop], summary[top + first : top + stop, first:stop]
    inverse = correlation * np.outer(unit, unit)
    penalised = slice(1 - first, None)
    covariance = inverse - ridge * inverse[:, penalised] @ inverse[penalised]
    # The residuals are (I - H) y for the hat matrix H, so their degrees of freedom are trace((I - H)^2).
    shrinkage = ridge * inverse[penalised, penalised]
    freedom = rows - design.unknowns + np.sum(np.abs(shrinkage) ** 2)
    if not freedom > 1e-6:
        raise DataError(f"Too few rows: with ridge={ridge:g} the fit passes through all {rows}. Raise the penalty.")
    penalties = ridge * np.sum(np.abs(summary[ESTIMATES:top:2, 1:stop]) ** 2, axis=1)
    summary[NOISE_VARIANCE, stop:] = np.maximum(summary[NOISE_VARIANCE, stop:].real - penalties, 0) / freedom
    unit[:] = np.sqrt(np.maximum(covariance.diagonal().real, np.finfo(float).tiny))
    correlation[:] = covariance / unit / unit[:, None]
    summary[ESTIMATES + 1 : top : 2, first:stop] = np.outer(np.sqrt(summary[NOISE_VARIANCE, stop:]), unit)
    return float(freedom)


def _refuse_dependent(system: Gram, norms: Array, column: int, rows: int, design: Design) -> NoReturn:
    """Name the columns in the relation that the sweep has just found."""
    halves = len(system.frame) - SHIFT
    names = ["", *design.names[design.intercept :]]
    weights = system.sums[0, halves:column, column]
    involved = np.abs(weights) * norms[halves:column] > 1e-5 * norms[column]
    others = list(dict.fromkeys(names[1 + j // halves] for j in np.flatnonzero(involved)))
    name = names[column // halves]
    if not others:
        problem = "constant, so it depends on the intercept" if design.intercept else "all zeros"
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
        f"of the data. {advice}, or pass ridge= to shrink the coefficients (--ridge on the command line)."
    )

"""From a Gram matrix to a fit."""

from functools import partial
from typing import NoReturn

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.kernels.gram import SCALE, SHIFT, add_column
from estimo.kernels.sweep import ESTIMATES, NORM, UNIT_ERROR, WORK_ROWS, eliminate, summarise
from estimo.lstsq.background import PLAIN, Background, noise_deviations
from estimo.lstsq.design import Design, Expansion
from estimo.lstsq.expansions import Terms
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import Noise
from estimo.lstsq.ridge import Ridge
from estimo.lstsq.scatter import scatter_of


class DependentColumns(DataError):
    """Some columns are a combination of others."""


def require_rows(rows: int, design: Design, ridge: float, dropped: int = 0, noise_known: bool = False) -> None:
    """Refuse a problem that leaves nothing to estimate, or nothing to measure the noise with."""
    if not (unknowns := design.unknowns):
        raise DataError("There is nothing to fit: X has no columns and there is no intercept.")
    needed = (1 if ridge else unknowns) + (not noise_known)
    if rows < needed:
        after = f" after dropping {dropped} with missing values" if dropped else ""
        raise DataError(
            f"Too few rows: {rows}{after}. Estimating {design.unknowns} parameters"
            f"{' and the noise' * (not noise_known)} takes at least {needed}. Add rows or use fewer terms."
        )


def check_ridge(ridge: float) -> float:
    if not (isinstance(ridge, (float, int, np.integer, np.floating)) and 0 <= ridge < np.inf):
        raise DataError(f"ridge must be a finite number, zero or more, not {ridge!r}.")
    return float(ridge)


def real_system(gram: Gram, design: Design, others: int = 0) -> Gram:
    """A copy to sweep, embedded if it is complex. It has `others` columns beside the terms and the targets."""
    return gram.copy() if gram.size == design.stop + design.targets + others else gram.embedded(design.targets)


def solve(gram: Gram, design: Design, ridge: float, dropped: int, noise: Noise | None = None) -> Fit:
    """The fit that `gram` determines. `gram` is left as it was."""
    rows, level = gram.rows, noise.sd if noise else None
    require_rows(rows, design, ridge, dropped, level is not None)
    system = real_system(gram, design)
    final, working, freedom = summaries(system, design, ridge)
    background = Background(
        partial(scatter_of, system, design, ridge), noise, "ridge" if ridge else PLAIN, bool(gram.count)
    )
    if noise or gram.count:
        final[UNIT_ERROR] *= gram.gain
        background.settle_noise(final, design, freedom, noise_deviations(final, design), system.halves)
    return Fit(final, working, design, rows, freedom, dropped, background)


def summaries(plain: Gram, design: Design, ridge: float) -> tuple[Array, Array, float]:
    """Those of a real system in the users' terms and in the working ones, and the degrees of freedom left."""
    rows, halves = plain.rows, plain.halves
    first, stop = 0 if design.intercept else halves, halves * design.stop
    shrinkage = Ridge(plain, stop, ridge) if ridge else None
    system = shrinkage.system if shrinkage else plain.copy()
    work = np.zeros((WORK_ROWS, system.size))
    if (dependent := eliminate(system.sums, system.frame, first, stop, work)) >= 0:
        _refuse_dependent(system, work[NORM], dependent, rows, design, ridge)
    system = shrinkage.fitted() if shrinkage else system
    freedom, shape = float(rows - design.unknowns), (ESTIMATES + 2 * design.targets + stop + halves, system.size)
    summarised = partial(summarise, system.sums, system.frame, first, stop, max(freedom, 1.0), work)
    is_in_range = summarised(working := np.zeros(shape))
    final = working
    if shrinkage:  # a penalised basis is not centred
        freedom = shrinkage.correct(working, first)
        is_in_range = np.isfinite(working[UNIT_ERROR : ESTIMATES + 2 * design.targets, first:stop]).all()
    elif design.expansion and not isinstance(design.expansion, Terms):
        _convert(system, design.expansion, halves)
        is_in_range = summarised(final := np.zeros(shape))
    if not is_in_range:
        raise DataError("The coefficients lie outside the range of float64. Rescale X or y.")
    return (
        (final, working, freedom) if halves == 1 else (_join_halves(final, stop), _join_halves(working, stop), freedom)
    )


@np.errstate(all="ignore")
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
    halves = system.halves
    names = ["", *design.names[design.intercept :]]
    weights = system.sums[0, halves:column, column]
    involved = np.abs(weights) * norms[halves:column] > 1e-5 * norms[column]
    others = list(dict.fromkeys(names[1 + j // halves] for j in np.flatnonzero(involved)))
    name = names[column // halves]
    if not others:
        problem = (
            "constant, to within its rounding, so it depends on the intercept" if design.intercept else "all zeros"
        )
        advice = "Use fewer terms" if design.expansion else "Drop it"
        raise DependentColumns(
            f"Column {name} is {problem}. {advice}{', or fit with intercept=False' * design.intercept}."
        )
    if design.intercept:
        shifts = system.frame[SHIFT:] * system.frame[SCALE]
        offsets = shifts[:, halves:column] * weights
        constant = system.sums[0, :halves, column] + shifts[:, column] - offsets.sum(axis=1)
        if np.abs(constant).max() > 1e-6 * (norms[column] / rows**0.5 + np.abs(offsets).sum()):
            others.append("the intercept")
    advice = "Use a lower degree or fewer terms, drop a column" if design.expansion else "Drop one of these columns"
    raise DependentColumns(
        f"The columns are linearly dependent: {name} is a combination of {listing(others)}, to within the rounding "
        f"of the data. {advice}, or pass {'a larger ' * bool(ridge)}ridge= to shrink the coefficients "
        "(--ridge on the command line)."
    )

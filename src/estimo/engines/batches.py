"""Applying a rule to a batch of observations by the quickest route, and turning faults into errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from estimo.engines.problems.base import Observations, Problem
from estimo.engines.quadrature.density import Answer, Density, Fault
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.quadrature.panels import in_runs
from estimo.engines.rules import Rule
from estimo.engines.rules.summaries import tolerance_for
from estimo.engines.symbolic import FEWEST_TAPED, ROWS_AT_ONCE
from estimo.errors import DataError, EstimoError, ModelError, NoEstimate, PrecisionError, warn_of_tie
from estimo.inputs import Array
from estimo.parallel import share

LARGE = 1024
"""From this many scalar observations on, a table pays."""
_VALUES_AT_ONCE, _FEWEST_SHARED, _VALUES_SHARED = 2**18, 400, 4000
_FEWEST_ON_TAPE = ContextVar("fewest on tape", default=1)
T = TypeVar("T")


@contextmanager
def without_loading(is_wanted: bool = True) -> Iterator[None]:
    """Keep small batches from the kernel, which takes 0.3 s to load.

    The last digits then differ, so it is only for answers that are asked for once and are not kept.
    """
    token = _FEWEST_ON_TAPE.set(FEWEST_TAPED if is_wanted else 1)
    try:
        yield
    finally:
        _FEWEST_ON_TAPE.reset(token)


def observe(problem: Problem, x: object) -> Observations:
    data = problem.arrange(x)
    data.require_finite()
    return data


def apply_rule(problem: Problem, data: Observations, rule: Rule) -> Array:
    """The answers, in the shape of the batch."""
    is_many = data.is_scalar and len(data.rows) >= min(LARGE, 4 * rule.rows_at_once) and data.rows.dtype.kind == "f"
    plain, missing = (None, 1) if is_many else _on_tape(problem, data.rows, rule)
    if plain is not None and not missing:
        return plain[0].reshape(data.shape)[()]
    with np.errstate(all="ignore"):
        if is_many:
            values, has_ties = _many_scalars(problem, data, rule)
        else:
            values, _, fault = _completed(problem, data, rule, plain, hasty=True)
            has_ties = settle(fault, data, rule.quantity)
    if has_ties:
        warn_of_ties(rule.quantity)
    return values.reshape(data.shape)[()]


def directly(problem: Problem, data: Observations, rule: Rule, hasty: bool = True) -> Answer:
    """The answer for every row, without a table."""
    return _completed(problem, data, rule, _on_tape(problem, data.rows, rule)[0], hasty)


def warn_of_ties(quantity: str, choice: str = "The centre of the first best stretch") -> None:
    message = f"The optimum of the {quantity} is not unique. {choice} is returned."
    warn_of_tie(message.replace("optimum of the posterior", "posterior"))


def _many_scalars(problem: Problem, data: Observations, rule: Rule) -> tuple[Array, bool]:
    x = np.ascontiguousarray(data.rows[:, 0])

    def solve(points: Array, hasty: bool = False) -> Answer:
        return directly(problem, data._replace(rows=points[:, None]), rule, hasty)

    sample, breaks = np.sort(x[:: len(x) // 2048 | 1]), problem.breaks()
    left: Array | slice = slice(None)
    if breaks is not None and len(np.unique(sample)) > min(256, len(sample) // 2):
        from estimo.engines.table import tabulate  # it loads Numba, which small jobs never need

        values, missing, has_ties = tabulate(solve, x, sample, breaks, problem.is_transparent)
        left = np.flatnonzero(np.isnan(values)) if missing else slice(0)
    else:
        values, has_ties = np.empty(len(x)), False
    distinct = np.unique(x[left])
    if distinct.size:
        answer, which = solve(distinct, hasty=True), np.searchsorted(distinct, x[left])
        values[left] = answer.value[which]
        if answer.fault.any():
            fault = np.zeros(len(x), np.int8)
            fault[left] = answer.fault[which]
            has_ties |= settle(fault, data, rule.quantity)
    return values, has_ties


def _run_size(rows: Array, most: int, values: int = _VALUES_AT_ONCE) -> int:
    return max(1, min(most, values // max(rows.shape[1], 1)))


def each_run(
    problem: Problem, data: Observations, compute: Callable[[Density], T], rows: range, most: int = ROWS_AT_ONCE
) -> Iterator[tuple[slice, T]]:
    """The results for the posteriors of some rows, in runs that are small enough to work on at once."""
    size = _run_size(data.rows, most)
    return in_runs(lambda run: compute(problem.density(data.rows[run], data.is_scalar)), rows.start, rows.stop, size)


def _on_tape(problem: Problem, rows: Array, rule: Rule) -> tuple[Array | None, int]:
    """The kernel's values and spreads, if it serves, and how many rows it leaves."""
    if not rule.is_plain or len(rows) < _FEWEST_ON_TAPE.get() or (tape := problem.tape(rows)) is None:
        return None, len(rows)
    asked = rule.kind, rule.level, TOLERANCE if rule.level == 0.5 else tolerance_for(rule.level)
    if len(rows) < 2 * (fewest := _run_size(rows, _FEWEST_SHARED, _VALUES_SHARED)):
        return tape(rows, *asked)
    parts = share(lambda first, last: tape(rows[first:last], *asked), len(rows), fewest)
    return np.hstack([found for found, _ in parts]), sum(missing for _, missing in parts)


def _completed(problem: Problem, data: Observations, rule: Rule, plain: Array | None, hasty: bool) -> Answer:
    """The answer for every row, given the plain ones. If `hasty`, the rows after a fault may be left undone."""
    values, spreads = np.full((2, len(data.rows)), np.nan) if plain is None else plain
    result, left = Answer(values, spreads, np.zeros(len(values), np.int8)), np.flatnonzero(np.isnan(values))
    count, data = len(left), data if plain is None else data._replace(rows=data.rows[left])
    size = _run_size(data.rows, rule.rows_at_once)

    def work(first: int, last: int) -> None:
        """Threads take whole runs, since a row's last digits depend on the others in its run."""
        for start in range(first * size, last * size, size):
            for run, answer in each_run(problem, data, rule.compute, range(start, min(start + size, count)), size):
                rows = left[run]
                values[rows], spreads[rows], result.fault[rows] = answer.value, answer.spread, answer.faults()
                if hasty and result.fault[rows].max() > Fault.NOT_UNIQUE:
                    return

    share(work, -(-count // size), 1 if problem.is_transparent else count + 1)
    return result


def settle(fault: Array, data: Observations, quantity: str, first: int = 0) -> bool:
    """Raise the error of the first row that has one. Returns whether any row has several best answers."""
    if (faulty := np.flatnonzero(fault > Fault.NOT_UNIQUE)).size:
        raise _error(Fault(fault[faulty[0]]), data.describe(first + faulty[0]) if data.rows.shape[1] else "", quantity)
    return bool(fault.any())


def _error(fault: Fault, observation: str, quantity: str) -> EstimoError:
    at = f" for the {observation}" if observation else ""
    match fault:
        case Fault.IMPOSSIBLE if observation:
            return DataError(
                f"The {observation} is impossible under the model: it lies outside the support, or so far out that "
                "its log density overflows. Check it, or widen the model."
            )
        case Fault.IMPOSSIBLE | Fault.UNDEFINED:
            return ModelError(
                f"The density is undefined (NaN) where it has mass{at}. Check the model's formulas and support. "
                "A SciPy density may have underflowed, or a part such as exp(s) may overflow or underflow there, as it "
                "does if the density grows without bound."
            )
        case Fault.IMPROPER:
            return NoEstimate(f"There is no posterior{at}: its integral is infinite. Use a prior that integrates to 1.")
        case Fault.OUT_OF_RANGE:
            return ModelError(f"The {quantity} is defined only for a target between 0 and 1, which this is not{at}.")
        case Fault.NO_MOMENT:
            return NoEstimate(
                f"The {quantity} does not exist{at}: its integral diverges, overflows or is undefined. "
                "The median (mad) always exists."
            )
        case Fault.NO_MINIMUM:
            return NoEstimate(f"The {quantity} has no minimum{at}: it does not rise far out. Check the cost's sign.")
    return PrecisionError(
        f"The {quantity} could not be computed to 1e-8{at}. The density may be too rough, oscillate too fast, or "
        "lose its digits to rounding. Try centring or rescaling the variables."
    )

"""Whether an input and an output that move at the same instant show a direct term or feedback."""

import numpy as np

from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import covered
from estimo.lstsq.subsets import regress
from estimo.sysid.lags import Lags
from estimo.sysid.records import Record

_MOST_ROWS, _MOST_LAGS = 2**15, 8


def is_feedback(record: Record, lags: Lags, signal: int, order: int, gain: float) -> bool:
    """Both readings can match the data, but the true one needs fewer terms. A direct term saves `gain` in BIC."""
    outputs, later = range(record.outputs), [delay for delay in (1, 2, 3) if delay <= order]
    alone = lags.best([signal], order)
    strict = min(alone, lags.best([signal], order, outputs, later, order + 1 - later[-1]))
    instant = lags.best([signal], order, outputs, [0], order + 1)
    if instant.bic - alone.bic < lags.rows * np.log(1e-7):  # free of noise, and already let through as a plant
        return False
    return strict.bic - instant.bic > gain + 1e-6 * lags.rows or (gain > 0 and _ignores_jumps(record, signal, order))


def _ignores_jumps(record: Record, signal: int, order: int) -> bool:
    """Whether an output moves with the input's small surprises but not with its large ones, such as set-point steps."""
    terms = [(j, lag + 1) for j in range(len(record.signals)) for lag in range(min(order, _MOST_LAGS))]
    runs = record.runs([*terms, *((j, 0) for j in range(len(record.signals)))])
    rows = np.flatnonzero(covered(runs, record.length)[:_MOST_ROWS])
    if not len(rows):
        return False
    past, surprises = delayed(record.centred, terms, 0, rows[-1] + 1)[:, rows], []
    for j in (signal, *range(record.outputs)):
        left = (
            record.centred[j, rows] - regress(lagged_gram(record.centred, [*terms, (j, 0)], runs), True).slopes @ past
        )
        surprises.append(left - left.mean())
    moves, *answers = surprises
    large = np.abs(moves) > 3 * moves.std()
    for answer in answers if large.any() and moves[~large].any() else ():
        overall, at_jumps = (
            answer @ moves / (moves @ moves),
            answer[large] @ moves[large] / (moves[large] @ moves[large]),
        )
        between = answer[~large] @ moves[~large] / (moves[~large] @ moves[~large])
        error = np.std(answer - overall * moves) * np.hypot(
            1 / np.linalg.norm(moves[large]), 1 / np.linalg.norm(moves[~large])
        )
        if abs(between - at_jumps) > 4 * error and abs(at_jumps) < abs(between) / 2:
            return True
    return False

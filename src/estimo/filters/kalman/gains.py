"""The gains that a running filter has settled on. Without them a copy would go on with other roundings."""

from typing import NamedTuple

import numpy as np

from estimo.filters.kalman.passes import NONE, new_work
from estimo.filters.kalman.system import System, new_state
from estimo.inputs import Array
from estimo.kernels import kalman_layout as lay
from estimo.kernels.kalman import advancer
from estimo.kernels.kalman_rows import TALL, WIDE

_COUNTS = [lay.AGE, lay.CALM, lay.QUIET, lay.PAUSE]


class Gains(NamedTuple):
    """The counts and the rows of these names in `estimo.kernels.kalman_layout`."""

    counts: Array
    constant: float
    slopes: Array
    spread: Array
    precisions: Array
    seen: Array
    sizes: Array
    anchor: Array


def _views(system: System, work: Array) -> list[Array]:
    """The arrays of `Gains`, where `kalman_layout.divide` puts them."""
    n, m, length = system.n, system.m, system.n + system.m
    stride, start = length + -length % WIDE, lay.SCRATCH + -(work.ctypes.data // 8 + lay.SCRATCH) % 8
    rest = work[start + (5 * n + 2 * m + 2 * length + 3 * TALL) * stride :]
    slopes, rows = np.split(rest[: (length + 14) * stride].reshape(-1, stride), [length])
    anchor = rest[(length + 14) * stride :][: n * (n + 1)]
    return [slopes[:, :length], rows[4, :length], rows[5, :m], rows[6, :m], rows[9, :length], anchor]


def gains_in(system: System, work: Array) -> Gains | None:
    if work[lay.OWNER] != work.ctypes.data:
        return None
    return Gains(work[_COUNTS].astype(np.int64), work[lay.CONSTANT], *(view.copy() for view in _views(system, work)))


def work_with(gains: Gains | None, system: System, state: Array) -> Array:
    """Two blank steps lay the model out, as it was at the last sample."""
    work, blank = new_work(system), np.full(system.m, np.nan)
    time = state[lay.TIME] - 1 + state[lay.STAYED]
    if gains is None or not all(times.start <= time < times.stop for times in system.stacks.values()):
        return work
    idle = new_state(np.zeros(system.n), np.zeros((system.n, system.n + 1)))
    for _ in range(2):
        idle[lay.TIME] = time
        if advancer()(system.packed, idle, work, blank, np.zeros(system.inputs), NONE, NONE, lay.STEP) < 0:
            return new_work(system)
    work[_COUNTS], work[lay.CONSTANT], work[lay.HAS_BASE] = gains.counts, gains.constant, 0
    for view, values in zip(_views(system, work), gains[2:], strict=True):
        view[...] = values
    return work

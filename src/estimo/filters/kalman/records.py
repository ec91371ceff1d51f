"""Filtering and smoothing a whole record. Both give rows and slots, and bring the job's state up to date."""

from itertools import pairwise

import numpy as np

from estimo.filters.kalman.diffuse import diffuse_states, pinned, regress, was_strained
from estimo.filters.kalman.passes import Job, forward, new_work, refuse, tables, with_room
from estimo.inputs import Array
from estimo.kernels.kalman_layout import COVARIANCE, FACTORS, SHRINKAGE, record_sizes
from estimo.kernels.kalman_rows import WIDE
from estimo.kernels.kalman_smoother import retrace

_MOST_SHRINKAGE = 1e12
"""Of a variance, from filter to smoother. The smoother loses the digits of its square root."""


def filter_record(job: Job) -> tuple[Array, Array]:
    start = job.copy()
    result = forward(job, COVARIANCE, work := new_work(job.system))
    if not (was_strained(work) and len(diffuse_states(start))):
        return result
    # In parts of doubling length. After one that was strained, the state is found afresh from all samples so far.
    steps, state, is_tainted = len(job.z), start.state.copy(), False
    rows, slots = list[Array](), list[Array]()
    for first, stop in pairwise([0, *(steps >> np.arange(max(steps // job.system.n, 1).bit_length()))[::-1]]):
        part_rows, part_slots = forward(job.part(first, stop, state), COVARIANCE, work := new_work(job.system))
        part_rows[:, -1] += sum(map(len, slots))
        rows.append(part_rows)
        slots.append(part_slots)
        is_tainted |= was_strained(work)
        if is_tainted and (found := regress(job.part(0, stop, start.state))):
            state, is_tainted = found.end, False
    job.state[...] = state
    return np.vstack(rows), np.vstack(slots)


def _smooth(job: Job, work: Array) -> tuple[int, Array, Array]:
    """The count of slots or else the backward pass's fault, the rows and the slots."""
    n, m, steps = job.system.n, job.system.m, len(job.z)
    rows, factors = forward(job, FACTORS, work)
    width, size = record_sizes.py_func(n, m, COVARIANCE)
    out = np.empty(steps * width + WIDE)
    used, slots = with_room(lambda room: retrace(n, m, rows, factors, work, out, room), steps, size)
    return used, *tables(out, width, slots, size, used)


def smooth_record(job: Job) -> tuple[Array, Array]:
    start, m = job.copy(), job.system.m
    used, rows, slots = _smooth(job, work := new_work(job.system))
    is_doubtful = used < 0 or was_strained(work) or work[SHRINKAGE] > _MOST_SHRINKAGE
    if is_doubtful and len(diffuse_states(start)) and (found := regress(start)):
        used, rows, slots = _smooth(pinned(start, found.estimate), work := new_work(job.system))
        if used > 0:
            slots = slots[rows[:, -1].astype(np.intp)]
            for source in found.sources:
                used, response, _ = _smooth(pinned(start, source, is_blank=True), work := new_work(job.system))
                if used < 0:
                    break
                slots[:, m:] += (response[:, m:-1, None] * response[:, None, m:-1]).reshape(len(rows), -1)
            filtered, filtered_slots = filter_record(start)
            rows[:, :m], slots[:, :m] = filtered[:, :m], filtered_slots[filtered[:, -1].astype(np.intp), :m]
            rows[:, -1], job.state[...] = np.arange(len(rows)), found.end
    if used < 0:
        refuse(used, work, job.system, job.z, job.u)
    return rows, slots

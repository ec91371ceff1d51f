"""The smoother, and its second route for a diffuse state that the first samples barely determine.

The filter's first estimates are then vast, and the smoothed ones are small differences of those. But given the diffuse
part of the first state nothing is vast, and all the measurements together fix that part by least squares.
"""

from contextlib import suppress

import numpy as np

from estimo.engines.gaussian.algebra import lengths, or_one, solve_triangle
from estimo.errors import EstimoError
from estimo.filters.kalman.passes import Job, forward, new_work, refuse, surprises, tables, with_room
from estimo.filters.kalman.system import state_root
from estimo.inputs import Array
from estimo.kernels.kalman_layout import COVARIANCE, FACTORS, MEAN, SHRINKAGE, record_sizes
from estimo.kernels.kalman_rows import WIDE
from estimo.kernels.kalman_smoother import retrace

_MOST_SHRINKAGE = 1e12
"""Of a variance, from filter to smoother. The first route loses the digits of its square root."""


def smooth(job: Job) -> tuple[Array, Array]:
    """Rows and slots as the filter has them."""
    n, m, start = job.system.n, job.system.m, job.state.copy()
    rows, factors = forward(job, FACTORS, work := new_work(job.system))
    used, *result = _backward(job, rows, factors, work)
    diffuse = np.flatnonzero(state_root(start, n)[:, -1] < 0)
    if len(diffuse) and (used < 0 or work[SHRINKAGE] > _MOST_SHRINKAGE):
        with suppress(EstimoError), np.errstate(all="ignore"):
            if moments := _by_least_squares(job._replace(state=start), diffuse):
                mean, cov = moments
                slots = np.hstack([factors[rows[:, -1].astype(np.intp), :m], cov.reshape(len(cov), -1)])
                return np.column_stack([rows[:, :m], mean, np.arange(len(cov))[::-1]]), slots[::-1]
    if used < 0:
        refuse(used, work, job.system, job.z, job.u)
    return result[0], result[1]


def _backward(job: Job, rows: Array, factors: Array, work: Array) -> tuple[int, Array, Array]:
    n, m, steps = job.system.n, job.system.m, len(rows)
    width, size = record_sizes.py_func(n, m, COVARIANCE)
    out = np.empty(steps * width + WIDE)
    used, slots = with_room(lambda room: retrace(n, m, rows, factors, work, out, room), steps, size)
    return used, *tables(out, width, slots, size, used)


def _by_least_squares(job: Job, diffuse: Array) -> tuple[Array, Array] | None:
    """The means and covariances, unless a measurement is exact given the diffuse states, or those stay unknown."""
    n, m = job.system.n, job.system.m
    state_root(job.state, n)[diffuse, -1] = 0
    blank = job._replace(z=0 * job.z, u=0 * job.u)

    def shifted(which: Job, shift: Array) -> Job:
        state = job.state.copy()
        state[MEAN : MEAN + n] *= which is job
        state[MEAN + diffuse] += shift
        return which._replace(state=state)

    def smoothed(part: Job) -> tuple[Array, Array]:
        used, rows, slots = _backward(part, *forward(part, FACTORS, work := new_work(job.system)), work)
        if used < 0:
            refuse(used, work, job.system, job.z, job.u)
        return rows, slots

    is_seen, units = ~np.isnan(job.z), np.eye(len(diffuse))
    target, spreads = surprises(shifted(job, 0 * units[0]), new_work(job.system))
    columns = [-surprises(shifted(blank, unit), new_work(job.system))[0][is_seen] for unit in units]
    design = np.array([*columns, target[is_seen]]) / np.sqrt(spreads[is_seen])
    if design.shape[1] < len(diffuse) or not np.isfinite(design).all():
        return None
    upper = np.linalg.qr(design.T, "r")[: len(diffuse)]
    if np.linalg.svd(upper[:, :-1] / or_one(lengths(design[:-1])), compute_uv=False)[-1] < 1e-12:
        return None
    estimate, *sources = solve_triangle(upper[:, :-1], np.column_stack([upper[:, -1], units]), lower=False).T
    rows, slots = smoothed(shifted(job, estimate))
    cov = slots[rows[:, -1].astype(np.intp), m:].reshape(-1, n, n)
    for source in sources:
        loadings = smoothed(shifted(blank, source))[0][:, m:-1]
        cov += loadings[:, :, None] * loadings[:, None, :]
    return rows[:, m:-1], cov

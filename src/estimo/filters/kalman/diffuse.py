"""A second route for a diffuse start that the first samples barely determine, as with a slow harmonic.

The filter's first estimates are then vast and all but dependent, and their rounding would stay in what follows. Given
the diffuse states nothing is vast, and the innovations are linear in them, so least squares finds them (de Jong).
"""

from typing import NamedTuple

import numpy as np

from estimo.engines.gaussian.algebra import EPSILON, lengths, or_one, solve_triangle, squares
from estimo.errors import EstimoError
from estimo.filters.kalman.passes import Job, new_work, surprises
from estimo.filters.kalman.system import state_root
from estimo.inputs import Array
from estimo.kernels.kalman_layout import INFLATION, LOGLIK, MEAN, OWNER

_MOST_INFLATION = 1e8
"""Of a variance by collinearity. The filter loses the digits of its square root."""


def diffuse_states(job: Job) -> Array:
    return np.flatnonzero(state_root(job.state, job.system.n)[:, -1] < 0)


def was_strained(work: Array) -> bool:
    return bool(work[INFLATION] > _MOST_INFLATION)


class Regression(NamedTuple):
    """A record's diffuse states, as `estimate` plus `sources` of unit variance."""

    estimate: Array
    sources: Array
    surprises: Array
    """Of the measurements that are present, at the estimate. `spreads` has their variances."""
    spreads: Array
    freedom: Array
    """The share of each of those that is not spent on the estimate: one less its leverage."""
    end: Array
    """The filter's state after the record."""


def pinned(job: Job, shift: Array, is_blank: bool = False) -> Job:
    """The job with its diffuse states known, and moved by `shift`. A blank one gives only the response to that."""
    n, diffuse, state = job.system.n, diffuse_states(job), job.state.copy()
    state_root(state, n)[diffuse, -1] = 0
    state[MEAN : MEAN + n] *= not is_blank
    state[MEAN + diffuse] += shift
    return job._replace(state=state, z=0 * job.z, u=0 * job.u) if is_blank else job._replace(state=state)


def regress(job: Job) -> Regression | None:
    """None if a measurement is exact given the diffuse states, or they stay unknown."""
    n, diffuse, is_seen = job.system.n, diffuse_states(job), ~np.isnan(job.z)
    count, units = len(diffuse), np.eye(len(diffuse))
    parts = [*(pinned(job, unit, is_blank=True) for unit in units), pinned(job, 0 * units[0])]
    design, work = np.empty((count + 1, is_seen.sum())), new_work(job.system)
    for row, part in zip(design, parts, strict=True):
        work[OWNER] = 0
        try:
            row[:], spreads = (values[is_seen] for values in surprises(part, work))
        except EstimoError:
            return None
    if len(spreads) < count or not spreads.all():
        return None
    white = design / np.sqrt(spreads)
    basis, upper = np.linalg.qr(white.T)
    upper, freedom = upper[:count], np.maximum(1 - squares(basis[:, :count].T), EPSILON)
    if np.linalg.svd(upper[:, :-1] / or_one(lengths(white[:-1])), compute_uv=False)[-1] < 1e-13:
        return None
    solved = solve_triangle(upper[:, :-1], np.column_stack([-upper[:, -1], units]), lower=False).T
    left, end = design[-1] + solved[0] @ design[:-1], parts[-1].state
    log_det = np.log(np.abs(upper.diagonal() * state_root(job.state, n)[diffuse, -1])).sum()
    end[LOGLIK] = -0.5 * np.sum(np.log(2 * np.pi * spreads) + left / spreads * left) - log_det
    responses, root = solved @ [part.state[MEAN : MEAN + n] for part in parts[:-1]], state_root(end, n)
    end[MEAN : MEAN + n] += responses[0]
    root[:, :-1], root[:, -1] = np.linalg.qr(np.vstack([responses[1:], root[:, :-1] * np.sqrt(root[:, -1:])]), "r"), 1
    return Regression(solved[0], solved[1:], left, spreads, freedom, end)

"""Where the Kalman kernels find things in their flat arrays. There are n states and m sensors."""

from typing import Any, NamedTuple

from estimo.inputs import Array
from estimo.kernels.compiling import helper
from estimo.kernels.kalman_rows import TALL, WIDE, at, padded
from estimo.kernels.machine import address, doubles

# A model starts with the numbers of states, sensors and inputs. Then come the place at time 0 and the stride of each
# matrix. Q and R are roots: for each source, a row of loadings and then a weight.
AT_F, AT_Q, AT_B, AT_H, AT_R, AT_D, HEADER = range(3, 17, 2)
# A state goes on with its mean and root, and then with the drift B u, the F and the Q that lead to the next sample.
LOGLIK, TIME, STAYED, MEAN = range(4)
# What a slot keeps of each new covariance: nothing; the variances of the predictions and then the state's covariance,
# or the smoother's factors; the variance of each surprise, given the sensors before it.
NOTHING, COVARIANCE, FACTORS, SURPRISES = range(4)
# Added to one of those: no move follows the last sample; a lone sample is taken twice, so as to arrive at the next;
# the samples will not come again, so a faint sight of a diffuse state, whose rounding would stay, is a fault.
STAY, ARRIVE, ONLINE = 4, 8, 16
STEP, UPDATE, PREDICT = ONLINE, ONLINE + STAY, ONLINE + STAY + ARRIVE
FULL, NOT_FINITE, CONTRADICTED, LOST, FAINT = range(-1, -6, -1)

OWNER = 0
"""The work array starts with its own address while the rest of it is good for the next call."""
FAULT_STEP, FAULT_INDEX = 1, 2
INFLATION, SHRINKAGE = 3, 4
"""The most by which collinearity has multiplied a variance, and by which the smoother has divided one."""
# Counts of steps: laid out, up to 2; with one covariance; with one model and set of sensors; to wait for Cholesky.
AGE, CALM, QUIET, PAUSE = range(5, 9)
# The deviance but for the surprises; the first process noise; whether `base` is made; whether R is, and was, singular.
CONSTANT, FIRST_NOISE, HAS_BASE, IS_SINGULAR, WAS_SINGULAR, SCRATCH = range(9, 15)


class Room(NamedTuple):
    """The work array, as rows `stride` apart with a lane for each of `length` variables.

    Those are the measurements, the state, and for the smoother the sources of the last state.
    """

    n: int
    m: int
    length: int
    stride: int
    head: Any
    basis: Any
    """The loadings of each state."""
    moved: Any
    """Those of each state at the sample before."""
    noises: Any
    """The sources of the process noise, which end at row n, and then those of the sensors."""
    noise_weights: Any
    sources: Any
    weights: Any
    base: Any
    """The covariance that the noises give."""
    joint: Any
    slopes: Any
    """The regressions on each variable, given those before it."""
    spread: Any
    """The variance of each, given those before it."""
    precisions: Any
    seen: Any
    reach: Any
    """How many of the sensors' sources the measurements up to each one load on."""
    exact: Any
    sizes: Any
    prior: Any
    mean: Any
    surprises: Any
    drift: Any
    anchor: Any
    spare: Any


def work_size(n: int, m: int) -> int:
    return SCRATCH + (14 * n + 6 * m + 40) * (m + 2 * n + WIDE)


@helper
def scratch(work: Array) -> Any:
    return doubles((address(work) + 8 * SCRATCH + 63) & -64)


@helper
def divide(work: Array, n: int, m: int, length: int) -> Room:
    stride, most = padded(length), 2 * n + m
    basis = scratch(work)
    sources = at(basis, (n + most) * stride)
    base = at(sources, (most + TALL) * stride)
    slopes = at(base, 2 * (length + TALL) * stride)
    rows = at(slopes, length * stride)
    return Room(
        n,
        m,
        length,
        stride,
        head=doubles(address(work)),
        basis=basis,
        moved=at(basis, n * stride),
        noises=at(basis, 2 * n * stride),
        noise_weights=rows,
        sources=sources,
        weights=at(rows, stride),
        base=base,
        joint=at(base, (length + TALL) * stride),
        slopes=slopes,
        spread=at(rows, 4 * stride),
        precisions=at(rows, 5 * stride),
        seen=at(rows, 6 * stride),
        reach=at(rows, 7 * stride),
        exact=at(rows, 8 * stride),
        sizes=at(rows, 9 * stride),
        prior=at(rows, 10 * stride),
        mean=at(rows, 11 * stride),
        surprises=at(rows, 12 * stride),
        drift=at(rows, 13 * stride),
        anchor=at(rows, 14 * stride),
        spare=at(rows, (n + 16) * stride),
    )


@helper
def record_sizes(n: int, m: int, keep: int) -> tuple[int, int]:
    """The lengths of a row and of a slot. A row has a value for each variable, and then the number of its slot."""
    if keep == FACTORS:
        return m + 2 * n + 1, m + 3 * n * (n + 1)
    return m + n + 1, m + n * n * (keep == COVARIANCE)

"""The likeliest of many known signals in one Gaussian noise, as in PAM, PSK, QAM and orthogonal signalling."""

from math import pi, sqrt

import numpy as np

from estimo.engines.decision.judges import Tally
from estimo.engines.decision.rivals import Rivals
from estimo.engines.gaussian.algebra import EPSILON, lengths
from estimo.inputs import Array
from estimo.lazy import special

_REACH = 40.0
"""In standard deviations. Nothing further from a mean has a probability that a float can hold."""
_ACCURACY, _WIDEST = 1e-12, 1e5
_NODES, _WEIGHTS = np.polynomial.laguerre.laggauss(32)


def likeliest_tally(rivals: Rivals, priors: Array) -> Tally | None:
    """None unless the signals lie in a plane, or are all equally far apart and equally likely."""
    if not (rivals.is_gaussian and (first := rivals.gaussians[0]).is_continuous):
        return None
    if not all(np.array_equal(source.root, first.root) for source in rivals.gaussians):
        return None
    means = np.array([source.mean for source in rivals.gaussians])
    white = first.cov.split((means - first.mean).T).T
    if not (size := lengths(white).max()) < _WIDEST:
        return None
    noise = 1e3 * EPSILON * size
    points = white @ np.linalg.svd(white, full_matrices=False).Vh.T if white.shape[1] > 2 else white
    firsts = dict[bytes, int]()  # rounding must not part signals that were given alike
    points = points[[firsts.setdefault((mean + 0.0).tobytes(), place) for place, mean in enumerate(means)]]
    if np.abs(points[:, 2:]).max(initial=0) <= noise:
        mass, terms = _in_plane(points[:, 0] + 1j * points[:, 1:2].sum(axis=1), np.log(priors))
        return Tally(mass, terms * (_ACCURACY + _REACH * noise))
    gram = points[1:] @ points[1:].T
    if np.ptp(priors) or np.abs(gram / size - size / 2 * (1 + np.eye(len(gram)))).max() > noise:
        return None
    mass = _equidistant(size, rivals.count)
    return Tally(mass, mass * (_ACCURACY + _REACH * noise))


def _equidistant(distance: float, count: int) -> Array:
    """As good as orthogonal: the greatest of independent correlations wins, and only one of them has a mean."""
    lead, step = min(distance / sqrt(2), 2 * _REACH), 1 / 16
    y = step * np.arange(-12 / step, (lead + 12) / step)
    logs = special.log_ndtr(y - lead) + (count - 2) * special.log_ndtr(y) - y * y / 2
    wrong = np.exp(logs).sum() * step / sqrt(2 * pi)
    return np.where(np.eye(count), 1 - (count - 1) * wrong, wrong)


def _in_plane(points: Array, log_priors: Array) -> tuple[Array, Array]:
    """The confusion matrix of complex points in standard noise, and the size of the terms in each entry."""
    mass, terms = np.zeros((2, len(points), len(points)))
    for own in np.flatnonzero(log_priors > -np.inf).tolist():
        offsets = points - points[own]
        if len(corners := _region(offsets, log_priors[own] - log_priors, own)):
            mass[own], terms[own] = _within(corners, offsets)
    return mass.clip(0, 1), terms


def _region(others: Array, leads: Array, own: int) -> Array:
    """The corners, anticlockwise, of where the point at 0 wins. `leads` are its log prior odds against each."""
    distances = np.abs(others)
    if ((distances == 0) & ((leads < 0) | ((leads == 0) & (np.arange(len(leads)) < own)))).any():
        return others[:0]
    corners, is_open = (distances.max() + _REACH) * np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]), distances > 0
    normals, limits = others[is_open].conj() / distances[is_open], (distances / 2 + leads / distances)[is_open]
    while len(corners) and (cutting := np.flatnonzero((normals * corners[:, None]).real.max(axis=0) > limits)).size:
        nearest = cutting[limits[cutting].argmin()]
        corners = _clipped(corners, (normals[nearest] * corners).real - limits[nearest])
        normals, limits = (part[cutting[cutting != nearest]] for part in (normals, limits))
    return corners


def _clipped(corners: Array, excess: Array) -> Array:
    """The part of a convex polygon in which a linear function is not positive."""
    after = (np.arange(len(corners)) + 1) % len(corners)
    crossings = corners + (corners[after] - corners) * (excess / (excess - excess[after]))
    return np.array([corners, crossings]).T[np.array([excess <= 0, excess * excess[after] < 0]).T]


def _within(corners: Array, means: Array) -> tuple[Array, Array]:
    """The probability of a polygon around each mean, and the size of its terms.

    Seen from a mean, each side adds its share of a turn, less the probability of its shadow, as in Craig's formula.
    """
    sides = np.roll(corners, -1) - corners
    corners, sides = corners[sides != 0], sides[sides != 0]
    seen = (corners - means[:, None]) * (sides.conj() / np.abs(sides))
    height, sign, start, stop = np.abs(seen.imag), -np.sign(seen.imag), seen.real, seen.real + np.abs(sides)
    near, far = np.sort(np.abs([start, stop]), axis=0)
    first, second = _shadow(height, near), _shadow(height, far)
    is_facing = start * stop < 0
    shadows = np.where(is_facing, special.ndtr(-height) - first, first) - second
    turns = (sign * (np.arctan2(stop, height) - np.arctan2(start, height))).sum(axis=1) / (2 * pi)
    # They are 0 or 1, unless the mean is on the rim. There they make up for the rounding of the shadows.
    is_close = np.hypot(height, near * ~is_facing).min(axis=1, initial=np.inf) < 1e-3
    turns = np.where(is_close, turns, turns.round())
    return turns - (sign * shadows).sum(axis=1), np.maximum(turns, is_close) + np.abs(shadows).sum(axis=1)


def _shadow(height: Array, along: Array) -> Array:
    """The probability hidden from a mean by the part of a line, at some height, from a place along it to its end."""
    found, squared = np.zeros(height.shape), height**2 + along**2
    is_held = (squared < _REACH**2) & (height > 0)
    h, t = height[at := is_held & (along < 2)], along[at]
    found[at] = special.ndtr(-h) / 2 - special.owens_t(h, t / h)
    # Further along, that difference would cancel.
    h, t, r = height[at := is_held & (along >= 2)], along[at], squared[at]
    fall = 1 / ((r[:, None] + 2 * _NODES) * np.sqrt(t[:, None] ** 2 + 2 * _NODES))
    found[at] = h * np.exp(-r / 2) * (fall @ _WEIGHTS) / (2 * pi)
    return found

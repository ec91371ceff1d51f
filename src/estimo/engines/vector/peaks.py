"""Finding the peaks of each piece of a posterior, by climbing from many places at once."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from estimo.engines.quadrature.panels import row_maximum
from estimo.engines.stencils import climb, stencil
from estimo.engines.vector.space import Space
from estimo.engines.vector.unknowns import POOL
from estimo.inputs import Array

_MOST_PEAKS, _FEW_PEAKS = 160, 6
"""In one piece."""
_MOST_SEARCHES = 8
_NEGLIGIBLE = 45
"""How far below the greatest a peak's log mass may be."""
_MOST_TRIALS = 2**15
"""For each round of one observation's climbs, unless that would leave a piece fewer than two."""


@dataclass
class Peaks:
    """Parallel arrays, in order of piece and then of height."""

    piece: Array
    centre: Array
    frame: Array
    """Lower triangular. It takes a unit normal vector to the peak."""
    height: Array
    """Less the piece's constant."""
    log_mass: Array
    """By Laplace's method, but for a factor that all share."""

    def __len__(self) -> int:
        return len(self.piece)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(getattr(self, part.name)[which] for part in fields(self)))


class Search(NamedTuple):
    peaks: Peaks
    """Those that hold any mass."""
    empty: Array
    """The pieces in which no mass was found at all."""
    unfinished: Array
    """The pieces that may have more peaks."""


def find_peaks(space: Space, every_turn: bool = False) -> Search:
    """Where an angle turns, noise may raise a peak at `every_turn`. Unless all are wanted, a few end the search."""
    most = _FEW_PEAKS if space.chart.has_cycles and not every_turn else _MOST_PEAKS
    if (
        any(step.is_discrete for step in space.chart.steps)
        and not (found := _search(space.smoothed(), most)).empty.size
    ):
        return found
    return _search(space, most)


def _search(space: Space, most: int) -> Search:
    """Where a piece has two peaks it may have many, so the search there goes on until it finds nothing new."""
    size, count, none = space.size, len(space.owner), np.empty(0, np.intp)
    if not size or not count:
        only = Peaks(
            np.arange(count), np.empty((count, size)), np.empty((count, size, size)), np.zeros(count), space.constant
        )
        return Search(only, none, none)
    rng, share = np.random.default_rng(0), count / len(space.data.rows)
    affordable = _MOST_TRIALS / (share * len(stencil(size)))
    starts = int(np.clip(affordable, 2, space.chart.starts))
    pool = _pool(space, int(np.clip(POOL * 8 / share, 64, min(POOL, starts * (32 if starts > 64 else 4) + 32))), rng)
    log = space.log(pool, np.arange(count))
    low, high = np.quantile(pool[:, :64], [0.3, 0.7], axis=1)
    widths = np.where(high > low, (high - low) / 4, 1).T
    # Half of the climbs start at the best places, and half anywhere in the support, where other peaks may be.
    best = np.argsort(-log, axis=0)[: (starts + 1) // 2]
    is_taken = log == -np.inf
    np.put_along_axis(is_taken, best, True, axis=0)
    chosen = np.vstack([best, np.argsort(is_taken, axis=0, kind="stable")[: starts // 2]])
    ends = _climbs(space, np.take_along_axis(pool, chosen[None], axis=1), np.arange(count), widths)
    peaks, known = _distinct(space, *ends), np.ones(count)
    for _ in range(_MOST_SEARCHES):
        counts = np.bincount(peaks.piece, minlength=count)
        if not (busy := np.flatnonzero((counts > known) & (counts < most))).size:
            break
        known, starts = (
            np.maximum(counts, known),
            int(np.clip(4 * affordable * count / len(busy), 8, 32 + 8 * counts.max())),
        )
        # Peaks often combine freely: each unknown takes its value from any of them, or the opposite, or a new one.
        parents = np.searchsorted(peaks.piece, busy) + (rng.random((size, starts, 1)) * counts[busy]).astype(np.intp)
        crossed, kind = peaks.centre[parents, np.arange(size)[:, None, None]], rng.random((size, starts, 1)) * size
        fresh = pool[:, rng.integers(pool.shape[1], size=starts)][..., busy]
        trials = np.where(
            (kind < 0.5) | (np.arange(starts)[:, None] % 4 == 0), fresh, np.where(kind < 0.8, -crossed, crossed)
        )
        ends = [np.concatenate(pair, axis=1) for pair in zip(ends, _climbs(space, trials, busy, widths), strict=True)]
        peaks = _distinct(space, *ends)
    unfinished = np.flatnonzero(np.bincount(peaks.piece, minlength=count) > known)
    return Search(peaks, np.flatnonzero(log.max(axis=0) == -np.inf), unfinished)


def _climbs(space: Space, starts: Array, pieces: Array, widths: Array) -> list[Array]:
    """From coordinates of shape (axis, start, piece): the centres, frames and heights, by any piece and start."""
    size, shape = space.size, (len(space.owner), starts.shape[1])
    ends = [np.zeros((*shape, size)), np.tile(np.eye(size), (*shape, 1, 1)), np.full(shape, -np.inf)]
    rank, column = np.nonzero(space.log(starts, pieces) > -np.inf)
    if len(piece := pieces[column]):
        start = starts[:, rank, column].T
        frame = np.maximum(widths[piece], 1e-12 * np.abs(start))[:, :, None] * np.eye(size)
        for table, part in zip(ends, climb(lambda u, which: space.log(u, piece[which]), start, frame), strict=True):
            table[piece, rank] = part
    return ends


def _pool(space: Space, count: int, rng: np.random.Generator) -> Array:
    """Coordinates to start from. Each unknown is drawn from its prior, far beyond it, near the data or at any scale."""
    rows = space.data.rows
    guesses, values = space.chart.unknowns.guesses(space.data, count), {}
    data = (
        np.hstack([rows.real, rows.imag]) if rows.dtype.kind == "c" else rows if rows.size else np.ones((len(rows), 1))
    )
    for name in space.chart.free:
        noise, kind = rng.standard_normal((count, 1)), rng.random((count, 1))
        near = data[:, rng.integers(data.shape[1], size=count)].T
        near = near * np.where(kind < 0.06, noise, 1) + noise * np.ptp(data, axis=1) / 4
        anywhere = noise * 10.0 ** (rng.uniform(-3, 3, (count, 1)) * rng.choice([0.3, 1, 4], (count, 1)))
        likely = guesses.get(name, anywhere)
        middle = np.sort(likely, axis=0)[count // 2]
        wider = middle + (likely - middle) * rng.choice([1, 1, 1, 1, 4, 30], (count, 1))
        mixed = np.where(kind < 0.2, near, np.where(kind < 0.25, anywhere, wider))
        mixed = np.where(np.arange(count)[:, None] % 2 | (name not in guesses), mixed, likely)
        values[name] = np.broadcast_to(mixed, (count, len(rows)))[:, space.owner]
    return space.enter(values, np.arange(len(space.owner)))


def _distinct(space: Space, centre: Array, frame: Array, height: Array) -> Peaks:
    """From the ends of each piece's climbs, one for each peak."""
    frame = _triangular(frame)
    diagonal = np.diagonal(frame, axis1=2, axis2=3)
    is_sound = np.isfinite(frame).all(axis=(2, 3)) & (diagonal > 0).all(axis=2) & np.isfinite(centre).all(axis=2)
    frame[~is_sound], height = np.eye(space.size), np.where(is_sound, height, -np.inf)
    log_mass = height + np.log(diagonal).sum(axis=2) + space.constant[:, None]
    # A climb that lost its way has a frame that means nothing, so the highest of each piece sets the standard.
    top = np.take_along_axis(log_mass, height.argmax(axis=1)[:, None], axis=1)[:, 0]
    left = log_mass > row_maximum(space.owner, top, len(space.data.rows))[space.owner, None] - _NEGLIGIBLE
    inverse, kept = np.linalg.inv(frame), [np.empty((2, 0), np.intp)]
    while (piece := np.flatnonzero(left.any(axis=1))).size and len(kept) <= _MOST_PEAKS:
        best = np.where(left[piece], height[piece], -np.inf).argmax(axis=1)
        gap = (centre[piece] - centre[piece, best, None])[..., None]
        own, theirs = (np.square(part @ gap).sum(axis=(2, 3)) for part in (inverse[piece, best, None], inverse[piece]))
        left[piece] &= np.maximum(own, theirs / 4) > 2
        row, rank = np.nonzero(left[piece] & (len(kept) < 4))
        if row.size:  # a climb that was stopped by a cliff is no peak: from there, the way to a higher one leads up
            at = piece[row], rank
            toward = centre[at] - gap[row, rank, :, 0] * np.minimum(2 / np.sqrt(theirs[row, rank, None]), 0.5)
            left[at] = space.log(toward.T[:, None], at[0])[0] < height[at]
        kept.append(np.array([piece, best]))
    piece, rank = np.hstack(kept)
    peaks = Peaks(piece, *(part[piece, rank] for part in (centre, frame, height, log_mass)))
    return peaks[np.argsort(piece, kind="stable")]


def _triangular(frame: Array) -> Array:
    """The lower triangular frames of the same ellipsoids, found without squaring them."""
    lower = np.matrix_transpose(np.linalg.qr(np.nan_to_num(frame).mT, mode="r"))
    return lower * np.sign(np.diagonal(lower, axis1=-2, axis2=-1))[..., None, :]

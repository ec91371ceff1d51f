"""Heavy-tailed mixtures that are drawn from by scrambled Sobol points, and fitted to weighted draws."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lazy import LazyModule, special

_qmc = LazyModule("scipy.stats.qmc")
_BITS = 30
_WIDENINGS = ((1.0, 1), (1.5, 8), (3.0, 16))
"""Each bump is also drawn from at these widths, this many times less often, so that no weight grows unchecked."""
_BENDS, _PIVOTS = np.array([[4, 2, 1, 0.5, 4, 4, 2, 2, 1, 1], [0, 0, 0, 0, -2, 2, -1, 1, -1, 1]])
"""The shapes that are tried along each axis: how soon its tails open out, and about which point, which skews them."""


@lru_cache(maxsize=16)
def _net(size: int, count: int) -> Array:
    """Sobol points as integers, in columns."""
    points = _qmc.Sobol(size, bits=_BITS, seed=0).random(count) if size else np.empty((count, 0))
    return np.ascontiguousarray((points * 2**_BITS).astype(np.uint32).T)


def _normals(size: int, scrambles: int, count: int, rng: np.random.Generator) -> Array:
    """By axis, scramble and point. Each scramble flips the digits of one net in its own way."""
    flips = rng.integers(2**_BITS, size=(size, scrambles, 1), dtype=np.uint32)
    return special.ndtri(((_net(size, max(count, 8192))[:, None, :count] ^ flips) + 0.5) / 2**_BITS)


class Bump(NamedTuple):
    """centre + frame z, where each z is bend * sinh((offset + width * normal) / bend)."""

    weight: float
    centre: Array
    frame: Array
    bend: Array
    offset: Array
    width: Array

    @classmethod
    def about(cls, weight: float, centre: Array, frame: Array) -> "Bump":
        none = np.zeros((len(centre), 1))
        return cls(weight, centre, frame, none + _BENDS[0], none, none + 1)

    def fitted(self, u: Array, weights: Array, weight: float) -> "Bump":
        """Few draws move it little."""
        z, size, weights = np.linalg.inv(self.frame) @ (u - self.middle[:, None]), len(u), weights / weights.sum()
        draws = 1 / (weights @ weights)
        trust = draws / (draws + 2 * size + 2)
        unit = self.width * np.cosh(self.offset / self.bend)
        inner = weights * (size + 12) / (12 + np.square(z / unit).sum(axis=0))
        z -= (shift := (z @ inner / inner.sum())[:, None])
        root = np.linalg.cholesky(trust * (z * inner) @ z.T + (1 - trust) * np.diag(unit[:, 0] ** 2))
        ratios = (np.linalg.inv(root) @ z - _PIVOTS[:, None, None]) / _BENDS[:, None, None]
        straight = _BENDS[:, None, None] * np.arcsinh(ratios)
        offsets = straight @ weights
        widths = np.sqrt(trust * (np.square(straight - offsets[..., None]) @ weights) + 1 - trust)
        misfit = np.log(widths) + 0.5 * np.log1p(ratios**2) @ weights + (_PIVOTS != 0)[:, None] * 3 / draws
        best, frame = (misfit.argmin(axis=0), np.arange(size)), self.frame @ root
        centre = self.middle + self.frame @ shift[:, 0] + frame @ _PIVOTS[best[0]]
        return Bump(weight, centre, frame, _BENDS[best[0], None], offsets[best][:, None], widths[best][:, None])

    @property
    def middle(self) -> Array:
        return self.centre + self.frame @ (self.bend * np.sinh(self.offset / self.bend))[:, 0]


class Drawn(NamedTuple):
    u: Array
    """By axis and draw. The draws of each scramble lie together."""
    log: Array
    """The log of the mixture's density, times the number of draws in a scramble."""
    shares: Array
    """Of each bump in that density."""


def draw(bumps: list[Bump], count: float, scrambles: int, rng: np.random.Generator) -> Drawn:
    """About `count` draws in each scramble. Every part of the mixture gets a power of two, as Sobol points need."""
    size, total = len(bumps[0].centre), sum(bump.weight for bump in bumps)
    counts = [
        [2 ** round(np.log2(max(count * bump.weight / total / rarity, 1))) for _, rarity in _WIDENINGS]
        for bump in bumps
    ]
    blocks = []
    for bump, own in zip(bumps, counts, strict=True):
        parts = [wide * _normals(size, scrambles, n, rng) for (wide, _), n in zip(_WIDENINGS, own, strict=True)]
        normals = np.concatenate(parts, axis=2).reshape(size, scrambles * sum(own))
        z = bump.bend * np.sinh(np.clip((bump.offset + bump.width * normals) / bump.bend, -200, 200))
        blocks.append((bump.centre[:, None] + bump.frame @ z).reshape(size, scrambles, sum(own)))
    u = np.concatenate(blocks, axis=2).reshape(size, scrambles * sum(map(sum, counts)))
    logs = np.array([_log_density(bump, own, u) for bump, own in zip(bumps, counts, strict=True)])
    shares = np.exp(logs - (top := logs.max(axis=0)))
    return Drawn(u, top + np.log(shares.sum(axis=0)), shares / shares.sum(axis=0))


def _log_density(bump: Bump, counts: list[int], u: Array) -> Array:
    ratio, size = np.linalg.inv(bump.frame) / bump.bend @ (u - bump.centre[:, None]), len(u)
    stretch = np.sqrt(1 + ratio**2)
    square = np.square(
        (np.copysign(np.log(np.abs(ratio) + stretch), ratio) * bump.bend - bump.offset) / bump.width
    ).sum(axis=0)
    widest = -0.5 * square / _WIDENINGS[-1][0] ** 2
    mixed = sum(
        n / wide**size * np.exp(-0.5 * square / wide**2 - widest)
        for (wide, _), n in zip(_WIDENINGS, counts, strict=True)
    )
    volume = np.log(np.diag(bump.frame) * bump.width[:, 0] * np.sqrt(2 * np.pi)).sum()
    return widest + np.log(mixed) - np.log(stretch).sum(axis=0) - volume


def refitted(bumps: list[Bump], drawn: Drawn, weights: Array, grow: bool) -> list[Bump]:
    """One step of expectation and maximisation. To `grow` is to add a bump where the weights are too high."""
    rank = min(10 * len(drawn.u) + 20, int(np.count_nonzero(weights)))
    weights = np.minimum(weights, np.partition(weights, -rank)[-rank])  # else a few draws would decide everything
    weights, fresh = weights / weights.sum(), []
    for bump, share in zip(bumps, drawn.shares, strict=True):
        mass = share @ weights
        fresh.append(bump.fitted(drawn.u, share * weights, mass) if mass > 1e-3 else bump._replace(weight=1e-3))
    if grow and (excess := np.maximum(weights - 2 * weights.mean(), 0)).any():
        fresh.append(bumps[(drawn.shares @ excess).argmax()].fitted(drawn.u, excess, 0.3))
    return fresh

"""Fitting a mixture of Gaussians by expectation and maximisation, to data of zero mean and unit covariance."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.columns import spans

_SPIKE_VARIANCE = 1e-10
"""Added where a component has none but rounding, so that one on repeated values keeps a density."""
_MOST_OUTLIERS = 50
_STARTS, _SCOUTING_ROWS, _SCOUTING_STEPS, _MOST_STEPS = 8, 2000, 12, 500
_NEARLY_SETTLED, _SETTLED = 0.01, 1e-6
"""The gain in log likelihood at which a climb ends: enough to compare mixtures, and for the one that is chosen."""


class Mixture(NamedTuple):
    weights: Array
    means: Array
    covs: Array
    loglik: float = -np.inf
    """For each row, of the mixture from which this one is one step."""


def _step(columns: Array, mixture: Mixture) -> Mixture | None:
    """None if a component is left with too few rows for a covariance, unless they are outliers: it has the data's."""
    (size, rows), count = columns.shape, len(mixture.weights)
    roots = np.linalg.cholesky(mixture.covs)
    whiteners = np.linalg.inv(roots)
    constants = np.log(mixture.weights) - np.log(np.einsum("kii->ki", roots)).sum(axis=1) - size * np.log(2 * np.pi) / 2
    masses, firsts, seconds, loglik = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size)), 0.0
    for start, stop in spans(0, rows, count * size, 2**15):
        offsets = columns[:, start:stop] - mixture.means[..., None]
        white = whiteners @ offsets
        logs = constants[:, None] - 0.5 * np.einsum("kin,kin->kn", white, white)
        odds = np.exp(np.maximum(logs - (top := logs.max(axis=0)), -300))
        odds /= (total := odds.sum(axis=0))
        weighted = np.multiply(offsets, odds[:, None], out=white)
        loglik += (top + np.log(total)).sum()
        masses += odds.sum(axis=1)
        firsts += weighted.sum(axis=2)
        seconds += weighted @ offsets.swapaxes(1, 2)
    if masses.min() < 0.5:
        return None
    moves, covs = firsts / masses[:, None], seconds / masses[:, None, None]
    variances = np.einsum("kii->ki", covs)
    rounding = 1e-14 * size * variances + 1e-28
    covs -= moves[..., None] * moves[:, None]
    variances += rounding
    variances += _SPIKE_VARIANCE * (np.einsum("kii->ki", np.linalg.cholesky(covs)) ** 2 < 100 * rounding)
    is_sparse = masses < 2 * (size + 1)
    covs[is_sparse] = np.eye(size)
    means = mixture.means + moves
    if (is_sparse & ((means**2).sum(axis=1) < _outlying(size))).any():
        return None
    return Mixture(masses / rows, means, covs, loglik / rows)


def _outlying(size: int) -> float:
    """A squared distance that hardly any Gaussian sample reaches."""
    return 2 * size + 20


def _climb(columns: Array, mixture: Mixture, steps: int, gain: float = _NEARLY_SETTLED) -> Mixture | None:
    mixture = mixture._replace(loglik=-np.inf)
    for _ in range(steps):
        if (better := _step(columns, mixture)) is None or better.loglik - mixture.loglik < gain / columns.shape[1]:
            return better
        mixture = better
    return mixture


def polished(columns: Array, mixture: Mixture) -> Mixture:
    return _climb(columns, mixture, 4 * _steps_for(columns), _SETTLED) or mixture


def _steps_for(columns: Array) -> int:
    return max(_MOST_STEPS * _SCOUTING_ROWS // max(columns.shape[1], _SCOUTING_ROWS), 20)


def _starts(columns: Array, fewer: Mixture, rng: np.random.Generator) -> Iterator[Mixture]:
    """Mixtures of one component more than `fewer`: each of those split in two, and some about rows that lie apart."""
    count, size = len(fewer.weights) + 1, len(columns)
    for place, cov in enumerate(fewer.covs):
        order = np.r_[: count - 1, place]
        weights, means, covs = fewer.weights[order], fewer.means[order], fewer.covs[order]
        move = 0.8 * np.linalg.cholesky(cov) @ _least_normal(columns, fewer, place)
        weights[[place, -1]] /= 2
        means[[place, -1]] += [move, -move]
        covs[[place, -1]] -= np.outer(move, move)
        yield Mixture(weights, means, covs)
    for _ in range(_STARTS):
        centres, squares = list[Array](), np.ones(columns.shape[1])
        while len(centres) < count and squares.any():
            centres.append(columns[:, rng.choice(len(squares), p=squares / squares.sum())])
            fresh = ((columns - centres[-1][:, None]) ** 2).sum(axis=0)
            squares = np.minimum(squares, fresh) if centres[1:] else fresh
        if len(centres) == count:
            yield Mixture(np.full(count, 1 / count), np.array(centres), np.tile(np.eye(size) / count, (count, 1, 1)))


def _least_normal(columns: Array, mixture: Mixture, place: int) -> Array:
    """The direction, in a component's own units, in which the rows nearest to it have the lowest kurtosis."""
    white = np.linalg.solve(np.linalg.cholesky(mixture.covs), columns - mixture.means[..., None])
    squares = (white**2).sum(axis=1)
    is_own = squares.argmin(axis=0) == place
    own = white[place][:, is_own]
    return np.linalg.eigh((own * squares[place, is_own]) @ own.T)[1][:, 0]


def growing_mixtures(columns: Array, rng: np.random.Generator) -> Iterator[Mixture]:
    """The best that is found of 1, 2, ... components, for as long as the rows can carry them."""
    size, rows = columns.shape
    squares = np.einsum("in,in->n", columns, columns)
    outliers = np.flatnonzero(squares > _outlying(size))
    outliers = outliers[np.argsort(-squares[outliers])[:_MOST_OUTLIERS]]
    few = columns[:, np.union1d(rng.permutation(rows)[: max(_SCOUTING_ROWS, 200 * size)], outliers)]
    best: Mixture | None = Mixture(
        np.ones(1), np.zeros((1, size)), np.eye(size)[None], -size * np.log(2 * np.pi * np.e) / 2
    )
    while best:
        yield best
        scouted = filter(None, (_climb(few, start, _SCOUTING_STEPS) for start in _starts(few, best, rng)))
        ranked = sorted(scouted, key=lambda mixture: -mixture.loglik)
        climbed = (_climb(few, mixture, _MOST_STEPS) for mixture in ranked)
        finals = (_climb(columns, mixture, _steps_for(columns)) for mixture in climbed if mixture)
        best = next(filter(None, finals), None)

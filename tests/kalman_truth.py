"""The joint Gaussian of all states and measurements, conditioned one number at a time in many digits."""

from types import SimpleNamespace

import mpmath
import numpy as np


def truth(z, F, H, Q, R, mean, cov, B=None, D=None, u=None, digits=200):
    """Matrices come in full, or as stacks. An infinite variance is taken as a vast one."""
    with mpmath.workdps(digits):
        return _truth(z, F, H, Q, R, mean, cov, B, D, u, mpmath.mpf(10) ** (digits // 3))


def _truth(z, F, H, Q, R, mean, cov, B, D, u, vast):
    is_complex = any(np.iscomplexobj(part) for part in (z, F, H, Q, R, mean, cov, B, D, u))
    kind, half = (complex, 1) if is_complex else (float, 0.5)
    exact = np.vectorize(lambda value: vast if value == np.inf else mpmath.mpmathify(value), [object])
    (steps, m), n = z.shape, len(mean)
    size = n + m

    def at(matrix, t):
        return exact(matrix[t] if matrix.ndim == 3 else matrix)

    def state(t):
        return slice(t * size, t * size + n)

    centre, joint = exact(np.zeros(steps * size)), exact(np.zeros((steps * size,) * 2))

    def add(new, old, matrix, noise, control):
        centre[new] = matrix @ centre[old] + (0 if control is None else control)
        joint[new] = matrix @ joint[old]
        joint[:, new] = joint[new].conj().T
        joint[new, new] = joint[new, old] @ matrix.conj().T + noise

    centre[:n], joint[:n, :n] = exact(mean), exact(cov)
    for t in range(steps):
        if t:
            add(state(t), state(t - 1), at(F, t - 1), at(Q, t - 1), None if B is None else at(B, t - 1) @ u[t - 1])
        add(slice(t * size + n, (t + 1) * size), state(t), at(H, t), at(R, t), None if D is None else at(D, t) @ u[t])

    def moments(t):
        return centre[state(t)].astype(kind), joint[state(t), state(t)].astype(kind)

    filtered, predicted, loglik = [], [], 0
    for t in range(steps):
        places = t * size + n + np.arange(m)
        predicted.append((centre[places].astype(kind), joint[places, places].astype(kind).real))
        for i, value in zip(places, z[t], strict=True):
            if not np.isnan(value) and (variance := joint[i, i].real) > vast**-1.5:
                gain, surprise = joint[:, i] / variance, value - centre[i]
                centre, joint = centre + gain * surprise, joint - np.outer(gain, joint[i])
                counted = variance / vast if variance > vast**0.6 else variance
                loglik -= half * (mpmath.log(mpmath.pi * counted / half) + abs(surprise) ** 2 / variance)
        filtered.append(moments(t))

    def track(pairs):
        means, covs = map(np.array, zip(*pairs, strict=True))
        return SimpleNamespace(mean=means, cov=np.where(np.abs(covs) > float(vast**0.6), np.inf, covs))

    smoothed = track(map(moments, range(steps)))
    return SimpleNamespace(filter=track(filtered), smooth=smoothed, predicted=track(predicted), loglik=float(loglik))


def random_model(rng, n, m, steps, kinds=()):
    """Arguments for a filter, with z and u drawn from it. Entries are eighths, so singular means exactly singular."""

    def draw(*shape):
        real = rng.integers(-8, 9, shape) / 8
        real = real * (rng.random(shape) < 0.6) if "sparse" in kinds else real
        return real + 1j * rng.integers(-8, 9, shape) / 8 if "complex" in kinds else real

    def stack():
        return (steps,) if "varying" in kinds and rng.random() < 0.7 else ()

    def root(size, *lead):
        if "singular" in kinds:
            return draw(*lead, size, rng.integers(size + 1))
        return np.concatenate([draw(*lead, size, size), np.broadcast_to(np.eye(size) / 2, (*lead, size, size))], -1)

    def now(matrix, t):
        return matrix[t] if matrix.ndim == 3 else matrix

    def noise(matrix):
        return matrix @ rng.standard_normal(matrix.shape[1])

    roots = {"Q": root(n, *stack()), "R": root(m, *stack()), "cov": root(n)}
    if "diffuse" in kinds:
        roots["cov"][is_diffuse := rng.random(n) < 0.7] = 0
    model = {"F": draw(*stack(), n, n), "H": draw(*stack(), m, n), "mean": draw(n)}
    model |= {name: part @ part.conj().mT for name, part in roots.items()}
    if "diffuse" in kinds:
        model["cov"][is_diffuse, is_diffuse] = np.inf
    B, D, u = draw(*stack(), n, 2), draw(*stack(), m, 2), draw(steps, 2) * ("inputs" in kinds)
    x, z = model["mean"] + noise(roots["cov"]), []
    for t in range(steps):
        z.append(now(model["H"], t) @ x + now(D, t) @ u[t] + noise(now(roots["R"], t)))
        x = now(model["F"], t) @ x + now(B, t) @ u[t] + noise(now(roots["Q"], t))
    z = np.where(rng.random((steps, m)) < 0.3 * ("missing" in kinds), np.nan, z)
    return (model | {"B": B, "D": D}, z, u) if "inputs" in kinds else (model, z, None)


def error(track, expected):
    """The worst error in a mean or a covariance, in standard deviations. Diffuse states must be known as such."""
    variances = np.diagonal(expected.cov, axis1=1, axis2=2).real
    is_known = variances < np.inf
    if not np.array_equal(track.var < np.inf, is_known):
        return np.inf
    # A state that is known exactly is judged by its size elsewhere.
    sd = np.sqrt(np.abs(np.where(is_known, variances, 0)))
    sd = np.where(sd > 1e-40, sd, 1 + sd.max(axis=0))
    pairs = is_known[:, :, None] & is_known[:, None, :]
    means = np.abs(track.mean - expected.mean) / (sd + 1e-5 * np.abs(expected.mean))
    covs = np.abs(track.cov[pairs] - expected.cov[pairs]) / (sd[:, :, None] * sd[:, None, :])[pairs]
    return max(means[is_known].max(initial=0), covs.max(initial=0))

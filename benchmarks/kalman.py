"""Kalman filters beside statsmodels for whole records, and beside filterpy, OpenCV and fast-kalman sample by sample.

Our time includes building the model and reading the means and covariances. statsmodels has its model built and its
data bound beforehand, and keeps only what we return. `python -m benchmarks.kalman` runs the soak.
"""

from functools import partial
from time import perf_counter

import numpy as np
from scipy import linalg

import estimo as es
from benchmarks.harness import Contest, Workload


def tracker(dt=0.1):
    """Position and velocity in a plane, with the position measured. Several `dt` give stacks."""
    one, dt = np.ones_like(dt), np.asarray(dt)
    F, Q = np.array([[one, dt], [0 * dt, one]]), np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    F, Q = (np.kron(np.eye(2), np.moveaxis(block, (0, 1), (-2, -1))) for block in (F, Q))
    return {"F": F, "H": np.eye(4)[::2].copy(), "Q": Q, "R": np.eye(2) / 4, "mean": np.zeros(4), "cov": np.eye(4)}


def dense(n, m):
    rng = np.random.default_rng(0)
    F, Q, R = rng.standard_normal((n, n)), rng.standard_normal((n, n)), rng.standard_normal((m, 2 * m))
    F *= 0.95 / np.abs(np.linalg.eigvals(F)).max()
    H = rng.standard_normal((m, n))
    return {"F": F, "H": H, "Q": Q @ Q.T / n, "R": R @ R.T / m, "mean": np.zeros(n), "cov": np.eye(n)}


def problem(n, m, steps, missing=0.0, varying=False):
    rng = np.random.default_rng(1)
    model = dense(n, m) if (n, m) != (4, 2) else tracker(rng.uniform(0.05, 0.15, steps) if varying else 0.1)
    z = rng.standard_normal((steps, m))
    return model, np.where(rng.random(z.shape) < missing, np.nan, z)


def record(call, *shape, is_built=False, **options):
    from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

    model, z = problem(*shape, **options)
    peer = kalman_smoother.KalmanSmoother(z.shape[1], len(model["mean"]))
    peer.bind(z)
    peer["selection"] = np.eye(len(model["mean"]))
    for name, theirs in {"F": "transition", "H": "design", "Q": "state_cov", "R": "obs_cov"}.items():
        peer[theirs] = np.moveaxis(model[name], 0, -1) if model[name].ndim == 3 else model[name]
    peer.initialize_known(model["mean"], model["cov"])
    peer.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
    if call == "filter":
        unwanted = "PREDICTED", "GAIN", "SMOOTHING", "STD_FORECAST"
        peer.set_conserve_memory(sum(getattr(kalman_filter, f"MEMORY_NO_{part}") for part in unwanted))

    built = es.filters.Kalman(**model) if is_built else None

    def ours():
        track = getattr(built or es.filters.Kalman(**model), call)(z)
        return np.append(track.mean[len(z) // 2], track.cov[len(z) // 2])

    def theirs():
        result = getattr(peer, call)()
        return np.append(*(getattr(result, f"{call}ed_state{part}")[..., len(z) // 2] for part in ("", "_cov")))

    return Contest(ours, theirs, tolerance=1e-7, unit=1)


def _filterpy(model):
    from filterpy.kalman import KalmanFilter

    peer = KalmanFilter(*model["H"].shape[::-1])
    peer.x, peer.P, peer.F, peer.H, peer.Q, peer.R = (model[name].copy() for name in ("mean", "cov", *"FHQR"))

    def step(z, **matrices):
        peer.update(z)
        estimate = peer.x
        peer.predict(**matrices)
        return estimate

    return step


def _opencv(model):
    import cv2

    peer = cv2.KalmanFilter(*model["H"].shape[::-1], 0, cv2.CV_64F)
    peer.transitionMatrix, peer.measurementMatrix, peer.processNoiseCov, peer.measurementNoiseCov = map(
        model.get, "FHQR"
    )
    peer.errorCovPost = model["cov"].copy()

    def step(z):
        peer.predict()
        return peer.correct(z[:, None])

    return step


def _fast_kalman(model):
    from kalman import LinearKalmanFilter

    flat = (model[name].ravel().tolist() for name in ("mean", "cov", *"FQHR"))
    peer = LinearKalmanFilter(*model["H"].shape[::-1], *flat)

    def step(z):
        peer.update(z)
        return peer.x

    return step


def steps(make_peer, *shape, **options):
    """Peers that predict first start a little differently, which the last estimate has long forgotten."""
    model, z = problem(*shape, **options)
    samples = list(z)
    if options.get("varying"):
        changes = [{"F": F, "Q": Q} for F, Q in zip(model["F"], model["Q"], strict=True)]
        model = tracker()

        def last(step):
            return [step(sample, **change) for sample, change in zip(samples, changes, strict=True)][-1]
    else:

        def last(step):
            return [step(sample) for sample in samples][-1]

    return Contest(lambda: last(es.filters.Kalman(**model).step), lambda: last(make_peer(model)), unit=1)


def pairs(count):
    model, z = problem(4, 2, count)

    def ours():
        kalman = es.filters.Kalman(**model)
        return [(kalman.update(sample), kalman.predict())[0] for sample in z][-1]

    def theirs():
        step = _filterpy(model)
        return [step(sample) for sample in z][-1]

    return Contest(ours, theirs, unit=1)


def fit(count, has_trend):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    noise = np.random.default_rng(2).standard_normal((3, count))
    z = np.cumsum(has_trend * np.cumsum(0.1 * noise[0]) + noise[1]) + 2 * noise[2]
    model = {"F": [[1, 1], [0, 1]], "H": [1, 0]} if has_trend else {"F": 1, "H": 1}
    peer = UnobservedComponents(z, "lltrend" if has_trend else "llevel", use_exact_diffuse=True)
    return Contest(
        lambda: np.roll(es.filters.Kalman(**model, Q=1, R=1).fit(z).params, 1),
        lambda: peer.fit(disp=False, return_params=True),
        tolerance=1e-2,
    )


def soak(total=100_000_000, block=100_000):
    """Track a simulated target. Every other block has gaps, so the covariance is computed afresh at half the steps."""
    rng, model, worst, squares, spent = np.random.default_rng(3), tracker(), 0.0, 0.0, 0.0
    F, H, Q, R = map(model.get, "FHQR")
    settled = linalg.solve_discrete_are(F.T, H.T, Q, R)
    settled -= settled @ H.T @ np.linalg.solve(H @ settled @ H.T + R, H @ settled)
    kalman, state = es.filters.Kalman(**model), np.zeros(4)
    for index in range(total // block):
        noise = rng.standard_normal((block, 4)) @ np.linalg.cholesky(Q).T
        velocity = state[1::2] + np.cumsum(noise[:, 1::2], axis=0)
        position = state[::2] + np.cumsum(0.1 * (velocity - noise[:, 1::2]) + noise[:, ::2], axis=0)
        state = np.column_stack([position[-1], velocity[-1]]).ravel()
        z = position + 0.5 * rng.standard_normal((block, 2))
        z[rng.random(z.shape) < 0.1 * (index % 2)] = np.nan
        before = perf_counter()
        track = kalman.run(z)
        spent += perf_counter() - before
        squares += np.sum((track.mean[:, ::2] - position) ** 2 / track.var[:, ::2])
        worst = worst if index % 2 else max(worst, np.abs(kalman.cov - settled).max() / settled.max())
    ratio = squares / (2 * total)
    print(f"{total:,} steps in {spent:.1f} s. Squared error over variance {ratio:.4f}. Covariance out by {worst:.1e}.")
    return abs(ratio - 1) < 0.01 and worst < 1e-10


def _record(name, target, call, *shape, **options):
    name = f"Kalman {call}{'er' * (call == 'smooth')}, {shape[0]} x {shape[1]}, {shape[2]:,} steps{name}"
    return Workload(name, "statsmodels", target, partial(record, call, *shape, **options))


def _steps(name, peer, make_peer, *shape, **options):
    name = f"Kalman `step`, {shape[0]} x {shape[1]}, {shape[2]:,} calls{name}"
    return Workload(name, peer, 2, partial(steps, make_peer, *shape, **options))


WORKLOADS = [
    _record("", 15, "filter", 4, 2, 100_000),
    _record(", 10% missing", 2, "filter", 4, 2, 100_000, missing=0.1),
    _record(", F and Q varying", 2, "filter", 4, 2, 100_000, varying=True),
    _record("", 2, "filter", 1, 1, 100_000),
    _record("", 2, "filter", 30, 10, 5000),
    _record(", 10% missing", 2, "filter", 30, 10, 5000, missing=0.1),
    _record(", 10% missing", 2, "filter", 100, 10, 500, missing=0.1),
    _record(", 10% missing", 2, "filter", 3, 60, 2000, missing=0.1),
    _record("", None, "filter", 4, 2, 50),
    _record(", both models built beforehand", 2, "filter", 4, 2, 50, is_built=True),
    _record("", 2, "smooth", 4, 2, 100_000),
    _record(", 10% missing", 2, "smooth", 4, 2, 100_000, missing=0.1),
    _record(", 10% missing", 2, "smooth", 30, 10, 2000, missing=0.1),
    _record(", both models built beforehand", 2, "smooth", 4, 2, 50, is_built=True),
    _steps("", "filterpy", _filterpy, 4, 2, 2000),
    _steps("", "OpenCV", _opencv, 4, 2, 2000),
    _steps("", "fast-kalman", _fast_kalman, 4, 2, 2000),
    _steps("", "fast-kalman", _fast_kalman, 1, 1, 2000),
    _steps("", "filterpy", _filterpy, 30, 10, 2000),
    _steps(", each with its F and Q", "filterpy", _filterpy, 4, 2, 2000, varying=True),
    Workload("Kalman `update` and `predict`, 4 x 2, 2,000 calls of each", "filterpy", 2, partial(pairs, 2000)),
    Workload("Kalman fit, local level, 100 steps", "statsmodels", 2, partial(fit, 100, False)),
    Workload("Kalman fit, local trend, 10,000 steps", "statsmodels", 2, partial(fit, 10_000, True)),
]

if __name__ == "__main__":
    raise SystemExit(not soak())

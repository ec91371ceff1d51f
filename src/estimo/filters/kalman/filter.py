"""The Kalman filter that users hold."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from estimo.errors import ModelError, listing
from estimo.filters.kalman import passes
from estimo.filters.kalman.fitted import KalmanFit
from estimo.filters.kalman.fitting import fit_variances
from estimo.filters.kalman.gains import Gains, gains_in, work_with
from estimo.filters.kalman.matrices import clear_roundings, count_states, read, read_start, square
from estimo.filters.kalman.passes import NONE, Job, new_work, prepare
from estimo.filters.kalman.records import filter_record, smooth_record
from estimo.filters.kalman.single import Single
from estimo.filters.kalman.system import System, build, new_state, state_root
from estimo.filters.kalman.track import Track, as_single, fits_single, forecast
from estimo.inputs import Array, read_only
from estimo.kernels.kalman import advancer
from estimo.kernels.kalman_layout import COVARIANCE, LOGLIK, MEAN, ONLINE, OWNER, PREDICT, STEP, TIME, UPDATE

_DOUBLE, _FLOATS = np.dtype(float), (float, np.float64)
_UNUSED = {"step": (), "update": ("F", "Q", "B"), "predict": ("H", "R", "D")}
_MODES = {"step": STEP, "update": UPDATE, "predict": PREDICT}


def _matrix(name: str) -> Any:
    def get(self: "Kalman") -> Array | None:
        return read_only(self._model.matrix(name)) if name in self._model.places else None

    return property(get, doc=f"{name}, as a matrix or a stack of them. To change it for one call, pass {name}= there.")


class Kalman:
    """The Kalman filter and smoother of a linear Gaussian model, real or complex:

        x[t+1] = F x[t] + B u[t] + w[t]     w has the covariance Q
        z[t]   = H x[t] + D u[t] + v[t]     v has the covariance R

    `mean` and `cov` describe x[0], before z[0] is seen. A variance of inf, or no `cov`, is an exact diffuse start.
    A number stands for a multiple of the identity, and a vector for the diagonal of F, Q, R or cov. A matrix that
    varies has time as a first axis. NaN in z marks a missing measurement.

    `filter`, `smooth` and `fit` take a whole record, and change nothing. `run`, `step`, `update` and `predict` carry
    the state from call to call, and take other matrices as keywords for that call alone.
    """

    __slots__ = ("_first", "_model", "_single", "_state", "_system", "_work")

    def __init__(
        self, F: Any, H: Any, Q: Any, R: Any, mean: Any = None, cov: Any = None, *, B: Any = None, D: Any = None
    ) -> None:
        arrays = read({"F": F, "H": H, "Q": Q, "R": R, "mean": mean, "cov": cov, "B": B, "D": D})
        n, is_complex = count_states(arrays), any(array.dtype.kind == "c" for array in arrays.values())
        self._model, self._first = build(arrays, n, is_complex, {}, 0), new_state(*read_start(arrays, n, is_complex))
        if state_root(self._first, self._model.n)[:, -1].min() < 0:
            clear_roundings(self._model.part("F"), self._model.part("H"))
        self.reset()

    F, H, Q, R, B, D = (_matrix(name) for name in "FHQRBD")

    def _record(self, z: Any, u: Any) -> Job:
        return prepare(self._model, self._first, z, u, {}, "record")

    def filter(self, z: Any, u: Any = None) -> Track:
        """Each state given the measurements up to its own. z has a row for each sample."""
        job = self._record(z, u)
        return Track("filter", job, *filter_record(job))

    def smooth(self, z: Any, u: Any = None) -> Track:
        """Each state given all the measurements."""
        job = self._record(z, u)
        return Track("smoother", job, *smooth_record(job))

    def fit(self, z: Any, u: Any = None, *, vary: str | Iterable[str] = ("Q", "R")) -> KalmanFit:
        """The noise variances of greatest likelihood. `vary` names matrices, or single variances such as "Q[1,1]".

        The variances in the model are only a start. Zeros stay, and correlated noises are scaled together.
        """
        job = self._record(z, u)
        found, fitted = fit_variances(job, [vary] if isinstance(vary, str) else list(vary)), Kalman.__new__(Kalman)
        fitted._model, fitted._first = found.system, job.state
        fitted.reset()
        return KalmanFit(fitted, found)

    def reset(self) -> None:
        """Go back to before the first sample."""
        self._use(self._model, self._first.copy())

    def _use(self, system: System, state: Array) -> None:
        self._system, self._state, self._work = system, state, new_work(system)
        self._single: Single | None = None

    def _prepare(self, z: Any, u: Any, matrices: Mapping[str, Any], call: str) -> tuple[Job, Array]:
        job = prepare(self._system, self._state, z, u, matrices, call)
        return job, self._work if job.system is self._system else new_work(job.system)

    def _commit(self, job: Job) -> None:
        if job.system.is_complex and not self._system.is_complex:
            self._use(self._system.as_complex(), job.state.copy())
        elif job.system is not self._system:
            self._work[OWNER] = 0
        self._state[...] = job.state

    def _take(self, z: Any, u: Any, matrices: Mapping[str, Any], call: str) -> Array:
        if matrices and (idle := matrices.keys() & _UNUSED[call]):
            raise ModelError(
                f"{call} makes no use of {listing(sorted(idle))}. F, Q and B go to predict, and H, R and D to update."
            )
        single = self._single = self._single or Single(self._system, self._state, self._work)
        if single.take(z, u, matrices, mode := _MODES[call]):
            return single.mean.copy()
        job, work = self._prepare(z, u, matrices, call)
        if (fault := advancer()(job.system.packed, job.state, work, job.z[0], job.u[0], NONE, NONE, mode)) < 0:
            passes.refuse(fault, work, job.system, job.z, job.u)
        self._commit(job)
        mean = self.mean
        return as_single(mean) if job.is_single and fits_single(mean) else mean

    def run(self, z: Any, u: Any = None, **matrices: Any) -> Track:
        """Filter a block of samples. Any split into blocks gives the same estimates."""
        job, work = self._prepare(z, u, matrices, "block")
        job.state[LOGLIK] = 0
        track = Track("filter", job, *passes.forward(job, COVARIANCE, work, ONLINE), self._system if matrices else None)
        if len(job.z):
            before = self.loglik
            self._commit(job)
            self._state[LOGLIK] += before
        return track

    def step(self, z: Any, u: Any = None, **matrices: Any) -> Array:
        """Filter one sample, and return the estimate of its state. It does the work of `update` and then `predict`."""
        if u is None and not matrices and (single := self._single) is not None:
            # The commonest calls of all, in as few operations as can be.
            packed, state, work = single.given
            if type(z) is ndarray:
                if (
                    z.shape == single.shape
                    and z.dtype is _DOUBLE
                    and single.advance(packed, state, work, z.ravel(), NONE, NONE, NONE, STEP) >= 0
                ):
                    return single.mean.copy()
            elif type(z) in _FLOATS and single.shape == (1,):
                single.z[0] = z
                if single.advance(packed, state, work, single.z, NONE, NONE, NONE, STEP) >= 0:
                    return single.mean.copy()
        return self._take(z, u, matrices, "step")

    def update(self, z: Any, u: Any = None, **matrices: Any) -> Array:
        """Take in a measurement without moving on in time, and return the estimate. H may have any number of rows."""
        return self._take(z, u, matrices, "update")

    def predict(self, u: Any = None, **matrices: Any) -> Array:
        """Move on by one sample, and return the estimate."""
        return self._take(None, u, matrices, "predict")

    def forecast(self, steps: int, u: Any = None, **matrices: Any) -> Track:
        """The next `steps` samples, with nothing more measured. The filter is left as it is."""
        return forecast(self._system, self._state, steps, u, matrices)

    @property
    def mean(self) -> Array:
        """The latest estimate of the state."""
        mean = self._state[MEAN : MEAN + self._system.n].copy()
        return mean.view(complex) if self._system.is_complex else mean

    @property
    def cov(self) -> Array:
        """The covariance of `mean`."""
        return square(state_root(self._state, self._system.n), self._system.is_complex)

    @property
    def loglik(self) -> float:
        """The log density of all the measurements since the start or `reset`."""
        return float(self._state[LOGLIK])

    def __getstate__(self) -> tuple[System, Array, System, Array, Gains | None]:
        return self._model, self._first, self._system, self._state, gains_in(self._system, self._work)

    def __setstate__(self, saved: tuple[System, Array, System, Array, Gains | None]) -> None:
        self._model, self._first, system, state, gains = saved
        self._use(system, state.copy())
        self._work = work_with(gains, system, state)

    def __repr__(self) -> str:
        system = self._system
        n, m, inputs = (count // system.pair for count in (system.n, system.m, system.inputs))
        return f"Kalman(states={n}, sensors={m}, inputs={inputs}, sample={int(self._state[TIME])})"

"""Kalman filters with their state, their tracks and their fitted noise. A complex model is kept as a real one."""

from typing import Any

import numpy as np

from estimo.filters.kalman import system as systems
from estimo.filters.kalman.filter import Kalman
from estimo.filters.kalman.fitted import KalmanFit
from estimo.filters.kalman.fitting import Variances
from estimo.filters.kalman.gains import Gains, gains_in
from estimo.filters.kalman.system import System
from estimo.filters.kalman.track import Track
from estimo.inputs import Array
from estimo.kernels.kalman_layout import LOGLIK, MEAN, STAYED, TIME
from estimo.saving.arrays import integers, reals, spreads
from estimo.saving.fields import COUNT, FIGURE, FLAG, TEXT, choice, list_of, mapping, optional, require
from estimo.saving.table import Kind, Saved, assembled, direct, part, result

_MATRICES = {"F": "F", "Q": "Q_root", "B": "B", "H": "H", "R": "R_root", "D": "D"}


def _matrices(system: System) -> dict[str, Any]:
    found = {field: system.part(name) if name in system.places else None for name, field in _MATRICES.items()}
    return found | {"first_samples": {name: times.start for name, times in system.stacks.items()}}


def _system(f: Saved) -> System:
    parts = {name: matrix for name, field in _MATRICES.items() if (matrix := getattr(f, field)) is not None}
    m, n = f.H.shape[-2:]
    require(m and n and f.Q_root.shape[-1] == n + 1 and f.R_root.shape[-1] == m + 1, "a root has the wrong shape")
    require(all(matrix.ndim <= 3 and matrix.shape[-1] for matrix in parts.values()), "a matrix has the wrong shape")
    require(f.first_samples.keys() == {name for name in parts if parts[name].ndim == 3}, "a stack has no first sample")
    require(max(f.first_samples.values(), default=0) < 2**40, "a stack starts too late")
    require(min(f.Q_root[..., -1].min(initial=0), f.R_root[..., -1].min(initial=0)) == 0, "a variance is negative")
    system = systems._pack(parts, f.first_samples, f.is_complex)
    require(not (n % system.pair or m % system.pair or system.inputs % system.pair), "a complex value lacks a part")
    return system


_SYSTEM = part(
    Kind(
        "state_space",
        System,
        {"is_complex": FLAG, "F": reals("... n n"), "H": reals("... m n"), "Q_root": reals("... n *")}
        | {"R_root": reals("... m *"), "B": optional(reals("... n inputs")), "D": optional(reals("... m inputs"))}
        | {"first_samples": mapping(COUNT)},
        _system,
        _matrices,
    )
)
_ARRAYS = {"mean": "n", "root": "n *", "drift": "n", "next_F": "n n", "next_Q_root": "n *"}


def _views(state: Array, n: int) -> dict[str, Array]:
    shapes = [(n,), (n, n + 1), (n,), (n, n), (n, n + 1)]
    pieces = np.split(state[MEAN:], np.cumsum(list(map(np.prod, shapes))))
    return {name: piece.reshape(shape) for name, piece, shape in zip(_ARRAYS, pieces, shapes, strict=False)}


def _moment(pair: tuple[System, Array]) -> dict[str, Any]:
    system, state = pair
    head = {"system": system, "loglik": state[LOGLIK], "sample": int(state[TIME]), "stayed": state[STAYED]}
    return head | _views(state, system.n)


def _state(f: Saved) -> tuple[System, Array]:
    n = f.system.n
    require(f.root.shape == f.next_Q_root.shape == (n, n + 1), "the state does not fit the model")
    require(all(times.start <= f.sample <= times.stop for times in f.system.stacks.values()), "the sample has no model")
    state = systems.new_state(f.mean, f.root)
    state[[LOGLIK, TIME, STAYED]] = f.loglik, f.sample, f.stayed
    for name, view in _views(state, n).items():
        view[...] = getattr(f, name)
    return f.system, state


_STATE = part(
    Kind(
        "kalman_state",
        tuple,
        {"system": _SYSTEM, "sample": COUNT, "stayed": FLAG, "loglik": FIGURE}
        | {name: reals(axes) for name, axes in _ARRAYS.items()},
        _state,
        _moment,
    )
)


_GAINS = direct(
    "kalman_gains",
    Gains,
    counts=integers("4", -(2**53)),
    constant=FIGURE,
    slopes=reals("all all", False),
    spread=reals("all", False),
    precisions=reals("m", False),
    seen=reals("m"),
    sizes=reals("all", False),
    anchor=reals("*", False),
)


def _filter(found: Kalman) -> dict[str, Any]:
    now = {"now": (found._system, found._state), "gains": gains_in(found._system, found._work)}
    return {"start": (found._model, found._first)} | now


def _kalman(f: Saved) -> Kalman:
    if gains := f.gains:
        n, m = f.now[0].n, f.now[0].m
        require((len(gains.spread), len(gains.seen)) == (n + m, m), "the gains do not fit the model")
        require(np.isin(gains.seen, (0, 1)).all() and 0 <= gains.counts[0] <= 2, "the gains are out of range")
    found = Kalman.__new__(Kalman)
    found.__setstate__((*f.start, *f.now, gains))
    return found


def _samples(track: Track) -> dict[str, Any]:
    system, rows, slots = track._system, track._rows, track._slots
    n, m = system.n, system.m
    return {
        "of": track._kind,
        "end": track._end,
        "is_single": track._is_single,
        "predicted": rows[:, :m],
        "mean": rows[:, m:-1],
        "index": rows[:, -1].astype(np.int64),
        "predicted_var": slots[:, :m],
        "cov": slots[:, m:].reshape(-1, n, n),
    }


def _track(f: Saved) -> Track:
    system, n, m = f.end[0], f.mean.shape[1], f.predicted.shape[1]
    require(n == system.n and m and not m % system.pair, "the track does not fit the model")
    require(f.index.max(initial=-1) < len(f.cov), "an index has no covariance")
    rows, slots = (
        np.column_stack([f.predicted, f.mean, f.index]),
        np.hstack([f.predicted_var, f.cov.reshape(-1, n * n)]),
    )
    held = {"rows": rows, "slots": slots, "kept": {}, "is_single": f.is_single}
    return assembled(Track, kind=f.of, system=system._replace(m=m), end=f.end, **held)


KINDS = [
    Kind(
        "kalman",
        Kalman,
        {"start": _STATE, "now": _STATE, "gains": optional(part(_GAINS))},
        _kalman,
        _filter,
    ),
    Kind(
        "kalman_fit",
        KalmanFit,
        {"kalman": result(Kalman), "names": list_of(TEXT, "p", list), "params": spreads("p")}
        | {"stderr": spreads("p"), "loglik": FIGURE},
        lambda f: KalmanFit(f.kalman, Variances(f.kalman._model, f.names, f.params, f.stderr, f.loglik)),
    ),
    Kind(
        "track",
        Track,
        {"of": choice("filter", "smoother", "forecast"), "is_single": FLAG, "end": _STATE}
        | {"mean": reals("samples n", False), "predicted": reals("samples m", False), "index": integers("samples")}
        | {"cov": reals("distinct n n", False), "predicted_var": reals("distinct m", False)},
        _track,
        _samples,
    ),
]

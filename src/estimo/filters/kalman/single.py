"""One real sample at a time, where the general checks would take ten times as long as the arithmetic."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimo.engines.gaussian.algebra import EPSILON
from estimo.filters.kalman.matrices import COVARIANCES
from estimo.filters.kalman.passes import NONE
from estimo.filters.kalman.system import System
from estimo.inputs import Array, is_finite
from estimo.kernels.kalman import advancer
from estimo.kernels.kalman_layout import AGE, MEAN, UPDATE
from estimo.kernels.kalman_roots import factorise

_PLAIN = (np.ndarray, list, tuple, float, int, np.float64)


def _fill(room: Array, value: Any) -> bool:
    """Copy in a value, if it is plainly doubles or integers of the right shape."""
    if type(value) not in _PLAIN:
        return False
    try:
        array = np.asarray(value)
    except ValueError:
        return False
    if array.dtype.char not in "dlq" or (array.shape != room.shape and (array.ndim or room.size > 1)):
        return False
    room[...] = array
    return True


class Single:
    """Changes the state in place. Whatever it cannot do, faults included, it leaves untouched for the general route."""

    __slots__ = ("_changed", "_rooms", "_system", "_u", "advance", "given", "mean", "shape", "z")

    def __init__(self, system: System, state: Array, work: Array) -> None:
        self._system, self.z, self._u = system, np.empty(system.m), np.zeros(system.inputs)
        self.advance, self.given, self.mean = advancer(), (system.packed, state, work), state[MEAN : MEAN + system.n]
        self.shape = self.z.shape if not (system.inputs or system.is_complex or system.stacks) else None
        """Of a sample that needs nothing more."""
        self._changed, self._rooms = NONE, dict[str, tuple[Array, Array]]()

    def _change(self, matrices: Mapping[str, Any]) -> bool:
        if not self._rooms:
            system = self._system._replace(packed=self._system.packed.copy())
            self._changed = system.packed
            for name, part in ((name, system.part(name)) for name in system.places):
                self._rooms[name] = np.empty((len(part),) * 2) if name in COVARIANCES else part, part.ravel()
        self._changed[...] = self._system.packed
        for name, value in matrices.items():
            if name not in self._rooms:
                return False
            room, flat = self._rooms[name]
            if not _fill(room, value):
                return False
            if factorise(room.ravel(), len(room), EPSILON, flat) >= 0 if name in COVARIANCES else not is_finite(flat):
                return False
        return True

    def take(self, z: Any, u: Any, matrices: Mapping[str, Any], mode: int) -> bool:
        system, (packed, state, work) = self._system, self.given
        if system.is_complex or (system.stacks and matrices) or not system.covers(state):
            return False
        if z is None:
            self.z.fill(np.nan)
        elif not _fill(self.z, z):
            return False
        if u is None:
            if system.inputs and (mode != UPDATE or "D" in system.places):
                return False
            self._u.fill(0)
        elif not (system.inputs and _fill(self._u, u)):
            return False
        if not matrices:
            return bool(self.advance(packed, state, work, self.z, self._u, NONE, NONE, mode) >= 0)
        work[AGE] = 0
        is_done = (
            self._change(matrices) and self.advance(self._changed, state, work, self.z, self._u, NONE, NONE, mode) >= 0
        )
        work[AGE] = 0
        return bool(is_done)

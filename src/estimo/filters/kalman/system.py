"""A state-space model and a state, each as the one flat array that the kernels take."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError, ModelError, suggest
from estimo.filters.kalman.matrices import (
    COVARIANCES,
    as_pairs,
    convert,
    from_pairs,
    read,
    root_as_pairs,
    shaped,
    square,
)
from estimo.inputs import Array
from estimo.kernels.kalman_layout import HEADER, MEAN, TIME
from estimo.kernels.kalman_rows import WIDE

NAMES = ("F", "Q", "B", "H", "R", "D")
"""In the order of the kernel's header. The first three lead from one sample to the next."""


class System(NamedTuple):
    """`n`, `m` and `inputs` count real numbers: two for each complex one."""

    packed: Array
    n: int
    m: int
    inputs: int
    is_complex: bool
    places: dict[str, tuple[int, tuple[int, ...]]]
    """Where in `packed` each matrix that was given starts, and its shape."""
    stacks: dict[str, range]
    """The times that each varying matrix covers."""

    @property
    def pair(self) -> int:
        return 1 + self.is_complex

    def part(self, name: str) -> Array:
        start, shape = self.places[name]
        return self.packed[start : start + prod(shape)].reshape(shape)

    def matrix(self, name: str) -> Array:
        """In the form in which it was given."""
        if name in COVARIANCES:
            return square(self.part(name), self.is_complex)
        return from_pairs(self.part(name)) if self.is_complex else self.part(name).copy()

    def as_complex(self) -> "System":
        parts = {name: (root_as_pairs if name in COVARIANCES else as_pairs)(self.part(name)) for name in self.places}
        return _pack(parts, {name: times.start for name, times in self.stacks.items()}, True)

    def replaced(self, arrays: Mapping[str, Array], time: int, steps: int) -> "System":
        """With other matrices for so many steps from `time`."""
        kept = {name: self.part(name) for name in self.places if name not in arrays}
        for name in kept.keys() & self.stacks.keys():
            kept[name] = kept[name][time - self.stacks[name].start :][:steps]
        return build(arrays, self.n // self.pair, self.is_complex, kept, time)

    def covers(self, state: Array) -> bool:
        """Whether the matrices go on to the state's next sample."""
        return not self.stacks or all(state[TIME] < times.stop for times in self.stacks.values())

    def lacks_last_move(self, time: int, steps: int, whole: Any, may_lack: bool) -> bool:
        """Whether the matrices stop at the last sample. Those named in `whole` must not go on beyond it."""
        lacks = False
        for name, times in self.stacks.items():
            count, is_move = times.stop - time, name in NAMES[:3] and may_lack
            if count < steps - is_move or (count > steps and name in whole):
                since = f" from sample {time} on" * (time > 0)
                raise DataError(
                    f"{name} has {count} matrices{since}, but {steps} samples need one each"
                    f"{', or one for each move between them' * is_move}."
                    + f" Pass {name}= to this call."
                    * (count == 0)
                )
            lacks |= count < steps
        return lacks


def read_changes(given: Mapping[str, Any]) -> dict[str, Array]:
    for name in given:
        if name not in NAMES:
            raise ModelError(f"The model has no matrix {name}. {suggest(name, NAMES)}")
    return read(given)


def build(arrays: Mapping[str, Array], n: int, is_complex: bool, kept: Mapping[str, Array], time: int) -> System:
    """From the user's matrices, and others that are converted already. Stacks start at `time`."""
    parts, pair = dict(kept), 1 + is_complex
    for name in NAMES:
        m = parts["H"].shape[-2] // pair if name in "RD" else 0
        inputs = parts["B"].shape[-1] // pair if name == "D" and "B" in parts else None
        sides = {"F": (n, n), "Q": (n, n), "B": (n, None), "H": (None, n), "R": (m, m), "D": (m, inputs)}[name]
        reason = f"H is {m} by {n}" + f" and B is {n} by {inputs}" * bool(inputs) if m else f"the state has length {n}"
        if name in arrays:
            parts[name] = convert(shaped(arrays[name], name, *sides, reason), name, is_complex)
        elif name not in parts and name not in "BD":
            raise ModelError(f"{name} is needed, and None was given.")
        elif (
            m
            and name in parts
            and (parts[name].shape[-2] != m * pair or inputs not in (None, parts[name].shape[-1] // pair))
        ):
            raise ModelError(f"Give a new {name} too, since now {reason}.")
    return _pack(parts, {name: time for name, part in parts.items() if part.ndim == 3}, is_complex)


def _pack(parts: Mapping[str, Array], starts: Mapping[str, int], is_complex: bool) -> System:
    m, n = parts["H"].shape[-2:]
    inputs = next((parts[name].shape[-1] for name in "BD" if name in parts), 0)
    header, places, end = [n, m, inputs], {}, HEADER + sum(part.size for part in parts.values())
    # The zeros at the end stand for an absent B or D.
    packed, place = np.empty(end + (n + m) * inputs + WIDE), HEADER
    packed[end:] = 0
    for name in NAMES:
        if (part := parts.get(name)) is None:
            header += [end, 0]
            continue
        stride = prod(part.shape[1:]) if name in starts else 0
        header += [place - stride * starts.get(name, 0), stride]
        packed[place : place + part.size].reshape(part.shape)[...] = part
        places[name], place = (place, part.shape), place + part.size
    packed[:HEADER] = header
    stacks = {name: range(start, start + len(parts[name])) for name, start in starts.items()}
    return System(packed, n, m, inputs, is_complex, places, stacks)


def new_state(mean: Array, root: Array) -> Array:
    """A state that is about to be measured: the move that leads to the next sample does nothing."""
    n = len(mean)
    return np.concatenate(
        [np.zeros(MEAN), mean, root.ravel(), np.zeros(n), np.eye(n).ravel(), np.zeros(root.size + 2 * WIDE)]
    )


def state_root(state: Array, n: int) -> Array:
    return state[MEAN + n : MEAN + n * (n + 2)].reshape(n, n + 1)


def state_as_complex(state: Array, n: int) -> Array:
    head, mean, root, drift, F, Q, slack = np.split(state, np.cumsum([MEAN, n, n * n + n, n, n * n, n * n + n]))
    root, Q = (root_as_pairs(part.reshape(n, n + 1)) for part in (root, Q))
    parts = head, (mean + 0j).view(float), root, (drift + 0j).view(float), as_pairs(F.reshape(n, n)), Q, slack
    return np.concatenate(parts, axis=None)

"""One pass of the kernels over some samples: reading them, making room, and turning faults into errors."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from estimo.errors import DataError, PrecisionError
from estimo.filters.kalman.system import NAMES, System, read_changes, state_as_complex
from estimo.inputs import Array, as_numbers
from estimo.kernels import kalman_layout as lay
from estimo.kernels.kalman import advancer
from estimo.kernels.kalman_rows import WIDE
from estimo.kernels.kalman_sources import MOST

NONE = np.empty(0)
_FIRST_ROOM = 2**27
"""How many numbers are set aside for covariances at first. Memory that is never written to costs nothing."""


class Job(NamedTuple):
    """Samples, with the model and a copy of the state that they meet."""

    system: System
    state: Array
    z: Array
    u: Array
    stays: bool
    """No move follows the last sample."""
    is_single: bool

    def copy(self) -> "Job":
        return Job(self.system, self.state.copy(), *self[2:])

    def part(self, first: int, stop: int, state: Array) -> "Job":
        stays = self.stays and stop == len(self.z)
        return self._replace(state=state, z=self.z[first:stop], u=self.u[first:stop], stays=stays)


def _read(values: Any, name: str) -> tuple[Array, Any]:
    """An array, and the pandas index if there is one."""
    if isinstance(values, np.ndarray | np.generic | list | tuple | float | int | complex):
        return as_numbers(values, name), None
    from estimo.lstsq.columns import Columns

    columns = Columns(values, name)
    block = columns.block(0, columns.rows)
    if (columns.rounding > 1e-8).all():
        block = block.astype(np.complex64 if columns.is_complex else np.float32)
    return block[:, 0] if columns.flat else block, columns.index


def _rows(array: Array, name: str, count: int, is_complex: bool, is_sample: bool) -> Array:
    """A row of real numbers for each sample."""
    if is_sample and not array.size == count == max(array.shape, default=1):
        raise DataError(f"{name} has shape {array.shape}, but one sample has {count} values. For several, call run.")
    is_flat = array.ndim < 2 and (count == 1 or array.size in (0, count))
    if not (is_sample or is_flat or array.shape[1:] in ((count,), (count, 1))):
        hint = " Transpose it." * (array.ndim == 2 and len(array) == count)
        raise DataError(
            f"{name} has shape {array.shape}, but must be (samples, {count}), with a column for each "
            f"{'row of H' if name == 'z' else 'input'}.{hint}"
        )
    rows = np.require(array, complex if is_complex else float, ["C", "A"]).reshape(-1, count)
    if is_complex and (is_missing := np.isnan(rows)).any():
        rows = np.where(is_missing, complex(np.nan, np.nan), rows)
    return rows.view(float)


def prepare(system: System, state: Array, z: Any, u: Any, changes: Mapping[str, Any], call: str) -> Job:
    """`call` is "record", "block", "step", "update", "predict", or "forecast", for which z counts the steps."""
    arrays, time, is_sample = read_changes(changes), int(state[lay.TIME]), call in ("step", "update", "predict")
    steps, z = (z, None) if call == "forecast" else (1, z)
    if z is None and not (is_sample or call == "forecast"):
        raise DataError("z is needed, and None was given. NaN marks a missing measurement.")
    (z, index), (u, u_index) = ((None, None) if v is None else _read(v, name) for name, v in (("z", z), ("u", u)))
    if not system.is_complex and any(part is not None and part.dtype.kind == "c" for part in (z, u, *arrays.values())):
        system, state = system.as_complex(), state_as_complex(state, system.n)
    if arrays:
        system = system.replaced(arrays, time, steps if z is None else z.size)
    is_single = z is not None and z.dtype.char in "efF"
    if z is None:
        z = np.full((steps, system.m), np.nan)
    else:
        z = _rows(z, "z", system.m // system.pair, system.is_complex, is_sample)
    steps, may_lack = len(z), call in ("record", "forecast", "update")
    stays = system.lacks_last_move(time, steps, NAMES if call == "record" else arrays, may_lack) or call == "update"
    if u is None:
        if system.inputs and steps and ("D" in system.places or not (may_lack and steps == 1)):
            raise DataError("The model has inputs, so u is needed. Give u=0 if there were none.")
        return Job(system, state.copy(), z, np.zeros((steps, system.inputs)), stays or system.inputs > 0, is_single)
    if not system.inputs:
        raise DataError("u was given, but the model has no B or D through which it could act.")
    count = system.inputs // system.pair
    u = _rows(u if u.ndim else np.full((steps, count), u), "u", count, system.is_complex, is_sample)
    if not len(u) <= steps <= len(u) + (may_lack and "D" not in system.places):
        raise DataError(f"u has {len(u)} rows, but {steps} are needed: one for each sample.")
    if index is not None and u_index is not None and not is_sample and not index[: len(u_index)].equals(u_index):
        raise DataError("z and u have different pandas indexes. Align them, or pass arrays to match rows by position.")
    if len(u) < steps:
        u, stays = np.vstack([u, np.zeros(system.inputs)]), True
    return Job(system, state.copy(), z, u, stays, is_single)


def new_work(system: System) -> Array:
    work = np.empty(lay.work_size(system.n, system.m))
    work[lay.OWNER] = 0
    return work


def refuse(fault: int, work: Array, system: System, z: Array, u: Array) -> NoReturn:
    step, index = int(work[lay.FAULT_STEP]), int(work[lay.FAULT_INDEX])
    z, u = z.reshape(-1, system.m), u.reshape(-1, system.inputs or 1)
    for name, values, is_wrong in (("z", z, np.isinf(z)), ("u", u, ~np.isfinite(u))):
        if is_wrong.any():
            row, column = np.argwhere(is_wrong)[0]
            advice = "NaN marks a missing measurement." if name == "z" else "Inputs must be known at every sample."
            raise DataError(f"{name}[{row}, {column // system.pair}] is {values[row, column]}. {advice}")
    which = f"sensor {index // system.pair}" if index < system.m else f"state {(index - system.m) // system.pair}"
    if fault == lay.CONTRADICTED:
        raise DataError(
            f"At sample {step}, {which} contradicts the model, by which its value was already known exactly. "
            "Give it some noise in R, or the states some in Q."
        )
    if fault == lay.FAINT:
        raise PrecisionError(
            f"At sample {step}, {which} can hardly tell some diffuse states apart, and their rounding would stay in "
            "all later estimates. Give a large finite cov, or pass the whole record to filter."
        )
    if fault == lay.LOST:
        raise PrecisionError(
            f"At sample {step}, the estimate of {which} is the small difference of numbers so large that its digits "
            "are lost. That comes of a start that is far out, of a diffuse state that the first samples barely see, or "
            "of a long gap under an unstable F. Give a rough mean and a finite cov, or start after the gap."
        )
    what = f"At sample {step}, the variance of {which} passes {MOST:g}" if index >= 0 else "The estimates overflow"
    raise PrecisionError(f"{what}. Remove or measure any state that F lets grow without limit, or change the units.")


def with_room(fill: Callable[[Array], int], steps: int, size: int) -> tuple[int, Array]:
    """Once the covariance settles, samples share a slot. So room for them all is made only if it is needed."""
    for count in (min(steps, _FIRST_ROOM // size + 1), steps):
        if (used := fill(slots := np.empty(count * size + WIDE))) != lay.FULL:
            break
    return used, slots if 2 * used > count else slots[: max(used, 0) * size + WIDE].copy()


def tables(rows: Array, width: int, slots: Array, size: int, used: int) -> tuple[Array, Array]:
    """Views that leave out the slack, which kernels may still read."""
    return rows[:-WIDE].reshape(-1, width), slots[: max(used, 0) * size].reshape(-1, size)


def forward(job: Job, keep: int, work: Array, flags: int = 0) -> tuple[Array, Array]:
    """The kernel's rows and slots. It brings the job's state up to date."""
    system, steps = job.system, len(job.z)
    width, size = lay.record_sizes.py_func(system.n, system.m, keep)
    rows, mode = np.empty(steps * width + WIDE), keep + flags + lay.STAY * job.stays
    given = system.packed, job.state, work, job.z.ravel(), job.u.ravel(), rows
    used, slots = with_room(lambda room: advancer()(*given, room, mode), steps, size)
    if used < 0:
        refuse(used, work, system, job.z, job.u)
    return tables(rows, width, slots, size, used)


def surprises(job: Job, work: Array) -> tuple[Array, Array]:
    """What is new in each measurement, given all before it, and the variance of that. It is negative if diffuse."""
    rows, slots = forward(job, lay.SURPRISES, work)
    m = job.system.m
    return rows[:, :m], slots.take(rows[:, -1].astype(np.intp), axis=0)

"""Adaptive filters: their settings, and every part of their state by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimo.filters import frequency
from estimo.filters.gradient import LMS, NLMS
from estimo.filters.online import AdaptiveFilter
from estimo.filters.recursive import RLS
from estimo.inputs import Array
from estimo.kernels import adaptive as common
from estimo.kernels import rls_factors as rls
from estimo.kernels.bierman import entry
from estimo.kernels.lms import REFERENCE
from estimo.saving.arrays import numbers, reals, spreads
from estimo.saving.fields import COUNT, FIGURE, REAL, SIZE, TEXTS, Field, optional, real, require, whole
from estimo.saving.table import Kind, Saved

_SIGNAL, _POWERS = numbers("*", finite=False), spreads("*")
# Where each part lies: a single number by its place, and an array by its row among the vectors or the reals.
_NUMBERS = {
    "samples": (common.SAMPLES, COUNT),
    "period": (common.PERIOD, whole(1)),
    "phase": (common.PHASE, COUNT),
    "peak": (common.PEAK, SIZE),
    "error_energy": (common.ERROR_ENERGY, SIZE),
    "desired_energy": (common.DESIRED_ENERGY, SIZE),
    "reference": (REFERENCE, SIZE),
    "tonal_periods": (frequency._TONAL, COUNT),
    "unseen": (rls.UNSEEN, COUNT),
    "cost": (rls.COST, FIGURE),
    "memory": (rls.WEIGHT, real(0)),
    "wary": (rls.WARY, whole(-1)),
}
_VECTORS = {
    "weights": common.WEIGHTS,
    "delay_line": common.LINE,
    "anchor_weights": common.ANCHOR,
    "block_desired": frequency._DESIRED,
    "block_output": frequency._OUTPUT,
    "squares": rls.SQUARES,
    "trusted_weights": rls.TRUSTED,
}
_REALS = {
    "level": common.LEVEL,
    "power": common.POWER,
    "last_power": common.LAST_POWER,
    "earlier_power": common.EARLIER_POWER,
    "pause": common.PAUSE,
    "spectrum": frequency._SPECTRUM,
    "first_information": rls.START,
    "prior_information": rls.PRIOR,
    "information": rls.INFORMATION,
    "measured_information": rls.MEASURED,
}
_FIELDS = dict.fromkeys(_VECTORS, _SIGNAL) | dict.fromkeys(_REALS, _POWERS) | {"pause": reals("7", finite=False)}
_FIELDS |= {name: field for name, (_, field) in _NUMBERS.items()} | {"weights": numbers("*"), "factor": numbers("*")}
_SHARED = "weights delay_line samples period phase peak "
_GUARDS = "anchor_weights error_energy desired_energy level power last_power earlier_power pause "


def _length(found: Any, name: str) -> int:
    """How much of its row a part takes. The rest is padding."""
    width, block = found._layout.width, getattr(found, "block", 0)
    if name in ("level", "power", "last_power", "earlier_power"):
        return 1 + (width if isinstance(found, RLS) else 1)
    if name == "delay_line" and block:
        return int((-(-found.taps // block) + 1) * block * (found.channels or 1))
    spectrum = 2 * block if found._vectors.dtype.kind == "c" else block + 1
    return int({"pause": 7, "block_desired": block, "block_output": block, "spectrum": spectrum}.get(name, width))


def _place(found: AdaptiveFilter, name: str) -> tuple[Array, Any]:
    if name in _NUMBERS:
        return found._reals, (0, _NUMBERS[name][0])
    if name == "factor":
        return found._vectors[rls.FACTOR :].ravel(), entry(*np.triu_indices(found._layout.width, 1))
    matrix, row = (found._vectors, _VECTORS[name]) if name in _VECTORS else (found._reals, _REALS[name])
    return matrix, (row, slice(_length(found, name)))


def _kind(name: str, of: Callable[..., Any], parts: str, **settings: Field) -> Kind:
    settings = {"taps": whole(1), "channels": optional(whole(1)), **settings}
    state = {name: _FIELDS[name] for name in (_SHARED + parts).split()}

    def take(found: AdaptiveFilter) -> dict[str, Any]:
        values = {name: matrix[at] for name in state for matrix, at in [_place(found, name)]}
        counts = {name: int(values[name]) for name in state if state[name].dump is COUNT.dump}
        return (
            values | counts | found._settings() | {"leakage": getattr(found, "leakage", 0), "signals": found._signals}
        )

    def build(f: Saved) -> AdaptiveFilter:
        require(len(f.weights) == f.taps * (f.channels or 1), "it needs a weight for each tap and channel")
        found = of(**{name: getattr(f, name) for name in settings})
        longest = found._reals[0, rls.LONGEST_PERIOD if of is RLS else common.PERIOD]
        require(f.phase < f.period <= longest and (of is RLS or f.period == longest), "it has the wrong period")
        require(f.phase % getattr(f, "block", 1) == 0, "the phase must be a whole number of blocks")
        require(f.signals is None or len(f.signals) == 1 + (f.channels or 1), "signals must name each input and d")
        found._signals = f.signals
        found._hold_as(f.weights.dtype)
        for name in state:
            matrix, at = _place(found, name)
            values = np.asarray(getattr(f, name))
            require(values.shape == np.shape(matrix[at]), f"{name} must have {np.size(matrix[at])} values")
            require(np.can_cast(values.dtype, matrix.dtype), f"{name} is complex, and the weights are not")
            matrix[at] = values
        return found

    assert isinstance(of, type)
    return Kind(name, of, settings | state | {"signals": optional(TEXTS)}, build, take)


_OF_RLS = "factor information measured_information first_information prior_information unseen cost memory squares "
_OF_BLOCKS = "reference block_desired block_output spectrum tonal_periods"
KINDS = [
    _kind("lms", LMS, "", step=REAL, leakage=REAL),
    _kind("nlms", NLMS, _GUARDS + "reference", step=REAL),
    _kind(
        "rls",
        RLS,
        _GUARDS + _OF_RLS + "trusted_weights wary",
        forgetting=REAL,
        p0=optional(REAL),
        noise_var=optional(REAL),
    ),
    _kind("frequency_nlms", frequency.FrequencyNLMS, _GUARDS + _OF_BLOCKS, step=REAL, block=whole(1)),
]

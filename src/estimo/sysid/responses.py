"""Curves that a model gives with their confidence bands: responses in time and frequency, and convergence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from estimo.inputs import Array, read_only
from estimo.lazy import pyplot
from estimo.results import Result, Table, axes, band, literal_legend, plain, show, trace


@dataclass(frozen=True, repr=False)
class Curves(Result):
    """The first axis of each array runs along the curves. `names` label the others, flattened."""

    names: tuple[str, ...]
    """A label for each curve."""
    level: float
    """The probability that the band covers the truth, at each point by itself."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                read_only(value)

    @classmethod
    def of(cls, reach: Callable[[], Array], **known: Any) -> Self:
        """From the fields that are quick to find. `reach` gives that of the band, when a limit is first read."""
        curves = object.__new__(cls)
        vars(curves).update(known, _find_reach=reach)
        curves.__post_init__()
        return curves

    def _reach(self) -> Array:
        """Once it is known, the model and its record are let go."""
        reach = vars(self)["_find_reach"]()
        vars(self)["_find_reach"] = reach.view
        return reach

    def _later(self, name: str) -> dict[str, Array]:
        """This field, and any that come with it."""
        values, reach = vars(self)["values"], self._reach()
        return {"low": values - reach, "high": values + reach}

    def __getattr__(self, name: str) -> Array:
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        with np.errstate(all="ignore"):  # a limit that overflows is infinite
            found = self._later(name)
        vars(self).update({key: read_only(value) for key, value in found.items()})
        return found[name]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the finished curves, and nothing of the record."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def to_dict(self) -> dict[str, Any]:
        return plain({field.name: getattr(self, field.name) for field in fields(self)})

    def _summary(self, title: str, axis: str, along: Array, values: Array, low: Array, high: Array) -> Table:
        rows = [
            [name, along[k], *(part.reshape(len(along), -1)[k, j] for part in (values, low, high))]
            for j, name in enumerate(self.names)
            for k in np.unique(np.linspace(0, len(along) - 1, 6).astype(int))
        ]
        return Table(title, ["", axis, "estimate", f"{self.level:.0%} low", f"{self.level:.0%} high"], rows)

    def _draw(self, ax: Any, along: Array, *parts: Array, names: Sequence[str] = ()) -> Any:
        lines = []
        for value, low, high in zip(*(part.reshape(len(along), -1).T for part in parts), strict=True):
            lines += trace(ax, along, value)
            band(ax, along, low, high, color=lines[-1].get_color(), alpha=0.25)
        return legend(ax, lines, names or self.names)


def legend(ax: Any, lines: Sequence[Any], names: Sequence[str]) -> Any:
    if 0 < len(lines) <= 16:
        literal_legend(ax, lines, map(show, names))
    return ax


@dataclass(frozen=True, repr=False)
class TimeResponse(Curves):
    """With several signals, the further axes are output and input."""

    kind: str
    """Either "step" or "impulse"."""
    times: Array
    """From 0, in steps of `dt`."""
    values: Array
    """The response at each of `times`, in units of the output for a unit of the input."""
    low: Array
    """The lower limit of `values`."""
    high: Array
    """Their upper limit."""

    def _table(self) -> Table:
        return self._summary(f"{self.kind.title()} response", "time", self.times, self.values, self.low, self.high)

    def plot(self, ax: Any = None) -> Any:
        """Draw each response within its band. Returns the axes."""
        return self._draw(axes(ax, "time", f"{self.kind} response"), self.times, self.values, self.low, self.high)


@dataclass(frozen=True, repr=False)
class FrequencyResponse(Curves):
    """A model's gain and phase by frequency, with pointwise bands."""

    frequencies: Array
    """In cycles per unit of time: Hz if `dt` is in seconds."""
    values: Array
    """The complex gain at each frequency. With several signals, the further axes are output and input."""
    magnitude: Array
    """The size of `values`, as a ratio and not in decibels."""
    low: Array
    """The lower limit of `magnitude`."""
    high: Array
    """Its upper limit."""
    phase: Array
    """In degrees, unwrapped along the frequencies."""
    phase_low: Array
    """The lower limit of `phase`."""
    phase_high: Array
    """Its upper limit."""

    def _later(self, name: str) -> dict[str, Array]:
        if name == "phase":
            return {name: np.degrees(np.unwrap(np.angle(self.values), axis=0))}
        along, across = self._reach()
        turn = np.degrees(np.minimum(across / (self.magnitude + 1e-300), np.pi))
        limits = {"low": np.maximum(self.magnitude - along, 0), "high": self.magnitude + along}
        return limits | {"phase_low": self.phase - turn, "phase_high": self.phase + turn}

    def _table(self) -> Table:
        return self._summary("Magnitude response", "frequency", self.frequencies, self.magnitude, self.low, self.high)

    def plot(self, ax: Any = None) -> Any:
        """Draw the Bode diagram, on a pair of axes. Returns them."""
        gain, phase = pair = pyplot.subplots(2, sharex=True, layout="constrained")[1] if ax is None else ax
        self._draw(axes(gain, "", "magnitude"), self.frequencies, self.magnitude, self.low, self.high).loglog()
        axes(phase, "frequency (cycles per unit of time)", "phase in degrees")
        self._draw(phase, self.frequencies, self.phase, self.phase_low, self.phase_high)
        phase.set_xscale("log")
        return pair


@dataclass(frozen=True, repr=False)
class Convergence(Curves):
    """The parameters from the first `samples` of the record, by length and parameter."""

    samples: Array
    """The length of each start of the record that was fitted."""
    values: Array
    """The estimates, with a row for each length and a column for each of `names`."""
    low: Array
    """The lower limits of `values`."""
    high: Array
    """Their upper limits."""

    def _table(self) -> Table:
        return self._summary("Estimates from a growing record", "N", self.samples, self.values, self.low, self.high)

    def plot(self, ax: Any = None) -> Any:
        """Draw the coefficients, without the offset, whose level would dwarf them. Returns the axes."""
        shown = [k for k, name in enumerate(self.names) if not name.endswith("offset")] or [0]
        parts = (part[:, shown] for part in (self.values, self.low, self.high))
        ax = self._draw(
            axes(ax, "samples used", "estimate"), self.samples, *parts, names=[self.names[k] for k in shown]
        )
        ax.set_xscale("log")
        return ax

"""What running an adaptive filter gives."""

from typing import Any

import numpy as np

from estimo.inputs import Array, read_only
from estimo.results import Result, Table, axes, plain


def mean_square(signal: Array) -> float:
    """The power of a signal, summed in double precision without overflow."""
    return float(np.sum(np.square(np.abs(signal) / np.sqrt(len(signal)), dtype=float))) if len(signal) else 0.0


def decibels(power: Any, reference: Any = 1.0) -> Any:
    with np.errstate(all="ignore"):
        return 10 * (np.log10(power) - np.log10(reference))


class Filtered(Result):
    """The output of a filter for a block, and its error before each update."""

    __slots__ = ("_error", "_history", "_output", "_title")

    def __init__(self, title: str, output: Array, error: Array, history: Array | None) -> None:
        self._title, self._output, self._error = title, read_only(output), read_only(error)
        self._history = None if history is None else read_only(history)

    @property
    def output(self) -> Array:
        """The filter's output at each sample, from the weights before their update."""
        return self._output

    @property
    def error(self) -> Array:
        """d - output."""
        return self._error

    @property
    def history(self) -> Array | None:
        """The weights after each sample, if `run` was asked for them."""
        return self._history

    def to_dict(self) -> dict[str, Any]:
        return plain({"output": self._output, "error": self._error, "history": self._history})

    def _table(self) -> Table:
        rows = []
        for name, part in (("all", slice(None)), ("last quarter", slice(3 * len(self._error) // 4, None))):
            error = self._error[part]
            power, desired = mean_square(error), mean_square(self._output[part] + error)
            rows.append([name, len(error), power, decibels(desired, power)])
        return Table(self._title, ["part", "samples", "mean square error", "dB under d"], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw the learning curve: the power of the error over at most 500 stretches. Returns the axes."""
        ax = axes(ax, "sample", "error power (dB)")
        edges = np.linspace(0, len(self._error), min(500, -(-len(self._error) // 8)) + 1).astype(int)
        ax.plot(edges[1:], decibels([mean_square(part) for part in np.split(self._error, edges[1:])[:-1]]))
        return ax

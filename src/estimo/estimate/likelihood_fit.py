"""The result of maximising a likelihood."""

from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from estimo.engines.likelihood.profiles import fall_at, interval
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tasks import Task
from estimo.engines.problems.base import Observations
from estimo.errors import DataError, listing, suggest
from estimo.inputs import Array, as_probability, read_only
from estimo.model import Model, problem_of
from estimo.results import Result, Table, axes, band, plain, show, trace

_MOST_SHOWN = 6


class LikelihoodFit(Result):
    """Maximum-likelihood estimates and how far to trust them. Leading axes are those of the batch of data sets."""

    def __init__(self, task: Task, data: Observations, found: Summits, model: Model) -> None:
        vars(self).update(_task=task, _data=data, _found=found, _count=len(problem_of(model).labels), _model=model)

    _task: Task
    _data: Observations
    _found: Summits
    _count: int
    _model: Model

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A fit cannot be changed, so {name} cannot be set.")

    def _shaped(self, array: Array) -> Array:
        return read_only(array.reshape((*self._data.shape, *array.shape[1:])))

    def _for_targets(self, array: Array) -> Array:
        is_complex = any(len(places) > 1 for places in self._task.places[: self._count])
        return self._shaped(array if is_complex else array.real)

    @property
    def names(self) -> list[str]:
        """The targets, in the order of `params`."""
        return list(self._task.names[: self._count])

    @property
    def params(self) -> Array:
        """The estimates of the targets, on the last axis. Complex if any target is."""
        return self._for_targets(self._task.values(self._found.point)[:, : self._count])

    @property
    def others(self) -> MappingProxyType[str, Any]:
        """The estimates of the unknown parameters that are not targets, by name."""
        values = self._task.values(self._found.point)
        pairs = list(zip(self._task.names, self._task.places, values.T, strict=True))[self._count :]
        return MappingProxyType({n: self._shaped(v if p[1:] else v.real)[()] for n, p, v in pairs})

    @property
    def loglik(self) -> Any:
        """The log likelihood at the estimates, with all its constants."""
        return self._shaped(self._found.height)[()]

    @cached_property
    def _cov(self) -> Array:
        """Of the real coordinates."""
        with np.errstate(all="ignore"):
            return self._task.covariance(self._data.rows, self._found.point)

    @cached_property
    def _named_cov(self) -> Array:
        cov, places = self._cov, self._task.places
        if len(places) == cov.shape[1]:
            return cov
        first, last = [part[0] for part in places], [part[-1] for part in places]
        turn = np.array([1j * (len(part) > 1) for part in places])
        cov = cov[:, first] + turn[:, None] * cov[:, last]
        return cov[:, :, first] + turn.conj() * cov[:, :, last]

    @property
    def cov(self) -> Array:
        """The targets' part of the inverse of the observed information. NaN where `stderr` is."""
        return self._for_targets(self._named_cov[:, : self._count, : self._count])

    @property
    def _stderr(self) -> Array:
        return np.sqrt(self._named_cov.diagonal(0, 1, 2).real)

    @property
    def stderr(self) -> Array:
        """The classical standard errors. Where the theory behind one fails it is NaN, and `notes` says so."""
        return self._shaped(self._stderr[:, : self._count])

    @property
    def notes(self) -> list[str]:
        """What the numbers do not show."""
        found, notes = self._found, []
        if names := [
            name for name, errors in zip(self._task.names, self._stderr.T, strict=True) if np.isnan(errors).any()
        ]:
            notes.append(
                f"No classical standard error applies to {listing(names)}: regularity fails at an end of the "
                "support or of the range, at a kink, or for a whole number. Any other error takes it as known."
            )
        if (found.outcome == Outcome.NOT_UNIQUE).any():
            notes.append("The maximum is not unique.")
        if found.has_spike.any():
            notes.append("The likelihood has a degenerate peak or limit elsewhere. This is its best proper maximum.")
        return notes

    def _limits(self, places: list[list[int]], level: float) -> Array:
        stderr, task = np.sqrt(np.einsum("cii->ci", self._cov)), self._task
        ends = np.repeat(self._found.point[:, None], 2, axis=1)
        with np.errstate(all="ignore"):
            for place in (place for part in places for place in part if len(ends)):
                ends[:, :, place] = interval(task, self._data.rows, self._found, stderr[:, place], place, level)
            return task.values(ends).swapaxes(1, 2)

    def conf_int(self, level: float = 0.95) -> Array:
        """Profile-likelihood intervals for the targets, with the lower and upper limits on a last axis.

        For a complex target, the real and the imaginary parts of the limits bound its own.
        """
        limits = self._limits(self._task.places[: self._count], as_probability(level, "level"))
        return self._for_targets(limits[:, : self._count])

    def to_dict(self) -> dict[str, Any]:
        keys = ("names", "params", "stderr", "cov", "loglik", "notes")
        return plain({key: getattr(self, key) for key in keys} | {"others": dict(self.others)})

    def _table(self) -> Table:
        title, task = f"Maximum likelihood from {listing(self._model.observed)}", self._task
        values, count = task.values(self._found.point), len(self._data.rows)
        if self._data.shape:
            rows = [[row, *values[row], self._found.height[row]] for row in range(min(count, _MOST_SHOWN))]
            return Table(f"{title}, {count} data sets", ["data set", *task.names, "loglik"], rows, self.notes)
        rows = []
        for name, places, value, stderr in zip(task.names, task.places, values[0], self._stderr[0], strict=True):
            rows.append(
                [name, show(value if places[1:] else value.real, stderr), "none" if np.isnan(stderr) else stderr]
            )
        notes = [f"log likelihood {show(self.loglik)}", *self.notes]
        return Table(title, ["unknown", "estimate", "stderr"], rows, notes)

    def plot(self, ax: Any = None, name: str | None = None) -> Any:
        """Draw the profile log likelihood of one unknown, by default the first target, and mark its 95% interval.

        For a batch, draw its estimate from each data set, within two standard errors.
        """
        task, found = self._task, self._found
        if name is not None and name not in task.names + task.coordinates:
            raise DataError(f"{name} is not an unknown of the model. {suggest(str(name), task.names)}")
        place = (
            task.coordinates.index(name)
            if name in task.coordinates
            else task.places[task.names.index(name or task.names[0])][0]
        )
        estimates, stderr = found.point[:, place], np.sqrt(self._cov[:, place, place])
        if len(estimates) != 1:
            (dots,) = trace(ax := axes(ax, "data set", task.coordinates[place]), None, estimates, ".")
            band(ax, None, estimates - 2 * stderr, estimates + 2 * stderr, color=dots.get_color(), step="mid")
            return ax
        centre = estimates[0]
        with np.errstate(all="ignore"):
            wide, ends = (interval(task, self._data.rows, found, stderr, place, level)[0] for level in (0.999, 0.95))
            reach = 4 * np.nan_to_num(stderr[0], nan=abs(centre) + 1)
            wide = np.where(np.isfinite(wide), wide, centre + np.array([-reach, reach]))
            values = np.union1d(*(np.linspace(centre, end, 31) for end in wide))
            values = np.unique(np.round(values)) if task.is_whole[place] else values
            points = np.where(np.arange(found.point.shape[1]) == place, values[:, None], found.point)
            falls, _ = fall_at(task, self._data.rows, found, np.zeros(len(values), np.intp), place, points)
        ax = axes(ax, task.coordinates[place], "profile log likelihood")
        ax.plot(values, found.height[0] - falls, "o" if task.is_whole[place] else "-")
        ax.axvspan(*np.clip(ends, *wide), alpha=0.15)
        return ax

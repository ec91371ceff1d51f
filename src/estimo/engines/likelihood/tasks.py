"""A model's likelihood as something to maximise, whichever way the model was given."""

from abc import ABC, abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from estimo.engines.gaussian.likelihood import generalised_least_squares
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.likelihood import scalar
from estimo.engines.likelihood.families import has_one_peak, moment_hints
from estimo.engines.likelihood.maximiser import maximiser_for
from estimo.engines.likelihood.samples import Sample
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.tape import Data
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density
from estimo.errors import ModelError, NoEstimate, listing
from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import INDEX, nodes, substitute, symbol
from estimo.models.likelihood import likelihood
from estimo.models.specification import shown


class Task(ABC):
    """Points have a real coordinate for each of `coordinates`. A complex unknown has two, one after the other."""

    names: tuple[str, ...]
    """The targets, and then the other unknowns."""
    coordinates: tuple[str, ...]
    places: list[list[int]]
    """The coordinates of each name."""
    is_whole: list[bool]
    line: Problem | None = None
    """If a table over scalar observations may pay, a problem whose density is the likelihood."""

    @abstractmethod
    def solve(self, rows: Array, start: Array | None, search: bool) -> Summits:
        """The rows after one that has no maximum may be left undone."""

    @abstractmethod
    def covariance(self, rows: Array, point: Array) -> Array: ...

    @abstractmethod
    def profile(self, rows: Array, which: Array, place: int, points: Array) -> Summits:
        """The best of the other coordinates with one held, from these points, each for the row `which` says."""

    @abstractmethod
    def limits(self, rows: Array, point: Array) -> tuple[Array, Array, Array]:
        """The bounds of each coordinate, and whether it lies on one that the data set."""

    def values(self, point: Array) -> Array:
        """The value of each name, on a last axis."""
        if len(self.names) == len(self.coordinates):
            return point
        parts = [point[..., place[0]] + (1j * point[..., place[1]] if place[1:] else 0) for place in self.places]
        return np.stack(parts, axis=-1)


def task_for(problem: Problem) -> Task:
    if isinstance(problem, TextProblem):
        return TextTask(problem)
    if isinstance(problem, FrozenProblem):
        return _FrozenTask(problem)
    if isinstance(problem, GaussianProblem):
        return _GaussianTask(problem)
    raise ModelError(
        "Maximum likelihood needs the likelihood apart from the prior, and a joint log density does not part them. "
        "If the function is the log likelihood alone, es.estimate.map maximises it."
    )


class TextTask(Task):
    def __init__(self, problem: TextProblem) -> None:
        self._problem, spec = problem, problem.spec
        if not problem.variables:
            raise ModelError(
                "The model observes nothing. Add an observation, such as x ~ Normal(s, 1), or pass observed=."
            )
        found = likelihood(spec, problem.targets, problem.variables)
        if records := [name for name in found.unknowns if name.endswith(INDEX)]:
            hint = f'Give it as constants={{"{shown(records[0])}": [...]}}, or give it a distribution.'
            raise spec.places[records[0]].error(f"the list {shown(records[0])} has no values", hint)
        self.names, self._tables = found.unknowns, found.values
        # A name that is the whole mean of a complex normal is complex too, unless it is compared with something.
        laws = (factor.source for factor in spec.factors if factor.kind == "complex")
        means = {law.values[0].value for law in laws if isinstance(law, Named)} - {*spec.kinds}
        means -= {name for node in nodes([found.log]) if node.op == "guard" for name in node.symbols}
        paired = [name for name in self.names if name in found.complex_symbols | means]
        parts = {name: [f"re({name})", f"im({name})"] if name in paired else [name] for name in self.names}
        self.coordinates = tuple(part for name in self.names for part in parts[name])
        self.places = [[self.coordinates.index(part) for part in parts[name]] for name in self.names]
        log = substitute(found.log, {name: symbol(parts[name][0]) + 1j * symbol(parts[name][1]) for name in paired})
        is_tame = has_one_peak(spec, log, self.names, problem.variables) and spec.definitions.keys().isdisjoint(
            self.names
        )
        hints = tuple(hint for hint in moment_hints(spec, problem.variables) if hint.symbols <= log.symbols)
        self.maximiser = maximiser_for(log, self.coordinates, found.discrete, found.complex_symbols, is_tame, hints)
        self._sample = Sample.of(spec, self.coordinates, problem.variables)
        self.is_whole = [name in self.maximiser.discrete for name in self.coordinates]
        region = self.maximiser.region
        guards = (piece.expr for piece in [*(piece for _, piece in region.bounds), *region.margins, *region.others])
        used = region.body.symbols.union(*(e.symbols for e in guards if not e.symbols.isdisjoint(problem.variables)))
        if absent := [name for name in self.names if used.isdisjoint(parts[name])]:
            raise NoEstimate(
                f"{listing(absent)} is not identifiable: the distribution of {listing(problem.observed)} does not "
                "depend on it. Observe something that does, or give it a value in constants."
            )
        if problem.is_scalar and len(self.coordinates) == 1 and not is_tame and not self._tables:
            self.line = _Line(problem, self)

    def solve(self, rows: Array, start: Array | None, search: bool) -> Summits:
        def in_general(which: Array | slice) -> Summits:
            scope, first = self._problem.scope(rows[which]), start if start is None else start[which]
            found = self.maximiser.solve(scope, first, search, hasty=search)
            # A climb that has lost its way does not show that there is no maximum.
            if not search and (lost := np.flatnonzero(~found.is_found)).size:
                found[lost] = self.maximiser.solve(
                    scope.columns(lost), None if first is None else first[lost], hasty=True
                )
            return found

        if not self._sample:
            return in_general(slice(None))
        if (left := (found := self._sample.solve(rows)).outcome.nonzero()[0]).size:
            found[left] = in_general(left)
        return found

    def covariance(self, rows: Array, point: Array) -> Array:
        if self._sample and self._sample.family == "Gamma":
            return self._sample.gamma_covariance(rows.shape[1], point)
        return self.maximiser.covariance(self._problem.scope(rows), point)

    def profile(self, rows: Array, which: Array, place: int, points: Array) -> Summits:
        scope, name = self._problem.scope(rows).columns(which), self.coordinates[place]
        scope = scope.with_values({name: points[:, place]})
        found = self.maximiser.given(name).solve(scope, np.delete(points, place, axis=1), search=False)
        return replace(found, point=np.insert(found.point, place, points[:, place], axis=1))

    def limits(self, rows: Array, point: Array) -> tuple[Array, Array, Array]:
        region, observed = self.maximiser.region, self._problem.variables
        low, high = region.limits(Data(self._problem.scope(rows)))
        by_data = {place for place, (margin, _) in region.bounds if not margin.symbols.isdisjoint(observed)}
        is_edge = ((point == low) | (point == high)) & np.isin(np.arange(point.shape[1]), list(by_data))
        tied = [margin.symbols for margin, _ in region.margins if not margin.symbols.isdisjoint(observed)]
        if (is_tied := np.isin(self.coordinates, list(frozenset().union(*tied)))).any():
            is_edge |= is_tied & np.isnan(np.einsum("cii->ci", self.covariance(rows, point)))
        reach = np.where(region.periods > 0, region.periods / 2, np.inf)
        return np.maximum(low, point - reach), np.minimum(high, point + reach), is_edge

    def values(self, point: Array) -> Array:
        values = super().values(point)
        for name, table in self._tables.items():
            values = values.copy()
            values[..., self.names.index(name)] = table[
                np.nan_to_num(values[..., self.names.index(name)].real).astype(np.intp)
            ]
        return values


class _Line(Problem):
    is_transparent = True

    def __init__(self, problem: TextProblem, task: TextTask) -> None:
        self._problem, self._maximiser = problem, task.maximiser

    def arrange(self, x: Any) -> Observations:
        return self._problem.arrange(x)

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        return self._problem.sample(count, rng, length)

    def density(self, rows: Array, is_scalar: bool) -> Density:
        return self._maximiser.density(self._problem.scope(rows))

    def breaks(self) -> Array | None:
        (variable,), spec, found = self._problem.variables, self._problem.spec, self._maximiser
        if all(spec.kinds.get(name, "integer") == "integer" for name in spec.expression(variable).symbols):
            return None
        return self._problem.breaks_of(found.scalar_log, found.unknowns[0], bool(found.discrete))


class _GaussianTask(Task):
    """Generalised least squares. Its log likelihood is a parabola, so its profiles need no search."""

    def __init__(self, problem: GaussianProblem) -> None:
        self._model, self.names, parts = problem.model.linear, problem.labels, 1 + problem.has_complex_target
        self.coordinates = tuple(
            form.format(name) for name in self.names for form in (["{}"], ["re({})", "im({})"])[parts - 1]
        )
        self.places = np.arange(len(self.coordinates)).reshape(-1, parts).tolist()
        self.is_whole = [False] * len(self.coordinates)
        self._cov = cov = generalised_least_squares(self._model, self._model.mean_x[None]).cov
        if problem.has_complex_target:
            self._cov = (np.kron(cov.real, np.eye(2)) + np.kron(cov.imag, [[0, -1], [1, 0]])) / 2

    def solve(self, rows: Array, start: Array | None, search: bool) -> Summits:
        params, _, loglik = generalised_least_squares(self._model, rows)
        found = replace(Summits.at(np.ascontiguousarray(params).view(float), Outcome.FOUND), height=loglik)
        found.outcome[~np.isfinite(found.point).all(axis=1)] = Outcome.IMPOSSIBLE
        return found

    def covariance(self, rows: Array, point: Array) -> Array:
        return np.broadcast_to(self._cov, (len(rows), *self._cov.shape))

    def profile(self, rows: Array, which: Array, place: int, points: Array) -> Summits:
        best = self.solve(rows, None, False)[which]
        gap = points[:, place] - best.point[:, place]
        pull = np.where(gap == 0, 0, gap / self._cov[place, place])
        return replace(best, point=best.point + pull[:, None] * self._cov[place], height=best.height - gap * pull / 2)

    def limits(self, rows: Array, point: Array) -> tuple[Array, Array, Array]:
        reach = np.where(self._cov.diagonal() > 0, np.inf, 0)
        return point - reach, point + reach, np.zeros(point.shape, bool)


class _SupportOnly:
    """A SciPy prior whose density is 1 wherever it is not 0."""

    def __init__(self, law: Any) -> None:
        self._law = law

    def __getattr__(self, name: str) -> Any:
        return getattr(self._law, name)

    def log(self, s: Array, discrete: bool) -> Array:
        low, high = self._law.support()
        is_inside = (s >= low) & (s <= high)
        # A density may underflow in its tails, or vanish at an end, and still be there.
        in_gap = (
            (self._law.log(s, discrete) == -np.inf)
            & (s > self._law.quantile(1e-15))
            & (s < self._law.quantile(1 - 1e-15))
        )
        return np.where(is_inside & ~in_gap, 0.0, -np.inf)


class _FrozenTask(Task):
    def __init__(self, problem: FrozenProblem) -> None:
        self.names = self.coordinates = ("s",)
        self.places, self.is_whole = [[0]], [problem.law.discrete]
        self._problem = self.line = copy(problem)
        self._problem.law = _SupportOnly(problem.law)  # type: ignore[assignment]

    def _log(self, rows: Array, values: Array) -> Array:
        return np.nan_to_num(self._problem.log_joint(values, rows), nan=-np.inf, posinf=np.inf, neginf=-np.inf)

    def solve(self, rows: Array, start: Array | None, search: bool) -> Summits:
        found = scalar.summits(lambda run: self._problem.density(rows[run], False), *rows.shape)
        found.height = self._log(rows, found.point[:, 0])
        return found

    def covariance(self, rows: Array, point: Array) -> Array:
        """By differences, with a step that is adapted until it is a small share of the standard error."""
        point, step = point[:, 0], np.full(len(rows), 1e-3 * self._problem.scale)
        top = self._log(rows, point)

        def fall(step: Array) -> Array:
            return 2 * top - self._log(rows, point - step) - self._log(rows, point + step)

        for _ in range(12):
            step = step * np.clip(0.01 / np.sqrt(np.abs(fall(step))), 1e-2, 1e2)
        near, far = fall(step), fall(2 * step)
        is_smooth = (np.abs(far - 4 * near) < 0.02 * far) & (far < np.inf) & (not self.is_whole[0])
        return np.where(is_smooth, 12 * step**2 / (16 * near - far), np.nan)[:, None, None]

    def profile(self, rows: Array, which: Array, place: int, points: Array) -> Summits:
        return replace(Summits.at(points), height=self._log(rows[which], points[:, 0]))

    def limits(self, rows: Array, point: Array) -> tuple[Array, Array, Array]:
        low, high = self._problem.low + 0 * point, self._problem.high + 0 * point
        nudged = [np.clip(point + side * 1e-9 * np.abs(point), low, high)[:, 0] for side in (-1, 1)]
        is_edge = np.isinf(self._log(rows, nudged[0]) + self._log(rows, nudged[1])) & (not self.is_whole[0])
        return low, high, is_edge[:, None]

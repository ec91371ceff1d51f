"""A model that was given as a SciPy prior and a function from the target to a SciPy distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from estimo.engines.problems.base import Observations, Problem, real_observations
from estimo.engines.problems.logpdf import log_at
from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.engines.quadrature.layout import by_row
from estimo.errors import DataError, ModelError
from estimo.inputs import Array
from estimo.lazy import elementwise
from estimo.models.scipy_laws import ScipyLaw

_LEVELS = np.arange(1, 128) / 128
_STEPS = np.exp2(np.arange(-2, 120, 2.0))
_MOST_FOLLOWED = 9
T = TypeVar("T")
_LIKELIHOOD = (
    "likelihood must take an array s and return a SciPy distribution with one set of parameters for each s, as "
    "lambda s: scipy.stats.norm(s, 1) does. For a vector observation, add a last axis: norm(s[..., None], 1)."
)


class Outline:
    """Where a SciPy distribution of one variable has its ends, peaks and edges. `role` names it in messages."""

    def __init__(self, frozen: Any, role: str) -> None:
        try:
            self.law = ScipyLaw(frozen)
            self.low, self.high = map(float, self.law.support())
        except (AttributeError, TypeError, ValueError) as error:
            raise ModelError(
                f"{role} must be one SciPy distribution of one variable, such as scipy.stats.norm(0, 1)."
            ) from error
        if not self.low <= self.high:
            raise ModelError(f"The parameters of the {role} are not valid. SciPy gives it no support.")
        family = getattr(frozen, "dist", frozen)
        if getattr(family, "name", None) == "vonmises":  # SciPy repeats its density along the whole line
            self.low, self.high = frozen.mean() - np.pi, frozen.mean() + np.pi
        quantiles = [law.quantile(_LEVELS) for law in self.law.components]
        self.scale = min(row[95] - row[31] for row in quantiles) or 1.0
        self.centres = np.unique(
            np.concatenate([*map(_peaks, quantiles), *(law.support() for law in self.law.components)])
        )
        self.centres = self.centres[np.isfinite(self.centres)]
        if (bins := getattr(family, "_hbins", None)) is not None:  # the edges of an rv_histogram
            self.centres = self.low + (bins - bins[0]) * ((self.high - self.low) / (bins[-1] - bins[0]))
        self.quantiles, self.values = np.concatenate(quantiles), _listed_values(frozen)

    def landmarks(self, count: int) -> Landmarks:
        none = np.zeros(count)
        marks = Landmarks(none + self.low, none + self.high, none + self.scale, [self.centres[:, None] + none])
        marks.singular = [marks.low, marks.high]
        return marks


class FrozenProblem(Outline, Problem):
    def __init__(self, prior: Any, likelihood: Callable[[Any], Any]) -> None:
        super().__init__(prior, "prior")
        self._likelihood, typical = likelihood, self.quantiles
        try:
            given = self.given(typical)
            middle = np.asarray(given.quantile(0.5))
            self._discrete = given.discrete
        except (AttributeError, TypeError, ValueError, IndexError) as error:
            raise ModelError(f"{_LIKELIHOOD} It gave {type(error).__name__}: {error}") from error
        if middle.ndim > 2 or middle.shape[:1] not in (typical.shape, ()):
            raise ModelError(f"{_LIKELIHOOD} For {len(typical)} values of s its parameters have shape {middle.shape}.")
        if np.isnan(middle).any():
            at = typical[np.argwhere(np.isnan(np.atleast_1d(middle)))[0, 0]]
            raise ModelError(f"The likelihood has invalid parameters at s = {at:.6g}, which the prior allows.")
        self._width = middle.shape[1] if middle.ndim == 2 else None
        self._typical = np.interp(np.arange(0, len(typical) - 0.9, 0.125), np.arange(len(typical)), np.sort(typical))
        self._grids: dict[int, tuple[Array, Array]] = {}

    def _with_likelihood(self, s: Array, use: Callable[[ScipyLaw], T]) -> T:
        """Integers are passed as floats, which do not wrap round, unless they serve as an index or a count."""
        try:
            return use(ScipyLaw(self._likelihood(s * 1.0)))
        except (IndexError, TypeError):
            if not self.law.discrete:
                raise
            return use(ScipyLaw(self._likelihood(s.astype(np.int64))))

    def given(self, s: Array) -> ScipyLaw:
        return self._with_likelihood(s, lambda law: law)

    def log_joint(self, s: Array, rows: Array) -> Array:
        log = self.law.log(s, self.law.discrete)
        if (live := log > -np.inf).any():
            terms = self.given(s[live]).log(rows[live] if self._width else rows[live, 0], self._discrete)
            log[live] += terms.sum(axis=-1) if self._width else terms
        return log

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        s = self.law.draw(rng, (count,))
        shape, repeats = (count, self._width) if self._width else (count,), (length or 1) if self._width == 1 else 1
        x = self._with_likelihood(s, lambda law: [law.draw(rng, shape) for _ in range(repeats)])
        return {"s": s, "x": np.hstack(x)}

    def arrange(self, x: Any) -> Observations:
        array = real_observations(x)
        data = Observations.of(np.atleast_1d(array) if self._width else array, is_scalar=not self._width)
        if self._width not in (None, 1, data.rows.shape[1]):
            raise DataError(
                f"An observation has {data.rows.shape[1]} values on its last axis, but must have {self._width}."
            )
        return data

    def breaks(self) -> Array | None:
        if self._discrete:
            return None
        telling = np.r_[self.low, self.high, self.centres]
        telling = telling[np.isfinite(telling)]
        posts, given = self._signposts(telling)[..., 0], self.given(telling)
        width = (given.quantile(0.75) - given.quantile(0.25)) + 0 * posts
        return np.array([posts.ravel(), width.ravel()])

    def density(self, rows: Array, is_scalar: bool) -> Density:
        return _FrozenDensity(self, rows)

    def _signposts(self, s: Array) -> Array:
        """The two ends and the middle of the likelihood, by target and element of the observation."""
        law = self.given(s)
        parts = np.array(
            np.broadcast_arrays(*law.support(), law.mean() if self._discrete else law.quantile(0.5)), float
        )
        return np.broadcast_to(
            parts.reshape(3, *parts.shape[1:] or (1,), *(1,) * (not self._width)), (3, len(s), self._width or 1)
        )

    def _grid(self, rows: Array) -> tuple[Array, Array]:
        """Targets, with their signposts, that reach out until those pass the observations or stop moving.

        Going no further matters, since some of SciPy's quantiles take very long at enormous parameters.
        """
        before = np.full((2, 3), np.nan)
        for count in range(4, len(_STEPS) + 1, 4):
            if count not in self._grids:
                steps, typical = self.scale * _STEPS[:count], self._typical
                near_ends = np.r_[self.low + self.scale / _STEPS[:count], self.high - self.scale / _STEPS[:count]]
                grid = np.unique(np.r_[typical.min() - steps, typical, typical.max() + steps, near_ends])
                grid = np.unique(np.round(grid)) if self.law.discrete and self.values is None else grid
                grid = grid[(grid >= self.low) & (grid <= self.high)]
                self._grids[count] = grid, self._signposts(grid)
            grid, posts = self._grids[count]
            extremes = np.array([np.fmin.reduce(posts, axis=(1, 2)), np.fmax.reduce(posts, axis=(1, 2))])
            short = np.array([extremes[0] > rows.min(), extremes[1] < rows.max()])
            nearing = ~(np.abs(extremes - before) <= 1e-9 * np.abs(extremes - np.array([[rows.min()], [rows.max()]])))
            if not (short & nearing & np.isfinite(extremes)).any():
                break
            before = extremes
        return grid, posts

    def crossings(self, rows: Array) -> list[Array]:
        """The targets at which an observation meets the lower end, the upper end and the median of its likelihood."""
        found, (grid, posts) = [], self._grid(rows)
        for post, curve in enumerate(posts):
            if not (np.isfinite(curve).any() and (curve != curve[0]).any()):
                found.append(np.empty((0, len(rows))))
                continue
            # Of many elements, those at the extremes bound the target and those between them tell where it lies.
            ranked = np.argsort(rows - np.nanmedian(curve, axis=0), axis=1)
            followed = ranked[:, np.unique(np.linspace(0, rows.shape[1] - 1, _MOST_FOLLOWED).astype(int))]
            x = np.take_along_axis(rows, followed, axis=1)
            gap = np.broadcast_to(curve, (len(curve), rows.shape[1]))[:, followed] - x
            cell, row, place = np.nonzero(((gap[1:] > 0) != (gap[:-1] > 0)) & np.isfinite(gap[1:] + gap[:-1]))
            element = np.minimum(followed[row, place], curve.shape[1] - 1)
            found.append(
                by_row(
                    row,
                    self._solve(
                        post, grid[[cell, cell + 1]], gap[[cell, cell + 1], row, place], element, x[row, place]
                    ),
                    len(rows),
                )
            )
        return found

    def _solve(self, post: int, ends: Array, gaps: Array, element: Array, x: Array) -> Array:
        def gap(s: Array, element: Array, x: Array) -> Array:
            return self._signposts(s)[post, np.arange(len(s)), element.astype(np.intp)] - x

        (low, high), (before, after) = ends, gaps
        guess = low + (high - low) * (before / (before - after))
        if not len(x) or self._discrete or self.law.discrete:
            return guess
        # Most likelihoods are located by a line in the target, which interpolation solves.
        if (missed := np.abs(gap(guess, element, x)) > 1e-14 * (np.abs(before) + np.abs(after))).any():
            guess[missed] = elementwise.find_root(gap, (low[missed], high[missed]), args=(element[missed], x[missed])).x
        return guess


def _peaks(quantiles: Array) -> Array:
    """The median, and the places where evenly spaced quantiles lie much closer than they do nearby."""
    gaps = np.diff(quantiles)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 4, mode="edge"), 9)
    tight = (gaps == around.min(axis=1)) & (gaps < 0.5 * around.max(axis=1))
    return np.r_[quantiles[len(quantiles) // 2], quantiles[1:][tight]]


def _listed_values(prior: Any) -> Array | None:
    """The values of a prior made by rv_discrete(values=...), which need not be whole numbers."""
    listed = getattr(getattr(prior, "dist", prior), "xk", None)
    return None if listed is None else np.asarray(listed, float) + (prior.support()[0] - listed[0])


@dataclass
class _FrozenDensity(Density):
    problem: FrozenProblem
    rows: Array

    def __post_init__(self) -> None:
        self.count, self.discrete, self.values = len(self.rows), self.problem.law.discrete, self.problem.values

    def log(self, points: Points) -> Array:
        return log_at(lambda s, rows: self.problem.log_joint(self.target(s), rows), self.rows, points)

    def landmarks(self) -> Landmarks:
        problem, none = self.problem, np.zeros(self.count)
        if self.values is not None:
            return Landmarks(none, none + len(self.values) - 1, none + np.inf)
        marks = problem.landmarks(self.count)
        *ends, middles = problem.crossings(self.rows)
        marks.singular += ends
        marks.edges.append(middles)
        return marks

"""Semi-analytic estimation: a joint density fitted to samples, for the analytic estimators to work on."""

from collections.abc import Mapping
from itertools import islice
from types import MappingProxyType
from typing import Any, Literal

import numpy as np

from estimo.engines.gaussian.algebra import lengths, solve_triangle
from estimo.engines.gaussian.inputs import Shapes
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.gaussian.samples import read_roots, triangular
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.text import TextProblem
from estimo.errors import DataError
from estimo.gaussian.model import describe
from estimo.gaussian.moments import Moments, stated_factors
from estimo.inputs import Array, read_only, whole_number
from estimo.learn.labelled import Features, checked_copy
from estimo.learn.mixtures import Mixture, growing_mixtures, polished
from estimo.lstsq.columns import Columns
from estimo.model import Model
from estimo.models.language import read_model
from estimo.results import Result, Table, axes, plain

MOST_COMPONENTS, MOST_COLUMNS = 16, 32
_PATIENCE = 3
"""How many more components are tried beyond the best so far."""


class _ByName(Problem):
    """It takes observations as the samples came: as one x, and a data frame by the names of its columns."""

    features: Features

    def arrange(self, x: Any) -> Observations:
        x = self.features.in_order(x["x"] if isinstance(x, Mapping) and "x" in x else x)
        return super().arrange(x)  # type: ignore[safe-super]


class _OneGaussian(_ByName, GaussianProblem): ...


class _Mixed(_ByName, TextProblem):
    @property
    def is_vector(self) -> bool:
        return self.target_names != ("s",)

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        drawn = super().sample(count, rng, length)
        whole = {
            name: np.stack([drawn[part] for part in parts], axis=-1)
            for name, parts in {"s": self.target_names, "x": self.observed}.items()
            if name not in drawn
        }
        return drawn | whole


class JointDensity(Result, Model):
    """A Gaussian or a mixture of them over (s, x). It is a model for `es.estimate`, `posterior` and `es.assess`."""

    def __init__(
        self, moments: Moments, features: Features, parts: tuple[Array, Array, Array], rows: int, bic: dict[int, float]
    ) -> None:
        shapes, self._moments = moments._shapes, moments
        problem = _OneGaussian(moments._joint, shapes) if len(parts[0]) == 1 else _mixture_problem(*parts, shapes)
        problem.features = self._features = features
        self._problem, self._description, self._rows, self._bic = problem, describe(shapes), rows, bic
        self._weights, self._means, self._roots = map(read_only, parts)

    @property
    def components(self) -> int:
        """How many Gaussians the density is a mixture of."""
        return len(self._weights)

    @property
    def weights(self) -> Array:
        """Of the components, in descending order."""
        return self._weights

    @property
    def means(self) -> Array:
        """A row for each component: the columns of s, then those of x."""
        return self._means

    @property
    def covs(self) -> Array:
        """A matrix for each component, over the columns of s and then those of x."""
        return self._roots @ self._roots.conj().swapaxes(1, 2)

    @property
    def bic(self) -> Mapping[int, float]:
        """For each number of components that was fitted: parameters * log(N) - 2 * log likelihood. Lower is better."""
        return MappingProxyType(self._bic)

    def to_dict(self) -> dict[str, Any]:
        found = {name: getattr(self, name) for name in ("components", "weights", "means", "covs")}
        return plain(found | {"n": self._rows, "bic": {str(count): value for count, value in self._bic.items()}})

    def _table(self) -> Table:
        kind = "Gaussian" if self.components == 1 else f"Mixture of {self.components} Gaussians"
        rows = [[count, bic, "chosen" * (count == self.components)] for count, bic in self._bic.items()]
        return Table(f"{kind} fitted to {self._rows:,} samples of {self._description}", ["components", "BIC", ""], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw each component at two standard deviations, for the first column of s and the last of x."""
        ax, turn = axes(ax, "x", "s"), np.linspace(0, 2 * np.pi, 100)
        for weight, mean, root in zip(self._weights, self._means.real, self._roots.real, strict=True):
            plane = triangular(root[[-1, 0]])
            ax.plot(*(mean[[-1, 0], None] + 2 * plane @ [np.cos(turn), np.sin(turn)]), label=f"weight {weight:.2g}")
        ax.legend()
        return ax


def _mixture_problem(weights: Array, means: Array, roots: Array, shapes: Shapes) -> _Mixed:
    """Given the component z, each variable is normal about a linear function of those before it."""
    s, x = ([f"{name}{j}" for j in range(shape[0])] if shape else [name] for name, shape in shapes._asdict().items())
    # One column keeps its axis as a record.
    names = [*s, *(["x[k]"] if shapes.x == (1,) else x)]
    # The constants have long names, since a user's formula, such as "w*x", would take short ones for its own.
    lines, constants = ["z ~ Categorical(mixture_weights)"], {"mixture_weights": weights}
    diagonals = np.einsum("kii->ki", roots)
    slopes = -np.array(
        [solve_triangle(root / own, np.eye(len(own)), lower=True) for root, own in zip(roots, diagonals, strict=True)]
    )
    for i, name in enumerate(names):
        constants |= {f"mixture_mean{i}": means[:, i], f"mixture_sd{i}": diagonals[:, i]}
        constants |= {f"slope{i}_{j}": slopes[:, i, j] for j in range(i)}
        terms = (f"slope{i}_{j}[z]*({names[j]}-mixture_mean{j}[z])" for j in range(i))
        centre = "+".join([f"mixture_mean{i}[z]", *terms])
        lines.append(f"{name} ~ Normal({centre}, mixture_sd{i}[z])" + " for k < 1" * name.endswith("]"))
    return _Mixed(read_model("\n".join(lines), constants), s, ["x"] if shapes.x == (1,) else x)


def _obstacle(root: Array, names: list[str]) -> str | None:
    """Why no mixture can be fitted, if there is a reason."""
    if root.dtype.kind == "c":
        return "the data is complex. Pass its real and imaginary parts as columns"
    if len(root) > MOST_COLUMNS:
        return f"s and x have {len(root)} columns, and the limit is {MOST_COLUMNS}. Use fewer"
    for column in np.flatnonzero(root.diagonal() <= 1e-12 * lengths(root))[:1]:
        return f"{names[column]} is constant, or a linear function of the columns before it. Drop it"
    return None


def joint_density(s: Any, x: Any, components: int | Literal["bic"] = "bic", *, seed: Any = 0) -> JointDensity:
    """Fit the joint density of a target s and an observation x to samples, a row each, by maximum likelihood.

    It is a Gaussian if `components` is 1, and else a mixture of that many. By default BIC chooses among 1 to 16.
    `seed` picks the points from which the fit of a mixture starts.

    Raises DataError for values that are not finite, unequal lengths, and data to which no mixture can be fitted.
    """
    is_chosen = isinstance(components, str) and components == "bic"
    components = components if is_chosen else whole_number(components, 'components, unless "bic",', 1, MOST_COMPONENTS)
    with np.errstate(all="ignore"):
        tables = Columns(s, "s"), Columns(x, "x")
        values = [checked_copy(table, table.is_complex) for table in tables]
        joint, shapes = read_roots(s, x, 0, "raise")
        rows, mean, root = tables[0].rows, np.concatenate(joint[::2]), np.vstack(joint[1::2])
        if rows <= len(mean):
            raise DataError(
                f"Too few samples: {rows}. A density of {len(mean)} columns takes at least {len(mean) + 1}."
            )
        lower = root if root.dtype.kind == "c" else triangular(root)
        obstacle = _obstacle(lower, [name for table in tables for name in table.names])
        if obstacle and components != 1:
            raise DataError(f"No mixture can be fitted: {obstacle}, or fit one Gaussian with components=1.")
        bic, best = dict[int, float](), None
        if not obstacle:
            data = np.hstack(values) - mean
            bic, best = _search(solve_triangle(lower, data.T, lower=True), components, lower, seed)
        if best is None or len(best.weights) == 1:
            parts = np.ones(1), mean[None], lower[None]
        else:
            order = np.argsort(-best.weights)
            parts = (
                best.weights[order],
                mean + best.means[order] @ lower.T,
                lower @ np.linalg.cholesky(best.covs[order]),
            )
        features = Features.of(tables[1])._replace(is_complex=root.dtype.kind == "c")
        return JointDensity(Moments._of_factors(stated_factors(joint, shapes)), features, parts, rows, bic)


def _search(white: Array, wanted: int | str, root: Array, seed: Any) -> tuple[dict[int, float], Mixture]:
    """The BIC of each mixture tried, and the one chosen, for data that was whitened by `root`."""
    (size, rows), bic, found = white.shape, dict[int, float](), dict[int, Mixture]()
    white, log_volume = np.ascontiguousarray(white), np.log(root.diagonal()).sum()

    def enter(mixture: Mixture) -> int:
        count = len(mixture.weights)
        parameters = count * (size + 1) * (size + 2) / 2 - 1
        found[count], bic[count] = mixture, float(parameters * np.log(rows) - 2 * rows * (mixture.loglik - log_volume))
        return count

    for mixture in islice(growing_mixtures(white, np.random.default_rng(seed)), MOST_COMPONENTS):
        count = enter(mixture)
        chosen = min(bic, key=bic.__getitem__) if wanted == "bic" else count
        if count == wanted or count >= chosen + _PATIENCE:
            break
    if wanted not in ("bic", chosen):
        raise DataError(
            f"The {rows:,} samples do not carry {wanted} components: in every fit, one is left with fewer than "
            f'{2 * (size + 1)} of them. Ask for at most {len(bic)}, or for "bic".'
        )
    return bic, found[enter(polished(white, found[chosen]))]

"""Gaussian classes: linear and quadratic discriminants, and naive Bayes."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.decision.bulk import Forms, log_densities
from estimo.engines.decision.normals import GaussianSource
from estimo.engines.decision.spaces import plain_space
from estimo.engines.gaussian.algebra import lengths, solve_triangle
from estimo.engines.gaussian.covariance import Covariance, Dense, Diagonal
from estimo.engines.gaussian.samples import triangular
from estimo.errors import DataError, listing
from estimo.inputs import Array, as_numbers, read_only
from estimo.learn.class_sums import ClassMoments, LabelledSums, sum_labelled
from estimo.learn.classifier import Classifier, require_classes
from estimo.learn.labelled import Features
from estimo.lstsq.blocks import Blocks, is_in_parts
from estimo.results import plain

_LEAST_INDEPENDENCE = 1e-12
_FARTHEST = 1e3
"""In standard deviations. Two classes that lie further from the first would lose digits to that origin."""


class Shape(NamedTuple):
    """What is assumed of the covariances."""

    shared: bool
    diagonal: bool
    shrinkage: float


class _Class(GaussianSource):
    def __reduce__(self) -> tuple[Any, ...]:
        """Its compiled formulas cannot be pickled, and are made again on use."""
        return _Class, (self.space, self.mean, self.cov)


class GaussianClassifier(Classifier):
    """A Gaussian density for each class, from the Gram matrix of its rows. Complex ones are circular."""

    def __init__(self, features: Features, classes: Array, moments: ClassMoments, shape: Shape, priors: Any) -> None:
        counts, means, roots, rounding = self._moments = moments
        self._means, self._shape, parts = read_only(means), shape, np.sqrt(counts / counts.sum())
        pooled = np.concatenate(roots * parts[:, None, None], axis=1)
        spread = _spreads(lengths(pooled), means, parts, rounding)
        # A column that never varies is the same for all classes, so that any variance cancels.
        self._idle = spread == 0
        target = np.where(self._idle, np.maximum(np.abs(means[0]), spread.max() or 1), spread) * shape.shrinkage**0.5
        owners = [f"class {label}" for label in classes.tolist()]
        groups = list(zip(roots, np.abs(means), owners, counts.tolist(), counts - 1, strict=True))
        if shape.shared:
            groups = [(pooled, np.abs(means).max(axis=0), "", counts.sum(), (counts - 1).sum())]
        self._roots, covs = [], list[Covariance]()
        for root, size, owner, rows, freedom in groups:
            if shape.shrinkage:
                extra = target[:, None] if shape.diagonal else np.diag(target)
                root = np.hstack([root * (1 - shape.shrinkage) ** 0.5, extra])
            self._roots.append(lengths(root) if shape.diagonal else root)
            real = _real_factor(self._roots[-1], features.is_complex)
            if not shape.shrinkage:
                _require_regular(real, rounding * (size + lengths(root)), features.names, owner, rows, freedom)
            covs.append(Diagonal(real) if shape.diagonal else Dense.of_triangle(real))
            if covs[-1].rank < len(real):
                raise DataError("A covariance is singular to within rounding. Pass a larger shrinkage, such as 0.01.")
        space = plain_space(None if features.is_flat else len(features.names), features.is_complex)
        self._sources = [_Class(space, m.view(float), covs[i % len(covs)]) for i, m in enumerate(self._means)]
        kind = ("shared" if shape.shared else "separate") + " diagonal" * shape.diagonal
        title = f"Gaussian classifier, {kind} covariance" + "s" * (not shape.shared)
        title += f", shrinkage {shape.shrinkage:g}" * bool(shape.shrinkage)
        super().__init__(features, classes, counts, priors, self._sources, title)

    def __getstate__(self) -> dict[str, Any]:
        """Without the compiled kernel, which is for this machine."""
        return {name: value for name, value in vars(self).items() if name != "_forms"}

    @property
    def means(self) -> Array:
        """A row for each class."""
        return self._means

    @property
    def covs(self) -> Array:
        """A matrix for each class, after any sharing and shrinkage."""
        with np.errstate(over="ignore", invalid="ignore"):
            covs = np.array([np.diag(root**2) if root.ndim == 1 else root @ root.conj().T for root in self._roots])
        return np.broadcast_to(covs, (len(self._means), *covs.shape[1:]))

    @cached_property
    def _forms(self) -> Forms | None:
        return (_linear_forms if self._shape.shared else log_densities)(self._sources)

    def _relevant(self, rows: Array) -> Array:
        return np.where(self._idle, 0 * rows + self._means[0], rows) if self._idle.any() else rows

    def _quick_logs(self, rows: Array) -> Array | None:
        return self._forms(rows) if self._forms else None

    def _sharpened(self, rows: Array, logs: Array) -> Array:
        leaders, x = (logs + np.log(self.priors)[:, None]).argmax(axis=0), self._sources[0].real(rows)
        for leader in np.unique(leaders):
            logs[:, leaders == leader] = _log_ratios(self._sources, self._sources[leader], x[leaders == leader])
        return logs

    def _summary(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        return [f"mean of {name}" for name in self.names], self._means.tolist()

    def to_dict(self) -> dict[str, Any]:
        shared, diagonal, shrinkage = self._shape
        found = {"shared_cov": shared, "diagonal": diagonal, "shrinkage": shrinkage}
        return super().to_dict() | plain(found | {"means": self.means, "covs": self.covs})


def _linear_forms(sources: Sequence[GaussianSource]) -> Forms | None:
    """The log densities under one covariance, less the first, in which the quadratic term cancels."""
    first = sources[0]
    white = first.cov.split(np.array([source.mean - first.mean for source in sources]).T).T
    if len(sources) > 2 and np.abs(white).max() > _FARTHEST:
        return None
    terms = np.column_stack([np.tile([0.0, 0.0, 1.0], (len(white), 1)), first.cov.before(white)])
    return Forms(first, terms[..., None], -0.5 * (white**2).sum(axis=1))


def _log_ratios(sources: Sequence[GaussianSource], leader: GaussianSource, x: Array) -> Array:
    """The log densities less the leader's, as differences of squares in which whatever they share cancels exactly."""
    white, ratios = leader.cov.split(offsets := (x - leader.mean).T), []
    for source in sources:
        gap = source.cov.split(offsets) - white + source.cov.split((leader.mean - source.mean)[:, None])
        ratios.append(leader.cov.log_det - source.cov.log_det - (gap * (white + gap / 2)).sum(axis=0))
    return np.nan_to_num(ratios, nan=-np.inf, neginf=-np.inf)


def _spreads(within: Array, means: Array, parts: Array, rounding: Array) -> Array:
    """The standard deviations within the classes, or failing that between them, or 0 if both are mere rounding."""
    offsets, blur = means - means[0], rounding * np.abs(means).max(axis=0)
    between = lengths((offsets - parts**2 @ offsets).T * parts)
    return np.where(within > blur, within, between * (between > blur))


def _require_regular(root: Array, blur: Array, names: Sequence[str], owner: str, rows: int, freedom: int) -> None:
    """Refuse a covariance that is singular to within `blur`, the values' rounding. The shared one has no owner."""
    start = f"The density of {owner} cannot be fitted" if owner else "The shared covariance cannot be fitted"
    advice, where = "or pass shrinkage=, such as 0.01.", "that class" if owner else "every class"
    if freedom < (needed := 1 if root.ndim == 1 else len(names)):
        raise DataError(
            f"{start}: too few rows. It has {rows}, and needs at least {needed + rows - freedom} for "
            f"{len(names)} column{'s' * (len(names) > 1)}. Add rows, {'pass shared_cov=True, ' * bool(owner)}{advice}"
        )
    halves = len(root) // len(names)
    sd, blur = lengths(root), blur.repeat(halves)
    if constant := list(dict.fromkeys(names[j // halves] for j in (sd <= blur).nonzero()[0].tolist())):
        subject = f"columns {listing(constant)} are" if constant[1:] else f"column {constant[0]} is"
        raise DataError(f"{start}: {subject} constant within {where}. Drop such columns, {advice}")
    if root.ndim == 1:
        return
    upper, blur = (root / sd[:, None]).T, blur / sd
    # What is left of a combination is its own rounding, and that of the columns which it combines.
    for column in np.flatnonzero(upper.diagonal() < min(_LEAST_INDEPENDENCE + 100 * blur.max(), 0.5)).tolist():
        weights = np.abs(solve_triangle(upper[:column, :column], upper[:column, column], lower=False))
        if upper[column, column] >= _LEAST_INDEPENDENCE + 2 * blur[column] + lengths((weights * blur[:column])[None]):
            continue
        others = listing(dict.fromkeys(names[j // halves] for j in np.flatnonzero(weights > 1e-5).tolist()))
        raise DataError(
            f"{start}: within {where}, column {names[column // halves]} is a combination of {others}. "
            f"Drop one of them, {advice}"
        )


def _real_factor(root: Array, is_complex: bool) -> Array:
    """A diagonal or a lower triangle, in which a complex column has become its two parts."""
    if root.ndim == 1:
        return np.repeat(root * 0.5**0.5, 2) if is_complex else root
    if is_complex:
        root = (np.kron(root.real, np.eye(2)) + np.kron(root.imag, [[0, -1], [1, 0]])) * 0.5**0.5
    return triangular(root) if is_complex or root.shape[1] > len(root) else root


def gaussian_classifier(
    X: Any,
    labels: Any,
    shared_cov: bool = False,
    *,
    diagonal: bool = False,
    shrinkage: float = 0.0,
    priors: Any = None,
    client: Any = None,
) -> GaussianClassifier:
    """Fit a Gaussian density to the rows of each class, by maximum likelihood.

    `shared_cov` gives all classes one covariance, and so linear boundaries. `diagonal` makes the columns independent.
    `shrinkage`, from 0 to 1, moves each covariance that far towards the diagonal of the shared one.
    `priors` are in the order of the sorted labels, or a mapping from them. By default they are the frequencies.
    Dask arrays and frames are fitted a partition at a time, and a Dask `client` shares out any data among its workers.

    Raises DataError, naming the class and the columns, if a covariance is singular.
    """
    shape, data = read_shape(shared_cov, diagonal, shrinkage), {"X": X, "y": labels}
    work = partial(sum_labelled, diagonal=shape.diagonal)
    sums = Blocks.of(data, client).total(work) if is_in_parts(client, X, labels) else work(data)
    return classifier_of(sums, shape, priors)


def classifier_of(sums: LabelledSums | None, shape: Shape, priors: Any) -> GaussianClassifier:
    if sums is None:
        raise DataError("X has 0 rows. It needs at least one row and one column.")
    with np.errstate(all="ignore"):
        return GaussianClassifier(sums.features, require_classes(sums.classes), sums.sums.moments(), shape, priors)


def read_shape(shared_cov: Any = False, diagonal: Any = False, shrinkage: Any = 0.0) -> Shape:
    for name, flag in {"shared_cov": shared_cov, "diagonal": diagonal}.items():
        if not isinstance(flag, int | np.bool_):
            raise DataError(f"{name} must be True or False, not {flag!r}.")
    amount = as_numbers(np.nan if isinstance(shrinkage, str) else shrinkage, "shrinkage")
    if amount.ndim or amount.dtype.kind in "bc" or not 0 <= amount <= 1:
        raise DataError(f"shrinkage must be a number from 0 to 1, such as 0.01, not {shrinkage!r}.")
    return Shape(bool(shared_cov), bool(diagonal), float(amount))

"""Classes whose densities are of any family in the model language."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from estimo.engines.checking import check
from estimo.engines.decision.sources import Part, Source
from estimo.engines.decision.spaces import plain_space
from estimo.engines.decision.text import TextSource
from estimo.engines.problems.text import TextProblem
from estimo.errors import DataError, EstimoError, ModelError, listing, ties
from estimo.estimate import ml
from estimo.inputs import Array, read_only
from estimo.learn.classifier import Classifier, read_classes
from estimo.learn.labelled import Features, by_class, checked_copy
from estimo.model import Model, copies
from estimo.models.expression import INDEX
from estimo.models.language import read_model
from estimo.results import plain

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*?(?=[⁻⁰¹²³⁴-⁹]|\b)")
_KEYWORD_OR_NAME = re.compile(rf"[(,]\s*\w+\s*=(?!=)|{_NAME.pattern}")


class Family:
    """The law of one row, or of each column of it alone, with its unknown parameters."""

    def __init__(self, text: Any, constants: Mapping[str, Any], features: Features) -> None:
        if not isinstance(text, str):
            raise ModelError(f'A family is text, such as "x ~ Laplace(m, b)", not {type(text).__name__}.')
        self.text, self._text, mentioned = text, text.replace(INDEX, ""), _NAME.findall(text)
        self.constants = copies({name: value for name, value in constants.items() if name in mentioned})
        if INDEX in text and "k" in _NAME.findall(re.sub("#.*", "", self._text)):
            raise ModelError('A family describes one row, as in "x ~ Laplace(m, b)", so it cannot use the index k.')
        check(spec := read_model(self._text, self.constants))
        if any(members != (name,) for name, members in spec.members.items()):
            raise ModelError("A family has a name for each column, and no vectors. See also gaussian_classifier.")
        self._random = {name for name in spec.members if spec.is_random(name)}
        self._unknown = [name for name in spec.members if name not in self._random and name not in spec.definitions]
        by_name = features.labels and set(features.labels) <= self._random
        self._observed = list(features.names if by_name else TextProblem(spec, (), None).observed)
        if len(self._observed) not in (1, len(features.names)):
            raise DataError(
                f"The family observes {listing(self._observed)}, but X has the columns {listing(features.names)}. "
                "Write a variable for each column, or one for all."
            )
        self._features, self._is_each = features, len(self._observed) < len(features.names)
        if features.labels and not self._is_each:
            others = (name for name in self._observed if name not in features.names)
            self._observed = [name if name in self._observed else next(others) for name in features.names]

    def _estimator(self, rows: int) -> Any:
        """That of the parameters from a record of rows, in which the name k is taken by the index."""

        def renamed(name: str) -> str:
            return name + "_" * (name.rstrip("_") == "k")

        text = _KEYWORD_OR_NAME.sub(lambda found: renamed(found[0]) + INDEX * (found[0] in self._random), self._text)
        spec = read_model(text, {renamed(name): value for name, value in self.constants.items()})
        spec = replace(spec, lengths=dict.fromkeys(spec.groups.values(), rows))
        problem = TextProblem(spec, list(map(renamed, self._unknown)), list(map(renamed, self._observed)))
        return ml(Model._of(problem, text))

    def fit(self, rows: Array, owner: str) -> dict[str, Any]:
        """The parameters by name. Those that are fitted to each column are arrays."""
        estimator, found = self._estimator(len(rows)) if self._unknown else None, []
        records = zip(rows.T, self._features.names, strict=True) if self._is_each else [(rows.T.ravel(), "")]
        for record, name in records:
            try:
                with ties():  # as between the middle rows of a Laplace density, where any point serves
                    best = np.ravel(estimator(record)).tolist() if estimator else []
            except EstimoError as error:
                where = f" to its {len(rows)} row{'s' * (len(rows) > 1)}" + f" in column {name}" * self._is_each
                raise type(error)(f"The density of {owner} cannot be fitted{where}. {error.args[0]}") from None
            found.append(dict(zip(self._unknown, best, strict=True)))
        if not self._is_each:
            return found[0]
        return {name: read_only(np.array([own[name] for own in found])) for name in found[0]}

    def law(self, params: Mapping[str, Any]) -> Source:
        def single(values: Mapping[str, Any]) -> TextSource:
            return TextSource(TextProblem(read_model(self._text, {**self.constants, **values}), (), self._observed))

        if not self._is_each:
            return single(params)
        columns = range(len(self._features.names))
        return _Independent([single({name: each[j] for name, each in params.items()}) for j in columns])


class _Independent(Source):
    """A law for each column."""

    def __init__(self, columns: Sequence[TextSource]) -> None:
        self._columns, self.depth = columns, columns[0].depth
        self.space = plain_space(len(columns), columns[0].space.is_complex(columns[0].space.variables[0]))
        self.is_continuous = columns[0].is_continuous

    @cached_property
    def angles(self) -> Array:
        return np.concatenate([column.angles for column in self._columns])

    def confine(self, turn: float) -> None:
        super().confine(turn)
        for column in self._columns:
            column.confine(turn)

    def log(self, rows: Array) -> Array:
        logs = np.array([column.log(own[:, None]) for own, column in zip(rows.T.copy(), self._columns, strict=True)])
        total = logs.sum(axis=0)
        return np.where((logs == -np.inf).any(axis=0), -np.inf, total) if np.isnan(total).any() else total

    def exact_parts(self, rows: Array) -> Any:
        return sum(column.exact_parts(rows[:, [j]]) for j, column in enumerate(self._columns))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([column.draw(count, rng) for column in self._columns])

    def parts(self) -> list[Part] | None:
        found = [column.parts() for column in self._columns]
        return [part for own in found for part in own or ()] if all(found) else None


class DensityClassifier(Classifier):
    """A density for each class, fitted by maximum likelihood."""

    def __init__(
        self,
        features: Features,
        classes: Array,
        counts: Array,
        priors: Any,
        families: Sequence[Family],
        params: Sequence[dict[str, Any]],
    ) -> None:
        self._families, self._params = families, params
        sources = [family.law(own) for family, own in zip(families, params, strict=True)]
        title = "Classifier of " + listing(dict.fromkeys("; ".join(f.text.strip().splitlines()) for f in families), 3)
        super().__init__(features, classes, counts, priors, sources, title)

    @property
    def params(self) -> Mapping[Any, Mapping[str, Any]]:
        """For each label, the parameters by name. Those of a family fitted to each column are arrays."""
        return MappingProxyType(dict(zip(self.classes.tolist(), map(MappingProxyType, self._params), strict=True)))

    def _summary(self) -> tuple[Sequence[str], Sequence[Sequence[Any]]]:
        names = list(dict.fromkeys(name for own in self._params for name in own))
        cells = [[np.ravel(own.get(name, ""))[0] for name in names] for own in self._params]
        is_each = any(np.ndim(value) for own in self._params for value in own.values())
        return [name + f" of {self.names[0]}" * is_each for name in names], cells

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"params": plain(self._params)}


def density_classifier(
    X: Any,
    labels: Any,
    family: str | Mapping[Any, str],
    *,
    priors: Any = None,
    constants: Mapping[str, Any] | None = None,
) -> DensityClassifier:
    """Fit a family such as "x ~ Gamma(a, scale=b)" to the rows of each class, by maximum likelihood.

    The text describes one row, and its names without a distribution or a value in `constants` are fitted. It has a
    variable for each column, by name or else in order, or a single one, which is fitted to each column on its own.
    A mapping gives each label its own family. `priors` are as for `gaussian_classifier`.

    Raises what `es.estimate.ml` does, naming the class and the column.
    """
    if not isinstance(constants, Mapping | None):
        raise ModelError('constants must map names to values, as in {"v": 0.25}.')
    inputs, features, classes, codes = read_classes(X, labels)
    texts = by_class(family, classes, "family") if isinstance(family, Mapping) else [family] * len(classes)
    x, families = checked_copy(inputs, features.is_complex), list[Family]()
    for text in texts:
        known = next((own for own in families if own.text is text), None)
        families.append(known or Family(text, constants or {}, features))
    if unused := set(constants or ()).difference(*(own.constants for own in families)):
        raise ModelError(f"constants gives a value to {min(unused)}, which no family uses.")
    fits = [own.fit(x.compress(codes == code, axis=0), f"class {classes[code]}") for code, own in enumerate(families)]
    return DensityClassifier(features, classes, np.bincount(codes), priors, families, fits)

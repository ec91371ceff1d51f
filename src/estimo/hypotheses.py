"""Rival statements about one observation."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from estimo.engines.checking import check
from estimo.engines.decision import normals
from estimo.engines.decision.frozen import ScipySource
from estimo.engines.decision.parameters import read_parameters
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sources import Source
from estimo.engines.decision.text import TextSource
from estimo.engines.expectation.experiment import MOST_ELEMENTS
from estimo.engines.problems.text import TextProblem
from estimo.engines.sampling import MOST_VALUES, record_lengths
from estimo.errors import EstimoError, ModelError, listing
from estimo.inputs import Array, as_priors, whole_number
from estimo.model import as_names, copies
from estimo.models.language import mentioned, read_model
from estimo.models.specification import Specification
from estimo.results import Result, Table, plain

MOST_HYPOTHESES = 1024


class Hypotheses(Result):
    """Two or more laws of one observation, each as model text or a SciPy distribution, with their prior probabilities.

    In text, the variables on which nothing depends are observed unless `observed` names others, and the rest are
    integrated out. `constants` gives values to names, and `n` is the length of a record that states none.
    """

    def __init__(
        self,
        hypotheses: Sequence[Any],
        priors: Any = None,
        *,
        observed: str | Sequence[str] | None = None,
        constants: Mapping[str, Any] | None = None,
        n: int | None = None,
    ) -> None:
        if not isinstance(hypotheses, list | tuple):
            raise ModelError('Give the hypotheses as a list, such as ["x ~ Normal(0, 1)", "x ~ Normal(1, 1)"].')
        if not isinstance(constants, Mapping | None):
            raise ModelError('constants must map names to values, as in {"v": 0.25}.')
        self._priors = as_priors(priors, _count(len(hypotheses)))
        length = None if n is None else whole_number(n, "n", 1, MOST_ELEMENTS)
        texts = {place: given for place, given in enumerate(hypotheses) if isinstance(given, str)}
        names = None if observed is None else as_names(observed, "observed")
        spaces = _read(texts, constants or {}, names, length)
        stated, sources = list[Source](), list[Source]()
        for place, given in enumerate(hypotheses):
            with _naming(place):
                gaussian = None if place in texts else normals.from_scipy(given)
                stated.append(gaussian or (TextSource(spaces[place]) if place in texts else ScipySource(given)))
                sources.append((normals.from_text(spaces[place]) if place in texts else None) or stated[-1])
                _ = sources[-1].depth  # which refuses a hypothesis that has no density
        self._rivals = Rivals(sources, stated, next(iter(spaces.values()), None))
        self._descriptions = [_described(given) for given in hypotheses]
        self._stated: dict[str, Any] = {"hypotheses": list(hypotheses), "observed": names, "n": length}
        self._stated["constants"] = copies(constants or {})

    @classmethod
    def gaussian(cls, means: Any, covs: Any, priors: Any = None) -> Self:
        """Gaussian hypotheses, from a mean and a covariance for each. If any is complex, all are circular complex.

        A covariance is a matrix, its diagonal or one variance. A single mean or covariance is shared. One symmetric
        matrix is always that, so give a diagonal for each as [np.diag(first), np.diag(second)].
        """
        return cls._of_gaussians(*read_parameters(means, covs), priors)

    @classmethod
    def _of_gaussians(cls, listed: Sequence[Array], covs: Sequence[Array], priors: Any) -> Self:
        count = _count(len(listed))
        shape = next((part.shape[:1] for part in (*listed, *covs) if part.ndim), ())
        is_complex = any(part.dtype.kind == "c" for part in (*listed, *covs))
        found = cls.__new__(cls)
        found._priors = as_priors(priors, count)
        found._rivals = Rivals(normals.from_numbers(listed, covs, shape, is_complex))
        found._stated = {"means": list(map(np.array, listed)), "covs": list(map(np.array, covs))}
        kind = "complex Gaussian" if is_complex else "Gaussian"
        found._descriptions = [f"{kind} in {(*shape, 1)[0]} dimension{'s' * (shape > (1,))}"] * count
        return found

    def __len__(self) -> int:
        return self._rivals.count

    @property
    def priors(self) -> Array:
        """The probability of each hypothesis before anything is observed. They sum to 1."""
        return self._priors

    @property
    def observed(self) -> tuple[str, ...]:
        """The observed names, in the order in which they lie along the last axis of an observation."""
        return self._rivals.space.observed

    def loglik(self, x: Any) -> Array:
        """log p(x | h), with a last axis for the hypotheses."""
        data = self._rivals.observe(x)
        return data.shaped(self._rivals.over(data, lambda run: self._rivals.checked_logs(data, run).T), True)

    def posterior(self, x: Any) -> Array:
        """P(h | x), with a last axis for the hypotheses."""
        return self._rivals.posterior(self._rivals.observe(x), self._priors)

    def sample(self, n: int, hypothesis: int, seed: Any = 0) -> Array:
        """n independent observations under one hypothesis."""
        rivals = self._rivals
        source = rivals.sources[whole_number(hypothesis, "hypothesis", 0, len(self) - 1)]
        with np.errstate(all="ignore"):
            rows = source.draw(whole_number(n, "n", 1, MOST_VALUES // rivals.width), np.random.default_rng(seed))
        return np.ascontiguousarray(rows[:, 0] if rivals.space.is_scalar else rows)

    def plot(self, ax: Any = None) -> Any:
        """The densities of one real observation, or else those of the log-likelihood ratio of two hypotheses."""
        from estimo.engines.decision.pictures import densities

        return densities(self._rivals, ax)[0]

    def to_dict(self) -> dict[str, Any]:
        return plain({"hypotheses": self._descriptions, "priors": self._priors, "observed": self.observed})

    def _table(self) -> Table:
        rows = [
            [f"{place}: {text}", prior]
            for place, (text, prior) in enumerate(zip(self._descriptions, self._priors, strict=True))
        ]
        return Table(f"Hypotheses about {listing(self.observed)}", ["hypothesis", "prior"], rows)


def rivals_of(hypotheses: Hypotheses) -> Rivals:
    if not isinstance(hypotheses, Hypotheses):
        hint = " Wrap the list: es.Hypotheses([...])." * isinstance(hypotheses, list | tuple)
        raise ModelError(f"An es.Hypotheses is needed, not {type(hypotheses).__name__}.{hint}")
    return hypotheses._rivals


def _count(count: int) -> int:
    if not 2 <= count <= MOST_HYPOTHESES:
        raise ModelError(f"A decision needs from 2 to {MOST_HYPOTHESES:,} hypotheses, not {count:,}.")
    return count


@contextmanager
def _naming(place: int) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except EstimoError as error:
        raise type(error)(f"hypothesis {place}: {error.args[0]}") from None


def _read(
    texts: Mapping[int, str], constants: Mapping[str, Any], observed: Sequence[str] | None, n: int | None
) -> dict[int, TextProblem]:
    """Each text as a model, with the same observed names in the same order."""
    specs, spaces, unused = dict[int, Specification](), dict[int, TextProblem](), set(constants)
    for place, text in texts.items():
        with _naming(place):
            used = mentioned(text) & constants.keys()
            specs[place] = read_model(text, {name: constants[name] for name in used})
            check(specs[place])
        unused -= used
    # A record that states no length takes that of another hypothesis.
    stated = {size for spec in specs.values() for size in (spec.longest | spec.lengths).values()}
    if n and all(n != (spec.lengths.get(group) or n) for spec in specs.values() for group in spec.groups.values()):
        raise ModelError(f"n is {n:,}, but no hypothesis has a record that is free to take that length.")
    n = n or (stated.pop() if len(stated) == 1 else None)
    for place, spec in specs.items():
        with _naming(place):
            lengths = record_lengths(spec, [name for name in spec.groups if spec.is_random(name)], n, "n")
            space = TextProblem(spec := replace(spec, lengths=spec.lengths | lengths), (), observed)
        first, known = next(iter(spaces.items()), (place, space))
        if set(space.observed) != set(known.observed):
            raise ModelError(
                f"The hypotheses are over different variables: hypothesis {first} observes {listing(known.observed)}, "
                f"and hypothesis {place} observes {listing(space.observed)}. Give them the same names, or say which "
                "are observed with observed=."
            )
        spaces[place] = TextProblem(spec, (), known.observed)
    if unused:
        raise ModelError(f"constants gives a value to {min(unused)}, which no hypothesis uses.")
    return spaces


def _described(given: Any) -> str:
    if isinstance(given, str):
        return "; ".join(filter(None, (line.partition("#")[0].strip() for line in given.splitlines())))
    if name := getattr(getattr(given, "dist", None), "name", None):
        words = [*map(str, given.args), *(f"{key}={value}" for key, value in given.kwds.items())]
        return f"{name}({', '.join(words)})"
    return type(given).__name__.removesuffix("_frozen")

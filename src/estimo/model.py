"""A statement of what is known about a target and the observations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from estimo.engines.batches import observe
from estimo.engines.checking import check
from estimo.engines.problems.base import Problem
from estimo.engines.problems.frozen import FrozenProblem
from estimo.engines.problems.logpdf import LogpdfProblem
from estimo.engines.problems.text import TextProblem
from estimo.engines.routes.choice import choose_route
from estimo.engines.sampling import MOST_VALUES
from estimo.errors import ModelError
from estimo.inputs import Array, as_double, as_numbers, whole_number
from estimo.models.language import read_model
from estimo.models.roles import require_names
from estimo.posterior import Posterior


class Model:
    """A probability model, written as text such as "s ~ Laplace(0, 1); x ~ Normal(s, 0.5)".

    `target` names what is to be estimated. `observed` names what is known, by default the other random variables on
    which nothing depends. The rest are integrated out. `constants` gives numbers or arrays to names in the text.

    Raises ModelError, with the line and a hint, for a mistake in the text.
    """

    def __init__(
        self,
        text: str,
        target: str | Sequence[str] = "s",
        observed: str | Sequence[str] | None = None,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(text, str):
            raise ModelError(f"A model is text, not {type(text).__name__}. See also Model.from_distributions.")
        if not isinstance(constants, Mapping | None):
            raise ModelError('constants must map names to values, as in {"v": 0.25}.')
        spec, targets = read_model(text, constants or {}), as_names(target, "target")
        if targets != ["s"]:  # a model without an s can still be sampled
            require_names(spec, targets or ["''"], "target")
        names = None if observed is None else as_names(observed, "observed")
        self._problem: Problem = TextProblem(spec, targets, names)
        self._stated = {"text": text, "target": targets, "observed": names, "constants": copies(constants or {})}
        self._description = text.strip()
        check(spec)

    @classmethod
    def _of(cls, problem: Problem, description: str, stated: dict[str, Any] | None = None) -> Self:
        model = cls.__new__(cls)
        model._problem, model._description, model._stated = problem, description, stated or {}
        return model

    @classmethod
    def from_distributions(cls, prior: Any, likelihood: Callable[[Any], Any]) -> Self:
        """A model from a SciPy distribution of s, and a function from an array of s to the distribution of x.

        For a vector observation of independent elements, the function gives its parameters a last axis.
        """
        with np.errstate(all="ignore"):
            return cls._of(FrozenProblem(prior, likelihood), "s and x from SciPy distributions")

    @classmethod
    def from_logpdf(
        cls,
        logpdf: Callable[[Any, Any], Any],
        support: tuple[float, float] = (-np.inf, np.inf),
        *,
        points: Sequence[float] = (),
        discrete: bool = False,
    ) -> Self:
        """A model from a vectorised joint log density `logpdf(s, x)`, of a target that lies in `support`.

        A function shows nothing of its shape, so it is searched at every scale around 0, x and the ends of the
        support. List in `points` any narrow peak that stands on a broad one elsewhere. `discrete` makes s an integer.
        """
        return cls._of(LogpdfProblem(logpdf, support, points, discrete), "s and x from a log density")

    @property
    def target(self) -> str:
        """The name of what is estimated. Several are joined by commas, in the order of an estimate's last axis."""
        return self._problem.target

    @property
    def observed(self) -> tuple[str, ...]:
        """The observed names, in the order in which they lie along the last axis of an observation."""
        return self._problem.observed

    def posterior(self, x: Any = None, method: str | None = None) -> Posterior:
        """The distribution of the target given one observation or a batch. With none, it is the prior.

        Raises DataError, naming its index, for an observation that is not finite or that the model rules out.
        """
        problem = self._problem.prior() if x is None else self._problem
        return Posterior(
            choose_route(problem, method), observe(problem, () if x is None else x), (self, x is None, method)
        )

    def density(self, names: str) -> Any:
        """A marginal, joint or conditional density as a SymPy expression, for names such as "x" or "s | x".

        Raises NoClosedForm, with the reason, if none is found.
        """
        from estimo.engines.exact.estimators import named_density  # it loads SymPy

        if not isinstance(names, str):
            raise ModelError(f'A density is named by text such as "s | x", not by {type(names).__name__}.')
        return named_density(self._problem, names).formula

    def sample(self, n: int, seed: Any = 0, *, length: int | None = None) -> dict[str, Array]:
        """n independent draws of every random variable, by name. `length` is for records that state none."""
        count = whole_number(n, "n", 0, MOST_VALUES)
        length = None if length is None else whole_number(length, "length", 1, MOST_VALUES)
        with np.errstate(all="ignore"):
            return self._problem.sample(count, np.random.default_rng(seed), length)

    def __repr__(self) -> str:
        return f"Model({self._description!r}, target={self.target!r}, observed={list(self.observed)})"


def problem_of(model: Model) -> Problem:
    if not isinstance(model, Model):
        hint = " Wrap the text: es.Model(text)." * isinstance(model, str)
        hint += " Moments serve lmmse alone. Their .gaussian() is a model." * hasattr(model, "gaussian")
        raise ModelError(f"An es.Model is needed, not {type(model).__name__}.{hint}")
    return model._problem


def as_names(names: str | Sequence[str], role: str) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) for name in listed):
        raise ModelError(f"{role} must be a name or a list of names, not {names!r}.")
    return [name.strip().removesuffix("[k]") for name in listed]


def copies(given: Mapping[str, Any]) -> dict[str, Any]:
    """Numbers as they were stated, out of reach of later changes, so that they can be saved."""
    dense = {name: value.toarray() if hasattr(value, "toarray") else value for name, value in given.items()}
    return {
        name: None if value is None else as_double(np.array(as_numbers(value, name))) for name, value in dense.items()
    }

"""What every route offers."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import numpy as np

from estimo.engines.problems.base import Observations, Problem
from estimo.engines.rules import Rule
from estimo.errors import DataError, ModelError, suggest
from estimo.inputs import Array

METHODS = ("exact", "gaussian", "quadrature", "montecarlo")
Query: TypeAlias = Literal["quantile", "pdf", "cdf"]


class Route(ABC):
    """One way to the posterior of a problem. Answers have the batch's shape, and a last axis for a vector target."""

    method: str

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def apply(self, data: Observations, rule: Rule) -> Array:
        """For a vector target the mode and the evidence are joint, and the rest go component by component."""

    @abstractmethod
    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        """A function of the posterior, at arguments that broadcast against the batch.

        For a vector target, "quantile" adds a last axis. The argument of "pdf" and "cdf" has one already, which the
        joint "pdf" drops and the marginal "cdf" keeps. A complex quantile holds those of the two parts.
        """

    def covariance(self, data: Observations) -> Array:
        """The posterior covariance of a vector target, on two last axes."""
        raise ModelError(f"The target {self.problem.target} is one number. Use var().")

    def error(self, data: Observations, rule: Rule) -> Array | None:
        """A bound on the error of each answer, if the route does not promise 1e-8."""
        return None


def check_method(method: str | None, available: tuple[str, ...] = METHODS, purpose: str = "this model") -> None:
    if method is not None and method not in METHODS:
        raise ModelError(f"Unknown method {method!r}. {suggest(str(method), METHODS)}")
    if method is not None and method not in available:
        choices = " or ".join(f'"{name}"' for name in available)
        raise ModelError(f'The method "{method}" is not available for {purpose}. Use {choices}, or leave it out.')


def pair_with_rows(data: Observations, argument: Array, name: str) -> tuple[Array, Array]:
    """The row of the batch that goes with each argument, and those arguments, in one shape."""
    try:
        rows, argument = np.broadcast_arrays(np.arange(len(data.rows)).reshape(data.shape), argument * 1.0)
    except ValueError:
        raise DataError(
            f"{name} has shape {argument.shape}, which does not broadcast against the batch's {data.shape}."
        ) from None
    return rows, argument


def pair_points(data: Observations, points: Array, is_vector: bool) -> tuple[Array, Array]:
    """The same for values of the target. They come back with a last axis of components, even if there is one only."""
    points = points if is_vector else points[..., None]
    rows, _ = pair_with_rows(data, np.empty(points.shape[:-1], bool), "s, less its components," if is_vector else "s")
    return rows, np.broadcast_to(points * 1.0, (*rows.shape, points.shape[-1]))

"""The layout of an observation."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from estimo.engines.problems.text import TextProblem
from estimo.inputs import Array, read_only
from estimo.models.language import read_model
from estimo.models.programs import Scope

NO_VALUES = Scope({}, np.zeros(1, np.intp))


@lru_cache(maxsize=32)
def plain_space(length: int | None, is_complex: bool = False) -> TextProblem:
    """A model that serves only to arrange an observation x: one number, or else a vector."""
    law = "ComplexNormal(0, var=1)" if is_complex else "Normal(0, 1)"
    return TextProblem(read_model(f"x ~ {law}" if length is None else f"x[k] ~ {law} for k < {length}", {}), (), None)


def for_columns(space: TextProblem, holds: Callable[[str], bool]) -> Array:
    """For each value of an observation, whether something holds of its variable."""
    spec = space.spec
    sizes = [spec.lengths[spec.groups[name]] if name in spec.groups else 1 for name in space.variables]
    return read_only(np.repeat([holds(name) for name in space.variables], sizes))


@lru_cache(maxsize=4)
def complex_columns(space: TextProblem) -> Array:
    return for_columns(space, space.is_complex)

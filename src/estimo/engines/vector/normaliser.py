"""The constant of a density that was written with propto."""

from functools import lru_cache

import numpy as np

from estimo.engines.problems.base import Observations
from estimo.engines.symbolic import program
from estimo.engines.vector.chart import chart_for
from estimo.engines.vector.cubature import Cubature
from estimo.engines.vector.space import Space
from estimo.engines.vector.unknowns import Unknowns, nesting, unknowns_of
from estimo.errors import ModelError
from estimo.inputs import Array

_MOST_VARIABLES = 3


def log_normaliser(unknowns: Unknowns, data: Observations) -> Array:
    """For each observation."""
    depth, none = nesting(unknowns.normaliser), np.zeros(len(data.rows))
    if depth > _MOST_VARIABLES:
        raise ModelError(
            f"The evidence needs the constant of a density of more than {_MOST_VARIABLES} variables, which propto "
            "leaves out. Write that density with = and its constant."
        )
    if depth == _MOST_VARIABLES and not unknowns.normaliser.symbols and np.isfinite(quick := _of_prior(unknowns)):
        return none + quick
    return none + program(unknowns.normaliser)(unknowns.scope(data))[0] if depth else none


@lru_cache(maxsize=16)
def _of_prior(unknowns: Unknowns) -> float:
    """A prior integrates to 1, so its mass without the constant gives that by cubature. NaN if it does not."""
    prior = unknowns_of(unknowns.problem.prior())
    if prior.normaliser is not unknowns.normaliser or len(prior.names) > _MOST_VARIABLES:
        return np.nan
    space = Space(chart_for(prior, "normal"), prior.problem.arrange(()), cuts={})
    return -Cubature(space).integrate(lambda *_: []).log_mass[0]

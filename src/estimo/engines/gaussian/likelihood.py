"""What the observations of a linear Gaussian model tell without the prior."""

from typing import NamedTuple

import numpy as np

from estimo.engines.gaussian.algebra import after
from estimo.engines.gaussian.conditional import Conditional, independent_rows
from estimo.engines.gaussian.models import Linear
from estimo.engines.gaussian.updates import Tall
from estimo.errors import ModelError, NoEstimate
from estimo.inputs import Array


class Maximum(NamedTuple):
    params: Array
    """A row for each row of observations."""
    cov: Array
    loglik: Array


def generalised_least_squares(model: Linear, rows: Array) -> Maximum:
    """The maximum of the likelihood, within the support of the prior. Raises NoEstimate if it is not unique."""
    design, size = model.design, len(model.mean_s)
    if model.noise.rank < len(design):
        raise ModelError(
            "There is no likelihood, since an observation, or a combination of some, has no noise. "
            "Add noise, or use mmse."
        )
    if model.prior.rank == size:
        level, centre, target = 0 * model.mean_s, model.offset, np.ones(size)
    else:
        level, centre, target = model.mean_s, model.mean_x, model.prior.root
        target = np.diag(target)[:, target > 0] if target.ndim == 1 else target
        design = after(design, target)
    if (rank := len(independent_rows(design.T)[0])) < design.shape[1]:
        raise NoEstimate(
            f"The target is not identifiable: the observations depend on {rank} combinations of its "
            f"{design.shape[1]} components. Add observations, or use the prior through mmse."
        )
    update = Tall(target, design, np.zeros(design.shape[1]))
    fit = Conditional(level, centre, model.noise, update, np.empty((0, 0)))
    energy = update.energy(model.noise.split((rows - centre).T))
    loglik = fit.log_density(energy, model.noise.log_det, len(design))
    return Maximum(fit.mean(rows), fit.cov, loglik)

"""Reading what the user knows of the noise and of the coefficients."""

from typing import Any

import numpy as np

from estimo.engines.gaussian.covariance import factor
from estimo.engines.gaussian.inputs import numbers, read_covariance, read_mean
from estimo.errors import DataError
from estimo.lstsq.columns import Columns
from estimo.lstsq.design import Design
from estimo.lstsq.noise import Noise, from_deviations, from_levels
from estimo.lstsq.priors import Prior


def from_covariance(given: Any, inputs: Columns) -> Noise:
    array = numbers(given, "noise_cov", 2, is_square=True)
    cov = read_covariance(array, "noise_cov", inputs.rows, f"y has {inputs.rows} rows")
    variances = cov.diagonal().real if cov.ndim == 2 else cov
    if not array.ndim:
        return from_deviations(np.sqrt(array.real), inputs, "raise", "noise_cov")
    noise = from_levels(np.sqrt(variances), "noise_cov")
    if cov.ndim == 2 and noise.roots is not None:
        noise.correlation = cov * noise.roots
        noise.correlation *= noise.roots[:, None]
    return noise


def read_prior(mean: Any, cov: Any, design: Design) -> Prior:
    """A prior as long as `params` covers the intercept. A shorter one, or one number, leaves it free."""
    if design.targets > 1:
        raise DataError("A prior is for one target. Fit the columns of y one at a time.")
    if cov is None or (isinstance(cov, str) and cov != "auto"):
        raise DataError('A prior needs prior_cov: a variance, one for each coefficient, a matrix, or "auto".')
    mean = numbers(0.0 if mean is None else mean, "prior_mean", 1)
    cov = None if isinstance(cov, str) else numbers(cov, "prior_cov", 2, is_square=True)
    terms, sizes = design.stop - 1, [len(part) for part in (cov, mean) if part is not None and part.ndim]
    size = design.unknowns if design.unknowns in sizes[:1] or not terms else terms
    mean = read_mean(mean, "prior_mean", size, mean.dtype)
    if cov is None:
        return Prior(mean, None)
    reason = f"the fit has {terms} terms" + " beside the intercept" * design.intercept
    root = factor(read_covariance(cov, "prior_cov", size, reason), "prior_cov").root
    root = np.diag(root) if root.ndim == 1 else root
    if not root.any():
        raise DataError("prior_cov is zero, which leaves nothing to estimate.")
    return Prior(mean, root)

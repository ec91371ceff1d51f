"""Telling which means and covariances are shared, and which belong to one hypothesis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimo.engines.gaussian.inputs import numbers
from estimo.errors import ModelError
from estimo.inputs import Array, as_numbers


def read_parameters(means: Any, covs: Any) -> tuple[list[Array], list[Array]]:
    """A mean for each hypothesis, and a covariance for each or a single one for all."""
    means, covs = _listed(means, "means", 1), _listed(covs, "covs", 2)
    if _is_one_vector(means, covs):
        means = [np.array(means)]
    if _is_one_covariance(means, covs):
        covs = [np.array(covs)]
    count = max(len(means), len(covs))
    if {len(means), len(covs)} - {1, count}:
        raise ModelError(f"There are {len(means)} means and {len(covs)} covariances. Give one of each, or share one.")
    return means * (count if len(means) == 1 else 1), covs


def _listed(values: Any, name: str, most_axes: int) -> list[Array]:
    try:
        entries = list(np.asarray(values) if hasattr(values, "columns") else values)  # a frame lists its columns
    except TypeError:
        entries = [as_numbers(values, name)]
    return [numbers(entry, f"{name}[{place}]", most_axes) for place, entry in enumerate(entries)]


def _is_one_vector(means: Sequence[Array], covs: Sequence[Array]) -> bool:
    """Numbers that are as many as the sides of the matrices, and not as many as the matrices."""
    are_numbers = 1 < len(covs) != len(means) and not any(mean.ndim for mean in means)
    return are_numbers and any(cov.shape == (len(means),) * 2 for cov in covs)


def _is_one_covariance(means: Sequence[Array], covs: Sequence[Array]) -> bool:
    """Rows of a symmetric matrix always are. Other rows, or numbers, are unless each hypothesis can have one."""
    size, shapes = max((len(mean) for mean in means if mean.ndim), default=None), {cov.shape for cov in covs}
    is_square = shapes == {(len(covs),)} and size in (None, len(covs))
    if len(covs) < 2 or not (is_square or (shapes == {()} and size == len(covs))):
        return False
    if len(means) != len(covs) and (size or len(means) > 1):
        return True
    if not is_square:
        return False
    sd = np.sqrt(np.abs((matrix := np.array(covs)).diagonal()))
    return bool((np.abs(matrix - matrix.conj().T) <= 1e-6 * np.outer(sd, sd)).all())

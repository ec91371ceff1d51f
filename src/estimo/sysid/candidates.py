"""A structure that was tried, and what its close rivals say about its errors."""

from math import exp
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.sysid.orders import Orders, layout_of

_LEAST_WEIGHT = 0.02


class Candidate(NamedTuple):
    orders: Orders
    params: Array | None = None
    """In the record's frame."""
    bic: float = np.inf


def rival_distances(chosen: Candidate, candidates: list[Candidate], offset: bool) -> Array:
    """The steps from the chosen plant to the others that it can express, as rows whose squares weigh their evidence.

    A term that got in by chance moves the others. The model without it is then close behind, and widens their errors.
    """
    ours, weights, distances = _plant(chosen, offset), [], []
    for other in candidates:
        weight = exp(min(chosen.bic - other.bic, 0) / 2)
        if weight > _LEAST_WEIGHT and (theirs := _plant(other, offset)).keys() <= ours.keys():
            weights.append(weight)
            distances.append([theirs.get(key, 0.0) - value for key, value in ours.items()])
    # The plant's parameters lie between the offset and those of the noise.
    rows = np.pad(distances, ((0, 0), (int(offset), chosen.orders.nc + chosen.orders.nd)))
    return rows * np.sqrt(np.divide(weights, sum(weights)))[:, None]


def _plant(candidate: Candidate, offset: bool) -> dict[tuple[str, int], float]:
    """The coefficients of A, B and F by name. With one input, F goes by the name of A, which it stands for."""
    assert candidate.params is not None
    pairs = zip(layout_of(candidate.orders, 1, offset).keys, candidate.params.tolist(), strict=True)
    is_single = len(candidate.orders.nb) == 1
    return {
        ("a" + name[1:], 0) if is_single and name[0] == "f" else (name, signal): value
        for (name, signal), value in pairs
        if signal is not None
    }

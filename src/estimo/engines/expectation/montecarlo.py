"""Means of independent draws, with bounds that allow for rare events and heavy tails."""

from itertools import pairwise

import numpy as np

from estimo.inputs import Array

STANDARD_ERRORS = 3.5


def mean_and_bound(values: Array) -> tuple[float, float]:
    """The bound is infinite where the mean may not exist. Where that is plain, the mean is infinite too, or NaN."""
    count, mean = len(values), float(values.mean())
    if not np.isfinite(mean):
        return mean, np.inf
    deviations = values - np.median(values[:1001])
    sizes = np.abs(deviations)
    if not (largest := float(sizes.max())):
        return float(values[0]), 0.0
    scaled = (values - mean) / largest
    # The second term is for events too rare for the draws to show how often they happen.
    bound = largest * (STANDARD_ERRORS * np.sqrt(scaled @ scaled / max(count - 1, 1) / count) + 4 / count)
    if largest > 8 * sizes.mean():
        kept = min(int(3 * np.sqrt(count)), count // 8)
        top = np.sort(np.partition(sizes, count - kept - 1)[-kept - 1 :])[::-1]
        if (heaviness := _heaviness(top)) > max(0.85 + 3 / np.sqrt(kept), 1 - 2.5 / np.sqrt(kept)):
            share = (deviations[sizes >= top[kept // 4]] > 0).mean()
            return np.inf if share > 0.9 else -np.inf if share < 0.1 else np.nan, np.inf
        if heaviness > 1:
            return mean, np.inf
        if heaviness > 0.3:  # much of the mean may lie beyond the greatest draw
            heaviness = min(heaviness * (1 + 1.5 / np.sqrt(kept)), max(heaviness, 0.85))
            bound += 2 * top[-1] * kept**heaviness / count * heaviness / max(1 - heaviness, 0.02)
    return mean, float(bound + 4 * np.spacing(abs(mean)))


def _heaviness(top: Array) -> float:
    """Hill's estimate of 1/a, for a tail that falls as the power -a, from the greatest sizes in falling order.

    It is 0 unless the whole range agrees, since rare outliers of bounded size are no power law.
    """
    if not top[-1]:
        return 0.0
    spacings = np.arange(1, len(top)) * -np.diff(np.log(top))
    whole, edges = (
        spacings.mean(),
        np.unique([0, first := min(24, len(top) // 2), max(len(top) // 4, first), len(spacings)]),
    )
    for start, stop in pairwise(edges):
        if spacings[start:stop].mean() < whole * max(0.35, 0.8 - 4 / np.sqrt(stop - start)):
            return 0.0
    return float(whole) if np.median(spacings) > 0.45 * whole else 0.0

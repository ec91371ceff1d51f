"""The best estimate under any cost, for a posterior that is normal."""

from typing import Any

import numpy as np

from estimo.engines.batches import apply_rule
from estimo.engines.problems.base import Observations
from estimo.engines.problems.text import TextProblem
from estimo.engines.rules import Rule
from estimo.errors import ModelError
from estimo.inputs import Array
from estimo.models.language import read_model


def best_estimates(means: Array, sd: Array, data: Observations, rule: Rule) -> Array:
    """For each row and each component of the target."""
    cost = rule.cost
    assert cost is not None  # the rule is that of a cost
    if cost.kind in ("huber", "hit_or_miss"):
        return means
    if means.dtype.kind == "c":
        raise ModelError(f"The cost {cost} is for a real target. Estimate the real and imaginary parts, or use mmse.")
    if cost.kind == "linex":
        return means - (cost.parameter / 2 * sd) * sd
    if not sd.all():
        raise ModelError(f"The cost {cost} is searched over a density, but the target is known exactly. Use mmse.")

    class Centres(Observations):
        """One number stands for each observation, so that a large batch can go through a table."""

        def describe(self, row: int) -> Any:
            return data.describe(row)

    columns = []
    for centres, spread in zip(means.T, sd, strict=True):
        problem = TextProblem(read_model("s ~ Normal(centre, sd)", {"sd": spread}), ["s"], ["centre"])
        columns.append(apply_rule(problem, Centres(centres[:, None], (len(centres),), True), rule))
    return np.stack(columns, axis=1)

"""Observed angles. Their densities repeat, so all hypotheses must agree on one turn in which they lie."""

from collections.abc import Sequence

import numpy as np

from estimo.engines.decision.sources import Source
from estimo.errors import ModelError

_DRAWS = 2000


def agree_on_turn(sources: Sequence[Source]) -> None:
    """A rival that is not periodic, such as Uniform(0, 2*pi), sets the turn, and nothing outside it is possible."""
    if not any(source.angles.any() for source in sources):
        return
    is_angle = np.any([source.angles for source in sources], axis=0)
    rng, count = np.random.default_rng(0), _DRAWS // len(is_angle) + 1
    with np.errstate(all="ignore"):
        drawn = [source.draw(count, rng)[:, own].real for source in sources if (own := is_angle & ~source.angles).any()]
    if not drawn:
        return
    low, high = min(rows.min() for rows in drawn), max(rows.max() for rows in drawn)
    if not (starts := [start for start in (-np.pi, 0.0) if start <= low and high <= start + 2 * np.pi]):
        raise ModelError(
            f"One hypothesis makes the observation an angle, but under another it ranges from {low:.3g} to {high:.3g}. "
            "Keep that one within -pi to pi, or within 0 to 2*pi."
        )
    for source in sources:
        source.confine(starts[0])

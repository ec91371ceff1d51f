"""Two-stage least squares."""

from functools import partial

import numpy as np

from estimo.errors import DataError
from estimo.kernels.sweep import ESTIMATES, UNIT_ERROR
from estimo.lazy import special
from estimo.lstsq.background import LEVEL, Background, quoted
from estimo.lstsq.fit import Fit
from estimo.lstsq.rows import Totals
from estimo.lstsq.scatter import norms, scatter_of
from estimo.lstsq.solving import real_system, require_rows, summaries
from estimo.lstsq.subsets import projected, triangle

_WEAK = 10.0


def solve_with_instruments(data: Totals) -> Fit:
    design, count, gram = data.design, data.instruments or 0, data.gram
    stop, first, rows = design.stop, int(not design.intercept), gram.rows
    if count < stop - 1:
        raise DataError(
            f"There are {count} instruments for {stop - 1} terms. Give at least as many, and include among them each "
            "column of X that is free of the noise."
        )
    require_rows(rows, design, 0.0, data.dropped)
    whole = real_system(gram, design, count)
    halves, (system, rank) = whole.halves, projected(whole, count, design.intercept)
    plain = whole.select([*range(1, halves), *range(halves * (1 + count), whole.size)])
    if rank >= rows:
        raise DataError(f"Too few rows: {rows}, for {rank} instruments, which would then explain the noise as well.")
    summaries(plain, design, 0.0)  # names the columns of X that depend on each other
    seen, actual = (triangle(each, stop, design.intercept, stop) for each in (system, plain))
    try:
        final, working, freedom = summaries(system, design, 0.0)
        # The canonical correlations of the terms with the instruments. A term that is its own instrument has 1.
        shares = np.linalg.svdvals(seen[first:stop, first:stop] @ np.linalg.inv(actual[first:stop, first:stop])) ** 2
    except DataError:
        shares = np.zeros(1)
    if shares[-1] < 1e-24:
        raise DataError(
            "The instruments do not determine every coefficient: they depend on each other, "
            "or are unrelated to a column of X. Give others."
        )
    # The noise is measured by the residuals of the terms themselves, not of what the instruments explain of them.
    slopes = working[ESTIMATES : ESTIMATES + 2 * design.targets : 2, 1:stop].T
    lengths = norms((actual[1:, stop:] - actual[1:, 1:stop] @ slopes).T)
    about = Background(partial(scatter_of, system, design), data.noise, "instruments", data.is_weighted)
    final[UNIT_ERROR] *= gram.gain
    about.settle_noise(final, design, freedom, lengths / freedom**0.5, halves)
    if (own := int(np.count_nonzero(shares > 1 - 1e-10))) < len(shares):
        strength = about.figures["first_stage_f"] = float(shares[-1] / (1 - shares[-1]) * (rows - rank) / (rank - own))
        weak = ": the instruments are weak, so the estimates are biased and the intervals too narrow"
        about.notes.append(f"first-stage F {strength:.4g}" + weak * (strength < _WEAK))
    if (spare := rank - design.unknowns) and lengths.all():
        chances = special.chdtrc(halves * spare, halves * rows * np.abs(seen.diagonal()[stop:] / lengths) ** 2)
        about.record("sargan_p_value", chances, design)
        if chances.min() < LEVEL:
            about.notes.append(f"the instruments contradict each other {quoted(chances.min())}: some are not valid")
    return Fit(final, working, design, rows, freedom, data.dropped, about)

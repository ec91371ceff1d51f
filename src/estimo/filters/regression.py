"""The maximum-likelihood and the Bayesian FIR filter, from the least-squares core."""

from typing import Any

import numpy as np

from estimo.engines.gaussian.algebra import lengths
from estimo.errors import DataError
from estimo.filters.fitted import FirFit, FirPosterior, weight_labels
from estimo.filters.signals import MOST_DENSE, Layout, as_setting, whole_signal, working_type
from estimo.kernels.gram import DOUBLE_ROUNDING
from estimo.lstsq.design import Design
from estimo.lstsq.evidence import most_evident, posterior
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.solving import real_system, solve
from estimo.lstsq.subsets import triangle
from estimo.lstsq.summing import describe, sum_rows


def _gram(x: Any, d: Any, layout: Layout, from_rest: bool) -> Gram:
    x, d = layout.pair(x, d)
    kind, skipped = working_type(x, d), 0 if from_rest or layout.holds_rows(x) else layout.taps - 1
    if len(d) <= skipped:
        raise DataError(f"Too few samples: {len(d)}. The filter needs at least {skipped + 1}.")
    signals, desired = whole_signal(x, "x", kind)[0], whole_signal(d, "d", kind)[0]
    if layout.holds_rows(x):
        return sum_rows(*describe(x, desired, intercept=False), "raise")
    columns, rest = [*signals.reshape(len(d), -1).T, desired], layout.taps - 1
    if from_rest:
        columns = [np.concatenate([np.zeros(rest), column]) for column in columns]
    terms = [(channel, lag) for lag in range(layout.taps) for channel in range(len(columns) - 1)]
    rounding = max(float(np.finfo(x.dtype).eps) / 2 if x.dtype.kind in "fc" else 0.0, DOUBLE_ROUNDING)
    return lagged_gram(columns, [*terms, (len(columns) - 1, 0)], np.array([[rest, len(columns[0])]]), rounding)


def fir_ml(x: Any, d: Any, taps: int, *, channels: int | None = None, from_rest: bool = True) -> FirFit:
    """The least-squares FIR filter from x to d, with the covariance of its weights.

    For a record cut from a running signal pass `from_rest=False`, which leaves out the first `taps - 1` values of d.
    """
    layout = Layout.of(taps, channels, MOST_DENSE - 1)
    gram, advice = _gram(x, d, layout, from_rest), "Use fewer taps, or fir_bayes, whose prior settles the rest."
    if gram.rows <= layout.width:
        raise DataError(f"Too few samples: {gram.rows}, for {layout.width} weights and the noise. {advice}")
    try:
        fit = solve(gram, Design(layout.width, False, labels=tuple(weight_labels(layout.shape))), 0.0, 0)
    except DataError as error:
        raise DataError(f"x does not determine every weight. {str(error).split('. ')[0]}. {advice}") from None
    with np.errstate(over="ignore", invalid="ignore"):
        return FirFit(f"ML filter, {gram.rows} samples", layout, fit.params, fit.stderr, fit.cov, fit.noise_variance)


def fir_bayes(
    x: Any,
    d: Any,
    taps: int,
    prior_var: float | None = None,
    noise_var: float | None = None,
    *,
    channels: int | None = None,
    from_rest: bool = True,
) -> FirPosterior:
    """The posterior of an FIR filter whose weights are independent and Gaussian around 0, under white Gaussian noise.

    A variance that is not given is chosen to maximise the evidence. `from_rest` is as for `fir_ml`.
    """
    layout = Layout.of(taps, channels, MOST_DENSE - 1)
    prior = None if prior_var is None else as_setting(prior_var, "prior_var")
    noise = None if noise_var is None else as_setting(noise_var, "noise_var")
    gram, width = _gram(x, d, layout, from_rest), layout.width
    rows = gram.rows
    factor = triangle(real_system(gram, Design(width, False)), width + 1, False, rows, pivoted=True)[1:, 1:]
    if prior is None or noise is None:
        prior, noise = most_evident(factor, rows, prior, noise)
    weights, root, log_evidence, _ = posterior(factor, rows, prior, noise)
    with np.errstate(over="ignore", invalid="ignore"):
        fit = f"Bayesian filter, {rows} samples", layout, weights, lengths(root), root @ root.conj().T, noise
    return FirPosterior(*fit, prior=prior, log_evidence=log_evidence)

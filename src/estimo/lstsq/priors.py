"""The fit under a Gaussian prior on the coefficients."""

from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.lstsq.background import Background
from estimo.lstsq.design import Design
from estimo.lstsq.evidence import most_evident, posterior
from estimo.lstsq.fit import Fit
from estimo.lstsq.rows import Totals
from estimo.lstsq.scatter import Scatter, norms, origin_of
from estimo.lstsq.solving import real_system, require_rows
from estimo.lstsq.subsets import triangle


class Prior(NamedTuple):
    """On every coefficient, or on all but the intercept, which is then free."""

    mean: Array
    root: Array | None
    """Times its adjoint, the covariance. None stands for the multiple of the identity that the evidence chooses."""


def solve_with_prior(data: Totals, prior: Prior) -> Fit:
    design, gram = data.design, data.gram
    stop, rows, level = design.stop, gram.rows, data.noise.sd if data.noise else None
    require_rows(rows, design, 1.0, data.dropped, level is not None)
    shape = np.eye(len(prior.mean)) if prior.root is None else prior.root
    if gram.size == stop + 1 and np.result_type(prior.mean, shape).kind == "c":
        gram = gram.as_complex()
    system, skipped = real_system(gram, design), stop - len(prior.mean)
    factor, origin = triangle(system, stop, design.intercept, rows, pivoted=True), origin_of(system, design)
    is_free, halves = design.intercept and skipped == 1, system.halves
    if not skipped:
        factor[0, 1:] += factor[0, 0] * origin
        origin = np.zeros_like(origin)
    # In terms of independent weights around 0, and in units of the stated noise. A free intercept takes up one row.
    regressors, contrasts, unit = factor[skipped:, skipped:stop], rows - is_free, level or 1.0
    standard = np.column_stack([regressors @ shape, factor[skipped:, stop] - regressors @ prior.mean]) / unit
    variances = (None if prior.root is None else 1.0, 1.0 if level else None)
    if not (standard[:, :-1].any() and standard[:, -1].any()) and None in variances:
        raise DataError("X or y does not vary, so the evidence cannot choose a variance. Give prior_cov and noise_sd.")
    if prior.root is None or not level:
        standard = standard if prior.root is None else np.asarray(np.linalg.qr(standard, "r"))
        spread, noise = most_evident(standard, contrasts, *variances, "Xy")
    else:
        spread = noise = 1.0
    found, sd = posterior(standard, contrasts, spread, noise), unit * noise**0.5
    mean, root = np.zeros(stop, standard.dtype), np.zeros((stop, is_free + len(found.root)), standard.dtype)
    mean[skipped:], root[skipped:, is_free:] = prior.mean + shape @ found.mean, shape @ found.root / sd
    log_evidence = found.log_evidence + halves * (data.log_det - contrasts * log(unit))
    if is_free:
        centre = factor[0, 1:] / factor[0, 0]
        mean[0], root[0] = centre[-1] - centre[:-1] @ mean[1:] + origin[-1], -centre[:-1] @ root[1:]
        root[0, 0] = 1 / factor[0, 0]
        log_evidence -= halves * log(abs(factor[0, 0]))
    about = Background(partial(Scatter, origin[:-1], root, root), data.noise, "bayes", data.is_weighted)
    about.figures["log_evidence"] = log_evidence
    about.notes.append(f"log evidence {log_evidence:.8g}")
    if prior.root is None:
        about.figures["prior_variance"] = spread
        about.notes[-1] += f", at its greatest for the prior variance {spread:.6g}"
        if spread**0.5 * np.abs(standard[:, :-1]).max() < 1e-3 * noise**0.5:
            about.notes.append("the evidence favours no dependence on the terms, so their intervals shrink to nothing")
    if level and contrasts:
        about.test_fit(np.array([found.misfit]), contrasts, halves, design)
    freedom = max(rows - float(np.square(np.abs(factor[:stop, :stop] @ root)).sum()), 0.0 if level else 1.0)
    summary = _summary(design, origin[:-1], mean, root, sd)
    return Fit(summary, summary, design, rows, freedom, data.dropped, about)


def _summary(design: Design, origin: Array, mean: Array, root: Array, sd: float) -> Array:
    stop, first = design.stop, int(not design.intercept)
    summary, factor = np.zeros((ESTIMATES + stop + 3, stop + 1), mean.dtype), design.published(root, origin)
    errors = norms(factor)
    directions = factor / np.where(errors > 0, errors, 1.0)[:, None]
    summary[UNIT_ERROR, first:stop], summary[ESTIMATES + 1, first:stop] = errors, errors * sd
    summary[NOISE_VARIANCE, stop], summary[ESTIMATES, first:stop] = (
        sd * sd,
        design.published(mean[:, None], origin)[:, 0],
    )
    summary[ESTIMATES + 2 + first : -1, first:stop] = directions @ directions.conj().T
    summary[-1, 1:stop], summary[-1, stop] = origin, mean[0]
    return summary

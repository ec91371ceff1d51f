"""Least-squares fits, their diagnoses, and running sums."""

from typing import Any, NoReturn

import numpy as np

from estimo.errors import PrecisionError
from estimo.inputs import Array, as_numbers
from estimo.kernels.sweep import ESTIMATES, NOISE_VARIANCE, UNIT_ERROR
from estimo.learn.batches import Fits
from estimo.lstsq.accumulator import Accumulator
from estimo.lstsq.background import PLAIN, Background
from estimo.lstsq.design import Design
from estimo.lstsq.diagnosis import Diagnosis, Finding
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import Noise
from estimo.lstsq.scatter import Scatter
from estimo.saving.arrays import VALUE, figures, integers, numbers, reals, spreads
from estimo.saving.fields import (
    COUNT,
    FIGURE,
    FLAG,
    SIZE,
    TEXT,
    choice,
    list_of,
    mapping,
    optional,
    real,
    require,
    whole,
)
from estimo.saving.kinds.terms import DESIGN
from estimo.saving.table import Kind, Saved, direct, part, result

_SUMMARY = {
    "params": numbers("...batch targets p"),
    "stderr": spreads("...batch targets p"),
    "correlation": numbers("...batch p p", finite=False),
    "noise_variance": spreads("...batch targets"),
    "unit_errors": spreads("...batch p"),
    "origin": numbers("...batch terms"),
    "level": numbers("...batch targets"),
    "mean_offsets": numbers("...batch terms", finite=False),
}
_ERRORS = {"classical", "HC0", "HC1", "HC2", "HC3", "HAC"}
_REAL_PARTS = ("stderr", "noise_variance", "unit_errors")


def _views(summary: Array, design: Design) -> dict[str, Array]:
    stop, top = design.stop, ESTIMATES + 2 * design.targets
    unknowns = slice(stop - design.unknowns, stop)
    views = {
        "params": summary[..., ESTIMATES:top:2, unknowns],
        "stderr": summary[..., ESTIMATES + 1 : top : 2, unknowns],
        "correlation": summary[..., summary.shape[-2] - 1 - design.unknowns : -1, unknowns],
        "noise_variance": summary[..., NOISE_VARIANCE, stop:],
        "unit_errors": summary[..., UNIT_ERROR, unknowns],
        "origin": summary[..., -1, 1:stop],
        "level": summary[..., -1, stop:],
        "mean_offsets": summary[..., NOISE_VARIANCE, 1:stop],
    }
    return views | {name: views[name].real for name in _REAL_PARTS}


def _summary(f: Saved, batch_axes: int) -> Array:
    design = f.design
    require(f.params.shape[batch_axes:] == (design.targets, design.unknowns), "the params do not fit the design")
    require(design.unknowns and f.origin.shape[-1] == design.stop - 1, "the origin does not fit the design")
    shape = ESTIMATES + 2 * design.targets + design.stop + 1, design.stop + design.targets
    summary = np.zeros((*f.params.shape[:-2], *shape), f.params.dtype)
    for name, view in _views(summary, design).items():
        np.copyto(view, getattr(f, name))
    return summary


def _about(fit: Fit) -> dict[str, Any]:
    about, design = fit._about, fit._design
    try:
        scatter: Scatter | None = about.scatter
    except PrecisionError:
        scatter = None
    line = {"origin": fit._working[-1, 1 : design.stop], "level": fit._line[0], "slopes": fit._line[1]}
    own = {name: getattr(about, name) for name in ("noise", "is_weighted", "figures", "notes")}
    return _views(fit._summary, design) | line | own | {"design": design, "scatter": scatter}


def _no_scatter() -> NoReturn:
    raise PrecisionError("The columns of this fit were too nearly dependent for that. Fit the problem again, alone.")


def _fit(f: Saved) -> Fit:
    summary, design = _summary(f, 0), f.design
    working = summary.copy()
    np.copyto(working[ESTIMATES : ESTIMATES + 2 * design.targets : 2, 1 : design.stop], f.slopes.T)
    about = Background(_no_scatter, f.noise, f.method, f.is_weighted, f.figures, f.notes)
    if f.scatter:
        require(len(f.scatter.root) == len(f.scatter.origin) + 1 == design.stop, "the scatter does not fit the design")
        about.scatter = f.scatter
    return Fit(summary, working, design, f.n, f.dof, f.dropped, about)


def _fits(f: Saved) -> Fits:
    require(max(f.fitted_alone, default=-1) < len(f.params), "a fit has no place in the batch")
    require(not np.isinf(f.correlation).any(), "a correlation is infinite")
    return Fits(f.design, f.n, _summary(f, 1), f.fitted_alone)


def _accumulator(f: Saved) -> Accumulator:
    found = Accumulator(f.intercept, f.missing)
    require((f.design is None) == (f.gram is None), "design and gram go together")
    if f.design:
        columns = f.design.inputs + f.design.targets
        require(f.gram.size - 1 in (columns, 2 * columns) and not f.design.expansion, "the sums do not fit the design")
        require(0 <= f.gram.rows <= f.offered, "it has more rows than were offered")
        found._state, found._offered = (f.design, f.gram), f.offered
    return found


def _gram(f: Saved) -> Gram:
    require(f.scale.all() and f.gain, "a scale is zero")
    require(np.isfinite([1 / f.scale, (f.shift * f.scale) ** 2]).all(), "a scale or shift is out of range")
    return Gram(np.array([f.high, f.low]), np.array([f.scale, f.rounding, f.shift]), f.count, f.gain)


def _diagnosis(f: Saved) -> Diagnosis:
    design = f.fit._design
    require(len(f.findings) == design.targets, "it needs a finding for each target")
    for finding in f.findings:
        require(finding.errors.keys() >= _ERRORS, "a finding lacks a kind of error")
        require((len(finding.residuals), len(finding.stderr)) == (len(f.rows), design.unknowns), "a finding is amiss")
        require(np.shape(as_numbers(finding.freedom, "freedom")) in ((), (design.unknowns,)), "freedom is amiss")
    return Diagnosis(**vars(f))


_FACTOR = numbers("rows *", finite=False, as_given=True)
_SCATTER = direct("scatter", Scatter, origin=numbers("*"), inverse=_FACTOR, root=_FACTOR)
_NOISE = direct("noise", Noise, roots=optional(spreads("*")), sd=optional(real(0)), lower=optional(figures("n n")))
_GRAM = Kind(
    "gram",
    Gram,
    {"high": reals("n n"), "low": reals("n n"), "scale": reals("n", least=0), "rounding": reals("n", least=0)}
    | {"shift": reals("n"), "count": optional(COUNT), "gain": real(0)},
    _gram,
    lambda gram: dict(zip(("high", "low", "scale", "rounding", "shift"), (*gram.sums, *gram.frame), strict=True)),
)
_FINDING = Kind(
    "finding",
    Finding,
    {"residuals": figures("n"), "cooks_distance": figures("n"), "errors": mapping(spreads("p"))}
    | {"p_values": mapping(FIGURE), "errors_kind": choice("classical", "rescaled", "robust", "prewhitened HAC")}
    | {"stderr": spreads("p"), "correlation": figures("p p"), "freedom": VALUE, "untested": TEXT}
    | {"sums_root": optional(figures("* *")), "least_freedom": optional(SIZE), "length": SIZE},
    lambda f: Finding(kind=vars(f).pop("errors_kind"), **vars(f)),
    lambda finding: {"errors_kind": finding.kind},
)
KINDS = [
    Kind(
        "fit",
        Fit,
        {"design": DESIGN, "method": choice(PLAIN, "ridge", "bayes", "instruments")}
        | {"n": whole(1), "dof": SIZE, "dropped": COUNT, **_SUMMARY, "slopes": numbers("terms targets")}
        | {"scatter": optional(part(_SCATTER)), "noise": optional(part(_NOISE)), "is_weighted": FLAG}
        | {"figures": mapping(VALUE), "notes": list_of(TEXT, make=list)},
        _fit,
        _about,
    ),
    Kind(
        "fits",
        Fits,
        {"design": DESIGN, "n": whole(1), **_SUMMARY, "fitted_alone": mapping(result(Fit), COUNT)},
        _fits,
        lambda fits: (
            _views(fits._summaries, fits._design)
            | {"design": fits._design, "n": fits._rows, "fitted_alone": fits._fits}
        ),
    ),
    Kind(
        "accumulator",
        Accumulator,
        {"intercept": FLAG, "missing": choice("raise", "drop"), "offered": COUNT}
        | {"design": optional(DESIGN), "gram": optional(part(_GRAM))},
        _accumulator,
        lambda found: (
            {"intercept": found._intercept, "missing": found._missing, "offered": found._offered}
            | dict(zip(("design", "gram"), found._state or (None, None), strict=True))
        ),
    ),
    Kind(
        "diagnosis",
        Diagnosis,
        {"fit": result(Fit), "findings": list_of(part(_FINDING), make=list), "leverage": figures("n")}
        | {"rows": integers("n"), "lags": COUNT, "mean_leverage": FIGURE},
        _diagnosis,
        lambda found: {"fit": found._fit, "findings": found._findings, "mean_leverage": found._mean_leverage},
    ),
]

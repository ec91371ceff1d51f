"""Fixed FIR filters, the output of an adaptive one, and what theory predicts of it."""

from functools import partial
from typing import Any

from estimo.filters import theory
from estimo.filters.fitted import FirFit, FirPosterior, Predictor, Wiener
from estimo.filters.outputs import Filtered
from estimo.filters.signals import Layout
from estimo.saving.arrays import figures, numbers, reals, spreads
from estimo.saving.fields import FIGURE, REAL, SIZE, TEXT, optional, real, require, whole
from estimo.saving.table import Kind, Saved

_FIR = {"title": TEXT, "weights": numbers("...taps")}
_FIT = _FIR | {"stderr": spreads("...taps"), "cov": figures("w w"), "noise_variance": SIZE}
_WIENER = _FIR | {"mse": optional(SIZE), "correlation_lags": numbers("* c c", finite=False)}
_FIGURES = {"max_step": optional(FIGURE), "misadjustment": FIGURE, "time_constant": SIZE, "min_mse": optional(SIZE)}


def _title(found: Any) -> dict[str, Any]:
    return {"title": found._title, "correlation_lags": getattr(found, "_correlation", None)}


def _fir(f: Saved) -> tuple[str, Layout, Any]:
    require(f.weights.ndim in (1, 2), "the weights need a row for each tap")
    return f.title, Layout.of(len(f.weights), (*f.weights.shape, None)[1]), f.weights


def _fit(f: Saved) -> tuple[Any, ...]:
    require(len(f.cov) == f.weights.size, "cov needs a row for each weight")
    return *_fir(f), f.stderr, f.cov, f.noise_variance


def _wiener(f: Saved) -> tuple[Any, ...]:
    require(f.correlation_lags.shape[:2] == (*f.weights.shape, 1)[:2], "the correlation needs a lag for each tap")
    return *_fir(f), f.mse, f.correlation_lags


def _theory(f: Saved, curve: Any) -> theory.Theory:
    return theory.Theory((f.max_step, f.misadjustment, f.time_constant, f.min_mse), curve)


def _modes(found: Any) -> dict[str, Any]:
    modes, (step,) = found._curve.func.__self__, found._curve.args
    own = {name: getattr(modes, f"_{name}") for name in ("shares", "squares", "leakage", "moments")}
    return own | {"step": step}


def _gradient(f: Saved) -> theory.Theory:
    return _theory(f, partial(theory._Gradient(f.shares, f.squares, f.leakage, f.moments, f.min_mse)._curve, f.step))


KINDS = [
    Kind(
        "fir_posterior",
        FirPosterior,
        _FIT | {"prior_variance": SIZE, "log_evidence": FIGURE},
        lambda f: FirPosterior(*_fit(f), prior=f.prior_variance, log_evidence=f.log_evidence),
        _title,
    ),
    Kind("fir_fit", FirFit, _FIT, lambda f: FirFit(*_fit(f)), _title),
    Kind(
        "predictor",
        Predictor,
        _WIENER | {"weights": numbers("*"), "steps": whole(1, 2**26), "reflection": figures("*")},
        lambda f: Predictor(*_wiener(f), steps=f.steps, reflection=f.reflection),
        lambda found: _title(found) | {"steps": found._steps},
    ),
    Kind("wiener", Wiener, _WIENER, lambda f: Wiener(*_wiener(f)), _title),
    Kind(
        "filtered",
        Filtered,
        {"title": TEXT, "output": figures("n"), "error": figures("n"), "history": optional(figures())},
        lambda f: Filtered(**vars(f)),
        _title,
    ),
    Kind(
        "rls_theory",
        theory.Theory,
        _FIGURES | {"width": whole(1), "forgetting": real(0, 1), "explained": SIZE},
        lambda f: _theory(f, partial(theory._rls_curve, f.width, f.forgetting, f.min_mse or 0.0, f.explained)),
        lambda found: dict(zip(("width", "forgetting", "least", "explained"), found._curve.args, strict=True)),
        lambda found: found._curve.func is theory._rls_curve,
    ),
    Kind(
        "gradient_theory",
        theory.Theory,
        _FIGURES
        | {"shares": reals("w", least=0), "squares": reals("w", False), "leakage": REAL}
        | {"moments": whole(0, 2), "step": REAL},
        _gradient,
        _modes,
    ),
]

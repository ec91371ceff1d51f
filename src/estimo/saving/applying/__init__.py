"""Running a saved result over the rows of a table, a block at a time."""

from typing import Any

from estimo.errors import DataError
from estimo.lazy import LazyModule
from estimo.saving.applying.tasks import Settings, Task
from estimo.saving.table import NAMES, kind_of

_rows, _signals, _systems = (LazyModule(f"{__name__}.{name}") for name in ("rows", "signals", "systems"))
_HELD = {"selection": "model", "ranking": "best", "kalman_fit": "kalman"}
_IDLE = ("posterior", "cost", "cost_formula", "likelihood_fit", "draws_estimate", "model_roc", "score_roc", "fits")


def task_for(saved: Any, settings: Settings) -> Task:
    kind = kind_of(saved).name
    if kind in _HELD:
        return task_for(getattr(saved, _HELD[kind]), settings)
    match kind, NAMES[kind]:
        case "accumulator", _:
            return _rows.predictions(saved.solve(), settings)
        case "kalman", _:
            return _signals.Tracking(saved)
        case "identified_model", _:
            return _systems.Responding(saved, settings)
        case "fir_fit" | "fir_posterior" | "wiener" | "predictor", _:
            return _signals.Convolving(saved, settings)
        case _, "adaptive":
            return _signals.Adapting(saved)
        case _, "models" | "estimators" | "hypotheses" | "detectors" | "fits" | "learners" as home if kind not in _IDLE:
            return _rows.TASKS.get(kind, _rows.TASKS[home])(saved, settings)
    raise DataError(
        f"This file holds a {kind.replace('_', ' ')}, which takes no rows. Apply an estimator, detector, fit or "
        "filter, or look at this one with es.load."
    )

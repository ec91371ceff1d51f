"""Assessments and sweeps."""

from dataclasses import fields
from typing import Any

import numpy as np

from estimo.assessment.figures import Assessment, Figures
from estimo.assessment.sweeps import Sweep
from estimo.inputs import read_only
from estimo.saving.arrays import VALUE, figures
from estimo.saving.fields import COUNT, METHOD, TEXT, TEXTS, Field, list_of, mapping, optional, require
from estimo.saving.formulas import FORMULA
from estimo.saving.table import Kind, Saved, direct, either, part, result

_SINGLE = either(VALUE, FORMULA, lambda value: hasattr(value, "free_symbols"), "formula")
_EACH = list_of(_SINGLE, make=lambda items: read_only(np.fromiter(items, object)))
_FORMULAS = Field("formulas", lambda each: {"each": _EACH.dump(each)}, lambda data, sizes: _EACH.load(data["each"], {}))
_FIGURE = either(_SINGLE, _FORMULAS, lambda value: isinstance(value, np.ndarray) and value.dtype == object, "each")
_FIGURES = part(direct("figures", Figures, **{field.name: _FIGURE for field in fields(Figures)}))


def _is_figure(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number | None) or hasattr(value, "free_symbols")


def _assessment(f: Saved) -> Assessment:
    for value in (*f.figures.values(), *f.error.values()):
        each = value if isinstance(value, np.ndarray) else [value] * len(f.labels)
        require(len(each) == len(f.labels) and all(map(_is_figure, each)), "it needs a figure for each target")
    errors = [own for value in f.error.values() for own in np.ravel(value).tolist() if isinstance(own, int | float)]
    require(f.labels and not any(error < 0 for error in errors), "it needs a target, and no negative error")
    return Assessment(**vars(f))


def _sweep(f: Saved) -> Sweep:
    require(f.assessments and len(f.values) and len(f.bound) == len(f.values), "it needs a bound for each value")
    return Sweep(**vars(f))


KINDS = [
    Kind(
        "assessment",
        Assessment,
        {"figures": _FIGURES, "error": _FIGURES, "method": METHOD, "estimator": TEXT, "labels": TEXTS}
        | {"cost": TEXT, "setting": TEXT, "trials": optional(COUNT), "notes": TEXTS},
        _assessment,
    ),
    Kind(
        "sweep",
        Sweep,
        {"over": TEXT, "values": figures("n"), "assessments": mapping(list_of(result(Assessment), "n"))}
        | {"bound": figures(), "bound_name": TEXT, "setting": TEXT, "notes": TEXTS},
        _sweep,
    ),
]

"""Cross-validations, selections and learning curves."""

from typing import Any

import numpy as np

from estimo.inputs import read_only
from estimo.learn.basis import Basis
from estimo.learn.validation.results import LearningCurve, Selection, Validation
from estimo.saving.arrays import VALUE, figures, integers, labels, spreads
from estimo.saving.fields import COUNT, FIGURE, SIZE, TEXT, Field, list_of, mapping, optional, require
from estimo.saving.table import Kind, Saved, assembled, either, result

_JUDGED = {"cost": TEXT, "folds": TEXT, "n": COUNT, "dropped": COUNT}
_CURVE = _JUDGED | {"risks": figures("n"), "stderrs": spreads("n"), "training": optional(figures("n"))}
_SINGLE = either(VALUE, result(), lambda value: isinstance(value, Basis) or hasattr(value, "to_dict"), "kind")
_OPTION = Field(
    _SINGLE.label,
    lambda value: (list_of(_SINGLE) if type(value) is list else _SINGLE).dump(value),
    lambda data, sizes: (list_of(_SINGLE, make=list) if type(data) is list else _SINGLE).load(data, sizes),
)


def _kind(name: str, of: type, fields: dict[str, Field]) -> Kind:
    def build(f: Saved) -> Any:
        if of is Selection:
            require(f.chosen < len(f.candidates), "the chosen candidate does not exist")
            require(len(set(map(tuple, f.candidates))) == 1 and f.candidates[0], "the candidates have other options")
        require(of is not Validation or f.predictions.shape[:1] == f.rows.shape, "it needs a prediction for each row")
        held = {name: read_only(value) if isinstance(value, np.ndarray) else value for name, value in vars(f).items()}
        return assembled(of, **held)

    return Kind(name, of, fields, build, lambda found: {name: getattr(found, f"_{name}") for name in fields})


KINDS = [
    _kind(
        "validation",
        Validation,
        _JUDGED
        | {"risk": FIGURE, "stderr": SIZE, "fold_risks": figures("*"), "rows": integers("*")}
        | {"predictions": labels("..."), "classes": optional(labels("c")), "confusion": optional(integers("c c"))},
    ),
    _kind(
        "selection",
        Selection,
        _CURVE
        | {"candidates": list_of(mapping(_OPTION), "n"), "chosen": COUNT, "refused": mapping(TEXT), "model": result()},
    ),
    _kind("learning_curve", LearningCurve, _CURVE | {"sizes": integers("n")}),
]

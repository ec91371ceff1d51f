"""The best decision among hypotheses, and how often it errs."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.detect.curves import Roc, roc
    from estimo.detect.detector import Detector
    from estimo.detect.linear import Glrt, glrt
    from estimo.detect.rules import bayes, evaluate, map, minimax, ml, neyman_pearson
    from estimo.detect.scores import roc_from_scores
    from estimo.detect.snr import detection_probability, required_snr

__all__ = [
    "Detector",
    "Glrt",
    "Roc",
    "bayes",
    "detection_probability",
    "evaluate",
    "glrt",
    "map",
    "minimax",
    "ml",
    "neyman_pearson",
    "required_snr",
    "roc",
    "roc_from_scores",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["bayes", "evaluate", "map", "minimax", "ml", "neyman_pearson"], "rules")
    | dict.fromkeys(["detection_probability", "required_snr"], "snr")
    | {"Detector": "detector", "Glrt": "linear", "glrt": "linear"}
    | {"Roc": "curves", "roc": "curves", "roc_from_scores": "scores"},
)


def __dir__() -> list[str]:
    return __all__

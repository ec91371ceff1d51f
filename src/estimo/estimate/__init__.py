"""The best estimator of a model's target, under a cost."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.estimate.estimator import Estimator
    from estimo.estimate.forms import constrained
    from estimo.estimate.likelihood import ml
    from estimo.estimate.linear import lmmse
    from estimo.estimate.optimal import bayes, mad, map, mmse

__all__ = ["Estimator", "bayes", "constrained", "lmmse", "mad", "map", "ml", "mmse"]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["bayes", "mad", "map", "mmse"], "optimal")
    | {"Estimator": "estimator", "constrained": "forms", "lmmse": "linear", "ml": "likelihood"},
)


def __dir__() -> list[str]:
    return __all__

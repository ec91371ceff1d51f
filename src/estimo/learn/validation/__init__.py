"""How well a method does on rows that it has not seen."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.learn.validation.calls import cross_validate, learning_curve, select, validation_curve
    from estimo.learn.validation.splits import Grouped, HoldOut, KFold, LeaveOneOut, TimeOrdered

__all__ = [
    "Grouped",
    "HoldOut",
    "KFold",
    "LeaveOneOut",
    "TimeOrdered",
    "cross_validate",
    "learning_curve",
    "select",
    "validation_curve",
]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["cross_validate", "learning_curve", "select", "validation_curve"], "calls")
    | dict.fromkeys(["Grouped", "HoldOut", "KFold", "LeaveOneOut", "TimeOrdered"], "splits"),
)

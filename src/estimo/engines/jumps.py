"""Where derivatives miss a change of value."""

from collections.abc import Iterable

from estimo.models.expression import Expr, nodes
from estimo.models.operations import STEPS, TRUTHS

_JUMPS = STEPS | TRUTHS | {"take", "choose"}


def stepping(expr: Expr) -> frozenset[str]:
    """The symbols with which an expression can jump."""
    parts = (node.args[0] if node.op == "choose" else node for node in nodes([expr]) if node.op in _JUMPS)
    return frozenset().union(*(part.symbols for part in parts))


def can_jump(expr: Expr, names: Iterable[str]) -> bool:
    return not stepping(expr).isdisjoint(names)

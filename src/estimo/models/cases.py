"""Functions that take different forms in different cases, such as min(a, b), or s + b*r for a bit b."""

from collections.abc import Mapping, Sequence

import numpy as np

from estimo.models.expression import INDEX, ONE, ZERO, Expr, apply, nodes, number, rewrite, symbol
from estimo.models.operations import STEPS, TRUTHS
from estimo.models.programs import evaluate

MOST_CASES = 16
_SWITCHES = STEPS | TRUTHS | {"where", "choose", "take", "min", "max"}


def can_vanish(slope: Expr, integers: set[str], guards: Sequence[Expr]) -> bool:
    """Whether a slope is zero with a probability above zero, as far as trying many values that `guards` allow shows."""
    parts = list(nodes([slope]))
    integers = integers | {INDEX}
    if slope.symbols.isdisjoint(integers) and not any(part.op in _SWITCHES for part in parts):
        return slope is ZERO
    rng = np.random.default_rng(0)
    named = np.array([0, 1, *(part.value for part in parts if isinstance(part.value, float))])
    longest = max([64, *(len(part.value.entries) for part in parts if part.op == "take")])
    values = {}
    for name in sorted(slope.symbols):
        near = rng.choice(named, 4096 + 8 * longest) * rng.choice([-1, 1], 4096 + 8 * longest)
        if name in integers:
            whole = np.where(rng.random(len(near)) < 0.7, np.round(near), rng.integers(longest, size=len(near)))
            values[name] = np.abs(whole) if name == INDEX else whole
        else:
            values[name] = near + rng.normal(size=len(near)) * np.where(near, 0.1 * near, 0.5)
    with np.errstate(all="ignore"):
        zero = evaluate(slope, **values) == 0
        for term in guards:
            zero = zero & (evaluate(term, **values) == 0 if term.symbols <= slope.symbols else True)
    return bool(np.any(zero))


def split(function: Expr, outcomes: Mapping[str, int | None]) -> list[tuple[Expr, Expr]]:
    """Exclusive conditions, each with the plainer form that the function takes there. Empty if too many."""
    pending, done = [(ONE, function)], []
    for condition, form in pending:
        if len(pending) > 2 * MOST_CASES:
            return []
        if alternatives := next(filter(None, (_alternatives(node, outcomes) for node in nodes([form]))), None):
            node, choices = alternatives
            pending += [(condition & holds, rewrite(form, {node: value}.get)) for holds, value in choices]
        elif condition is not ZERO:
            done.append((condition, form))
    return done


def _alternatives(node: Expr, outcomes: Mapping[str, int | None]) -> tuple[Expr, list[tuple[Expr, Expr]]] | None:
    match node.op, node.args:
        case "symbol", _ if 0 < (count := outcomes.get(node.value) or 0) <= MOST_CASES:
            return node, [(apply("eq", symbol(node.value), value), number(value)) for value in range(count)]
        case "min", (a, b):
            return node, [(a <= b, a), (a > b, b)]
        case "max", (a, b):
            return node, [(a >= b, a), (a < b, b)]
        case "lt" | "le", (a, b):
            return node, [(node, ONE), (a >= b if node.op == "lt" else a > b, ZERO)]
        case "eq", _:
            return node, [(node, ONE), (apply("not", node), ZERO)]
    return None

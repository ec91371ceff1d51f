"""The integral over the uniform phase of a carrier in Gaussian noise, which is a Bessel function."""

from dataclasses import replace
from math import isclose, pi

from estimo.engines.decision.spaces import NO_VALUES
from estimo.engines.symbolic import is_guard, plan_for
from estimo.engines.vector.rewriting import without_peaks
from estimo.models.expression import Expr, apply, is_complex, nodes, number, rewrite, substitute, terms_of, total

_SINUSOIDAL = frozenset({"symbol", "add", "mul", "cos", "sin", "re", "im", "conj", "abs", "sum"})
_START = 0.3
"""A phase at which no harmonic of a usual signal happens to vanish."""


def close_phase_integrals(log: Expr) -> Expr:
    """Right only if each logarithm under an integral has no harmonic but the first, which the caller must check."""

    def close(node: Expr) -> Expr | None:
        if node.op != "integral" or node.value.discrete:
            return None
        name, terms = node.value.variable, terms_of(node.value.body)
        body = without_peaks(total(term for term in terms if not is_guard(term)))
        is_wave = all(_keeps_sinusoids(part, name) for part in nodes([body]) if name in part.symbols)
        if not (is_wave and _is_one_turn([term for term in terms if is_guard(term)], name)):
            inner = close_phase_integrals(node.value.body)  # as under an unknown amplitude
            return None if inner is node.value.body else Expr("integral", node.args, replace(node.value, body=inner))
        given = dict(zip(node.value.parameters, node.args, strict=True))
        east, north, west, south = (substitute(body, given | {name: number(_START + n * pi / 2)}) for n in range(4))
        swing = apply("sqrt", (east - west) ** 2 + (north - south) ** 2) / 2
        return (east + west) / 2 + swing + apply("log", 2 * pi * apply("i0e", swing))

    return rewrite(log, close)


def _keeps_sinusoids(node: Expr, name: str) -> bool:
    match node.op, node.args:
        case "pow", (_, power):
            return bool(power.value == 2)
        case "div", (_, divisor):
            return name not in divisor.symbols
        case "exp", _:
            return is_complex(node)
    return node.op in _SINUSOIDAL


def _is_one_turn(guards: list[Expr], name: str) -> bool:
    if len(guards) != 2 or any(guard.op != "guard" or guard.symbols != {name} for guard in guards):
        return False
    plan = plan_for(total(guards), name, False)
    ends = plan.places(NO_VALUES)[0]
    return len(plan.bounds) == 2 and isclose(abs(ends[1] - ends[0]), 2 * pi, rel_tol=1e-14)

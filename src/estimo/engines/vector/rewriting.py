"""Rearranging a log density of several unknowns so that it is quick to evaluate and easy to integrate."""

from collections.abc import Collection, Iterator, Sequence
from itertools import product
from math import pi, prod

from estimo.models.calculus import coefficients
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    frontier,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.records import reduce_sums

_MOST_ALTERNATIVES = 64


def holds(expr: Expr, names: Collection[str]) -> bool:
    return not expr.symbols.isdisjoint(names)


def numerator(expr: Expr) -> Expr:
    return expr.args[0] if expr.op == "div" else expr


def without_peaks(expr: Expr) -> Expr:
    return rewrite(expr, lambda node: ZERO if (node.args[0] if node.op == "sum" else node).op == "peak" else None)


def close_gaussian_integrals(log: Expr) -> Expr:
    """The same, with any integral of a normal curve in closed form, as for the hidden means of a hierarchy."""

    def close(node: Expr) -> Expr | None:
        if node.op != "integral" or node.value.discrete:
            return None
        closed = gaussian_integral(node.value.body, node.value.variable)
        return closed and substitute(closed, dict(zip(node.value.parameters, node.args, strict=True)))

    return rewrite(log, close)


def gaussian_integral(log: Expr, name: str) -> Expr | None:
    """The log of the integral of exp(log), if that is a parabola. Each square of a line in it is a Kalman update."""
    kept, lines, tilt = [], [], ZERO
    for factor, term in _scaled_terms(log, name):
        if name not in term.symbols:
            kept.append(factor * term)
        elif (
            term.op == "pow" and term.args[1].value == 2 and len(line := coefficients(term.args[0], name, 1) or ()) == 2
        ):
            lines.append((-2 * factor, *line))
        elif parabola := coefficients(without_peaks(term), name, 2):
            level, rise, bend = (factor * part for part in [*parabola, ZERO, ZERO][:3])
            kept.append(level)
            tilt += rise
            lines += [(-2 * bend, ZERO, ONE)] * (bend is not ZERO)
        else:
            return None
    if not lines:
        return None
    lines.sort(key=lambda line: _is_positive(line[0] * line[2] ** 2))
    precision, rest, slope = lines.pop()  # one that is never level: failing a known one, the prior
    mean, variance = -rest / slope, 1 / (precision * slope**2)
    kept.append(0.5 * apply("log", 2 * pi * variance))
    for precision, rest, slope in lines:
        surprise, widening = rest + slope * mean, 1 + precision * slope**2 * variance
        z = surprise * apply("sqrt", precision / widening)
        square = (
            z**2 if _is_positive(precision) else (precision / widening) * surprise**2
        )  # sums close over a plain one
        kept += [-0.5 * square, apply("peak", z), -0.5 * apply("log", widening)]
        variance /= widening
        mean -= precision * slope * variance * surprise
    return total([*kept, tilt * (mean + 0.5 * tilt * variance)])


def _is_positive(expr: Expr) -> bool:
    return expr.is_number and isinstance(expr.value, float) and expr.value > 0


def _scaled_terms(expr: Expr, name: str, factor: Expr = ONE) -> Iterator[tuple[Expr, Expr]]:
    """Terms that add up to the expression, each as a factor without an unknown and the rest."""
    moving = [arg for arg in expr.args if name in arg.symbols]
    if expr.op == "add" and moving:
        for term in expr.args:
            yield from _scaled_terms(term, name, factor)
    elif expr.op == "mul" and len(moving) == 1:
        yield from _scaled_terms(moving[0], name, factor * expr.args[expr.args[0] is moving[0]])
    else:
        yield factor, expr


def linear_form(expr: Expr, names: Sequence[str]) -> tuple[Expr, dict[str, Expr]]:
    """expr = rest + the sum of slope * name, over as many of the names as leave each other out of the slopes."""
    slopes: dict[str, Expr] = {}
    for name in names:
        line = coefficients(expr, name, 1)
        if line and len(line) == 2 and not any(name in slope.symbols for slope in slopes.values()):
            expr, slopes[name] = line
    return expr, slopes


def with_statistics(log: Expr, names: Collection[str]) -> Expr:
    """The same, with each sum over a record in single terms, and with sufficient statistics where there are any."""

    def reduce(node: Expr) -> Expr | None:
        if node.op != "sum" or not holds(node, names):
            return None
        match (term := node.args[0]).op, term.args:
            case "pow", (residual, power) if power.value == 2:
                return _sum_of_squares(residual, node.value, names)
            case "xlogy" | "xlog1py", (weight, u) if not u.indexed:
                return apply(term.op, Expr("sum", (weight,), node.value), u)
            case "xlogy", (weight, u) if not weight.indexed and not holds(u, names):
                return weight * Expr("sum", (apply("log", u),), node.value)
        return node

    return rewrite(reduce_sums(log, "#none"), reduce)


def _sum_of_squares(residual: Expr, group: str, names: Collection[str]) -> Expr:
    """By modified Gram-Schmidt on the factors that are the same for all elements, which leaves a square for each."""

    def dot(a: Expr, b: Expr) -> Expr:
        return Expr("sum", (a * b,), group)

    def spelt_out(node: Expr) -> Expr | None:
        if node.op != "choose" or holds(node.args[0], names):
            return None
        return total(apply("eq", node.args[0], place) * entry for place, entry in enumerate(node.args[1:]))

    residual = rewrite(residual, spelt_out, lambda node: node.indexed)  # as for the mean th[group[k]]
    # Under re and im, the factors are complex. The unknowns themselves are not.
    is_real = not any(node.op in ("re", "im") for node in nodes([residual]))
    shared = [part for part in frontier(residual, lambda node: node.indexed) if holds(part, names)]
    shared = shared if is_real else [symbol(name) for name in sorted(residual.symbols) if name in names]
    factors = {f"#factor {place}": part for place, part in enumerate(shared)}
    marked = rewrite(residual, {part: symbol(name) for name, part in factors.items()}.get)
    rest, columns = linear_form(marked, sorted(factors, key=lambda name: factors[name].size))
    if len(columns) > 8 and any(holds(part, factors) for part in (rest, *columns.values())):
        return Expr("sum", (residual**2,), group)
    squares = []
    while columns:
        name, column = columns.popitem()
        size, offset = dot(column, column), symbol(name)

        def share(other: Expr, column: Expr = column, size: Expr = size) -> Expr:
            return apply("where", size > 0, dot(column, other) / size, 0)

        offset += total([share(rest), *(share(other) * symbol(key) for key, other in columns.items())])
        columns = {key: other - share(other) * column for key, other in columns.items()}
        rest -= share(rest) * column
        squares.append(size * offset**2)
    return substitute(total([*squares, Expr("sum", (rest**2,), group)]), factors)


def merged_sums(terms: Sequence[Expr], names: Collection[str]) -> Expr:
    """The total of the terms, with one pass over each record, so that its terms share what they have in common."""
    bodies: dict[str, list[Expr]] = {}
    others = []
    for term in terms:
        factor, last = term.args if term.op == "mul" else (ONE, term)
        if last.op == "sum" and holds(last, names):
            bodies.setdefault(last.value, []).append(factor * last.args[0])
        else:
            others.append(term)
    return total([*others, *(Expr("sum", (total(parts),), group) for group, parts in bodies.items())])


def with_selectors(log: Expr, names: Collection[str]) -> tuple[Expr, dict[str, int]]:
    """Mixtures as choices by new discrete unknowns, so that no component can hide. Also how many values each has."""
    terms: list[Expr] = []
    counts: dict[str, int] = {}
    for term in terms_of(log):
        if len(choices := _alternatives(term, names)) > 1:
            counts[name := f"#choice {len(counts)}"] = len(choices)
            term = apply("choose", symbol(name), *choices)
        terms.append(term)
    return total(terms), counts


def _alternatives(term: Expr, names: Collection[str]) -> list[Expr]:
    if term.op != "logsum" or not holds(term, names) or set(term.args[1::2]) != {ONE}:
        return [term]
    branches = [[_alternatives(part, names) for part in terms_of(log)] for log in term.args[::2]]
    if sum(prod(map(len, branch)) for branch in branches) > _MOST_ALTERNATIVES:
        return list(term.args[::2])
    return [total(parts) for branch in branches for parts in product(*branch)]


def gaussian_block(log: Expr, candidates: Sequence[str], names: Collection[str]) -> dict[str, tuple[Expr, Expr]]:
    """Unknowns that are jointly normal given the rest: the mean and sd of each, given the rest and those before it.

    Empty unless those depend on the rest, since a change of axes deals with any other normal part.
    """
    slopes: dict[str, Expr] = {}
    bends: dict[tuple[str, str], Expr] = {}
    for name in reversed(candidates):
        parabola = coefficients(total(term for term in terms_of(log) if name in term.symbols), name, 2)
        if parabola and len(parabola) == 3 and not holds(parabola[2], slopes):
            slope, crosses = linear_form(parabola[1], list(slopes))
            if not any(holds(part, slopes) for part in (slope, *crosses.values())):
                # The terms in this unknown now lie among the crosses.
                slopes = {other: substitute(rest, {name: ZERO}) for other, rest in slopes.items()} | {name: slope}
                bends |= {(other, name): cross for other, cross in crosses.items()} | {(name, name): 2 * parabola[2]}
    if not any(holds(part, names) for part in (*slopes.values(), *bends.values())):
        return {}
    block, order = {}, list(slopes)
    for place, name in enumerate(order):
        bend, crosses = bends[name, name], {other: bends.get((name, other), ZERO) for other in order[place + 1 :]}
        mean = -total([slopes[name], *(cross * symbol(other) for other, cross in crosses.items())]) / bend
        block[name] = mean, 1 / apply("sqrt", -bend)
        for at, (first, cross) in enumerate(crosses.items()):
            slopes[first] -= (gain := cross / bend) * slopes[name]
            for second in list(crosses)[at:]:
                bends[first, second] = bends.get((first, second), ZERO) - gain * crosses[second]
    return dict(reversed(block.items()))

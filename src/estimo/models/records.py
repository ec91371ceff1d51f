"""Sums over a record, rearranged so that as little as possible is computed for every element and every trial value."""

from collections.abc import Collection, Iterator

from estimo.models.calculus import coefficients
from estimo.models.expression import ONE, ZERO, Expr, apply, frontier, nodes, rewrite, symbol, terms_of, total


def reduce_sums(log_density: Expr, variable: str) -> Expr:
    """The same log density, with sufficient statistics in place of the sums over records where it has them."""

    def change(node: Expr) -> Expr | None:
        if node.op != "sum":
            return None
        terms = terms_of(node.args[0])
        parts = [part for term in terms for part in _split_rate(term, node.value, variable)]
        return _reduce(node.args[0] if parts == terms else total(parts), node.value, variable)

    return rewrite(log_density, change)


def _split_rate(term: Expr, group: str, variable: str) -> list[Expr]:
    """Terms that add up to x log(rate), with no logarithm for each element if the rate is exp(u) or g t.

    There g alone holds the variable. A typical t stays with it, so that their units cancel within the logarithm.
    """
    if term.op != "xlogy" or not all(arg.indexed for arg in term.args):
        return [term]
    count, (common, own) = term.args[0], separate(term.args[1])
    if (rate := term.args[1]).op == "exp" and variable in rate.symbols - count.symbols:
        return [apply("where", count, count * rate.args[0], 0)]
    if variable not in common.symbols - count.symbols - own.symbols:
        return [term]
    weight = apply("abs", count)
    typical = Expr("sum", (apply("xdiv", weight, Expr("sum", (weight,), group)) * own,), group)
    return [apply("xlogy", count, common * typical), apply("xlogy", count, apply("xdiv", own, typical))]


def separate_sums(expr: Expr, unknowns: Collection[str]) -> Expr:
    """Likewise for several unknowns, in an expression without guards or peaks. None appear in the result."""

    def split_log(node: Expr) -> Expr | None:
        is_free = node.op in ("xlogy", "xlog1py") and not (node.args[0].indexed or node.args[1].symbols & {*unknowns})
        return node.args[0] * apply(node.op[1:-1], node.args[1]) if is_free and node.indexed else None

    def change(node: Expr) -> Expr | None:
        if node.op != "sum" or node.symbols.isdisjoint(unknowns):
            return None
        terms = terms_of(_reduce(rewrite(node.args[0], split_log), node.value, *unknowns))
        return total(term for term in terms if term.op != "peak")

    return rewrite(expr, change)


def _reduce(body: Expr, group: str, *variables: str) -> Expr:
    def summed(term: Expr) -> Expr:
        return Expr("sum", (term,), group) if term.indexed else term * Expr("sum", (ONE,), group)

    outside: list[Expr] = []
    inside: dict[Expr, list[Expr]] = {}
    collapsed: list[Expr] = []
    for term in linear_terms(body):
        common, own = separate(term)
        if term.op == "guard" and not term.indexed:
            outside.append(term)
        elif term.op in ("guard", "peak"):
            inside.setdefault(ZERO, []).append(term)
        elif own.symbols.isdisjoint(variables):
            outside.append(common * summed(own))
        elif own.op in ("xlogy", "xlog1py") and not own.args[1].indexed:
            outside.append(common * apply(own.op, summed(own.args[0]), own.args[1]))
        elif own.op == "pow" and own.args[1].value == 2 and (line := _as_line(own.args[0], variables)):
            # The sum of (a + b g)^2 is a parabola in g. Writing it about its vertex avoids cancellation.
            g, a, b = line
            curvature = summed(b**2)
            vertex = apply("where", curvature > 0, -summed(a * b) / curvature, 0)
            outside += [common * curvature * (g - vertex) ** 2, common * summed((a + b * vertex) ** 2)]
            outside.append(apply("peak", apply("sqrt", apply("abs", 2 * common * curvature)) * (g - vertex)))
            collapsed.append(own.args[0])
        else:
            inside.setdefault(common, []).append(own)
    marks = [term for term in inside.pop(ZERO, []) if term.op == "guard" or separate(term.args[0])[1] not in collapsed]
    sums = [common * summed(total(terms)) for common, terms in inside.items()]
    return total([*outside, *sums, *(Expr("sum", (mark,), group) if mark.indexed else mark for mark in marks)])


def linear_terms(expr: Expr) -> Iterator[Expr]:
    """Terms that add up to the expression, with factors common to all elements multiplied through."""
    if expr.op == "add":
        for term in expr.args:
            yield from linear_terms(term)
    elif expr.op == "mul" and expr.args[0].indexed != expr.args[1].indexed:
        common, own = sorted(expr.args, key=lambda factor: factor.indexed)
        yield from (term if term.op == "peak" else common * term for term in linear_terms(own))
    else:
        yield expr


def separate(expr: Expr) -> tuple[Expr, Expr]:
    """A factor that is the same for all elements, and the rest."""
    if not expr.indexed:
        return expr, ONE
    if expr.op in ("mul", "div"):
        (a, own_a), (b, own_b) = map(separate, expr.args)
        return apply(expr.op, a, b), apply(expr.op, own_a, own_b)
    if expr.op == "pow" and expr.args[1].value == 2:
        common, own = separate(expr.args[0])
        # A very large or small unit stays inside the square, where it keeps the sum in range.
        if not (common.is_number and not 1e-50 < abs(common.value) < 1e50):
            return common**2, own**2
    return ONE, expr


def _as_line(expr: Expr, variables: Collection[str]) -> tuple[Expr, Expr, Expr] | None:
    """g, a and b, if the expression is a + b g, where g alone holds the variables and is the same for all elements."""
    shared = [part for part in frontier(expr, lambda node: node.indexed) if not part.symbols.isdisjoint(variables)]
    variable, *others = expr.symbols.intersection(variables)
    if not others and (line := coefficients(expr, variable, 1)) and len(line) == 2:
        return symbol(variable), line[0], line[1]
    if len(shared) == 1 and not any(node.op in ("re", "im") for node in nodes([expr])):
        line = coefficients(rewrite(expr, {shared[0]: symbol("#shared")}.get), "#shared", 1)
        return (shared[0], line[0], line[1]) if line else None
    return None

"""The same log density, in forms that keep their digits and have derivatives."""

from estimo.engines.vector.rewriting import gaussian_integral, with_statistics
from estimo.models.calculus import derivative
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    is_complex,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.leibniz import opened


def log_odds(p: Expr) -> Expr | None:
    """u, if the expression is the logistic function of u."""
    match p:
        case Expr(op="div", args=(top, Expr(op="add", args=(a, b)))) if ONE in (a, b):
            power = b if a is ONE else a
            if power.op == "exp" and top in (ONE, power):
                return -power.args[0] if top is ONE else power.args[0]
    return None


def steadied(expr: Expr) -> Expr:
    """The same value without its peaks, in forms whose derivatives stay finite and which split over a record."""

    def change(node: Expr) -> Expr | None:
        match node.op, node.args:
            case "peak", _:
                return ZERO
            case "xlogy", (a, p) if odds := log_odds(p):
                return -a * apply("softplus", -odds)
            case "xlog1py", (a, Expr(op="mul", args=(Expr(value=-1), p))) if odds := log_odds(p):
                return -a * apply("softplus", odds)
            case "xlogy", (a, Expr(op="exp", args=(u,))):
                return a * u
            case "log", (Expr(op="exp", args=(u,)),) if not is_complex(u):
                return u
            case "logsum", pairs if set(pairs[1::2]) == {ONE}:
                return apply("logsum", *(part for log in pairs[::2] for part in _weighted(steadied(log))))
        return None

    return rewrite(expr, change)


def with_log1p(log: Expr) -> Expr:
    """A power of a positive 1 + u keeps its digits as u nears 0, as (1 + c*x)^(-1/c) must."""
    tests = (node.args[0] for node in nodes([log]) if node.op == "guard")
    sums = {test.args[1] for test in tests if test.op in ("lt", "le") and test.args[0] is ZERO}
    rests = {base: total(term for term in base.args if term is not ONE) for base in sums if base.op == "add"}
    rests = {form: u for base, u in rests.items() if base.args.count(ONE) == 1 for form in (base, apply("abs", base))}

    def change(node: Expr) -> Expr | None:
        match node.op, node.args:
            case "xlogy", (power, base) if base in rests:
                return apply("xlog1py", power, rests[base])
            case "pow", (base, power) if base in rests and not power.is_number:
                return apply("exp", apply("xlog1py", power, rests[base]))
        return None

    return rewrite(log, change)


def without_gaussian_integrals(expr: Expr) -> Expr:
    """The integral of a Gaussian bell is its height times its width."""

    def change(node: Expr) -> Expr | None:
        if node.op == "add" and any(term.op == "integral" for term in node.args):
            terms = terms_of(total(map(without_gaussian_integrals, node.args)))
            for term in [term for term in terms if term.op == "log"]:
                if -term in terms:
                    terms.remove(term)
                    terms.remove(-term)
            return total(terms)
        if node.op != "integral" or node.value.discrete:
            return None
        body, inner = opened(node)
        body = _standardised(without_gaussian_integrals(body), inner)
        return gaussian_integral(with_statistics(body, [inner]), inner)

    return rewrite(expr, change)


def _standardised(body: Expr, inner: str) -> Expr:
    """An integrand over a variable in units of its own spread, so that this may shrink to 0."""
    for term in terms_of(body):
        match term.op, term.args:
            case "peak", (Expr(op="div", args=(gap, spread)) as z,) if derivative(gap, inner) is ONE:
                if inner not in spread.symbols:
                    value = spread * symbol(inner) - substitute(gap, {inner: ZERO})
                    return rewrite(body, {z: symbol(inner), symbol(inner): value}.get) + apply("log", spread)
    return body


def _weighted(log: Expr) -> tuple[Expr, Expr]:
    """A mixture's component and its weight. Outside the logarithm, a weight of 0 has a slope."""
    terms = terms_of(log)
    first = next((term for term in terms if term.op != "guard"), ZERO)
    if first.op == "log" and (first.args[0].op == "symbol" or ONE in first.args[0].args) and not first.indexed:
        terms.remove(first)
        return total(terms), first.args[0]
    return log, ONE

"""Definite integrals in one variable, by rules for the kinds of term that densities have."""

from dataclasses import dataclass, field
from math import comb

import sympy as sp

from estimo.engines.exact.algebra import is_zero, normal
from estimo.engines.exact.basics import (
    HALF,
    ONE,
    UNDEFINED,
    ZERO,
    Sym,
    beta,
    coefficients,
    degree,
    factored,
    gamma,
    in_order,
    is_finite,
    is_whole,
    masked,
)
from estimo.engines.exact.limits import limit
from estimo.engines.exact.signs import sign
from estimo.engines.exact.solving import Cell
from estimo.engines.exact.summands import Term, terms_in
from estimo.errors import NoClosedForm

_MOST_DEPTH = 6
_BY_PARTS = (sp.log, sp.erf, sp.erfc, sp.atan, sp.asin, sp.uppergamma, sp.expint)


def _partial_beta(a: Sym, b: Sym, low: Sym, high: Sym) -> Sym:
    """The integral of z**(a - 1) (1 - z)**(b - 1). With halves for a and b, as for a circle, it is elementary."""
    if not all((order - HALF).is_Integer and 0 < order < 12 for order in (a, b)):
        return sp.betainc(a, b, low, high)
    if a == b == HALF:
        return 2 * (sp.asin(sp.sqrt(high)) - sp.asin(sp.sqrt(low)))
    a, b, order, side = (a - 1, b, a - 1, -1) if a > 1 else (a, b - 1, b - 1, 1)
    rim = high**a * (1 - high) ** b - low**a * (1 - low) ** b
    return (order * _partial_beta(a, b, low, high) + side * rim) / (a + b)


@dataclass
class Span:
    """An interval of one variable, over which to integrate. An infinite or unknown value is UNDEFINED."""

    variable: Sym
    cell: Cell
    needs: list[Sym] = field(default_factory=list)
    """What must be positive for the integrals so far to converge."""
    depth: int = 0

    def __post_init__(self) -> None:
        self.region = self.cell.region(self.variable)

    def holds(self, margin: Sym) -> bool:
        known = sign(margin, self.cell.outer)
        if known is None or (known > 0 and is_whole(margin)):
            self.needs.append(margin)
        return known is None or known > 0

    def at(self, expr: Sym, inward: int) -> Sym:
        end = self.cell.low if inward > 0 else self.cell.high
        return limit(expr, self.variable, end, inward, self.region, self.holds)

    def across(self, antiderivative: Sym) -> Sym:
        change = self.at(antiderivative, -1) - self.at(antiderivative, 1)
        return change if is_finite(change) else UNDEFINED

    def integral(self, expr: Sym) -> Sym:
        if self.depth > _MOST_DEPTH:
            raise self._unknown()
        terms = [*terms_in(expr, self.variable, self.region)]
        if any(map(self._is_hopeless, terms)):
            raise self._unknown()
        found = [term.constant * self._term(term) for term in terms]
        if sum(not is_finite(part) for part in found) > 1:
            raise NoClosedForm("the terms of an integral diverge, though their sum may not")
        return sp.Add(*found)

    def _is_hopeless(self, term: Term) -> bool:
        """No change of variable frees an error function from a denominator, and many would be tried."""
        trapped = (step for base in term.powers for step in base.atoms(sp.erf, sp.erfc))
        return any(step.has(self.variable) for step in trapped) and all(f.func is not sp.log for f in term.functions)

    def _unknown(self) -> NoClosedForm:
        return NoClosedForm("an integral is of no known kind")

    def _term(self, term: Term) -> Sym:
        for rule in (self._complete, self._elementary, self._gamma, self._beta, self._changed, self._by_parts):
            if (found := rule(term)) is not None:
                return found
        raise self._unknown()

    def _complete(self, term: Term) -> Sym | None:
        """A polynomial times a bell, by its moments."""
        found, (_, low, high) = coefficients(term.growth, self.variable) or (), self.cell
        if term.powers or len(found) != 3 or (term.functions and not self._is_smoothed_step(term)):
            return None
        c, b, a = map(factored, found)
        if not (low.is_infinite or high.is_infinite or sign(a, self.cell.outer) == -1):
            return None
        if not self.holds(-a):
            return UNDEFINED
        centre, width = factored(-b / (2 * a)), sp.sqrt(-1 / a)
        ends = [end if end.is_infinite else normal((end - centre) / width, self.cell.outer) for end in (low, high)]
        # Tails as erfc keep their digits far out.
        if high.is_infinite or low.is_infinite:
            mass = sp.erfc(ends[0]) if high.is_infinite else sp.erfc(-ends[1])
        else:
            mass = sp.erf(ends[1]) - sp.erf(ends[0])
        for step in term.functions:
            offset, slope = self._shifted(step.args[0], centre, width)
            mass = 2 * step.func(offset / sp.sqrt(1 + slope**2))
        moments, weights = [sp.sqrt(sp.pi) * mass / 2], self._shifted(term.polynomial, centre, width)
        for order in range(1, len(weights)):
            rims = [ZERO if end.is_infinite else end ** (order - 1) * sp.exp(-(end**2)) for end in ends]
            for step in term.functions:  # by parts, it leaves its derivative, which is another bell
                t = (self.variable - centre) / width
                rims[0] = self.integral(t ** (order - 1) * sp.exp(-(t**2)) * sp.diff(step, self.variable))
            moments.append((rims[0] - rims[1] + (order - 1) * moments[max(order - 2, 0)]) / 2)
        return width * sp.exp(c + b * centre / 2) * sp.Add(*(w * m for w, m in zip(weights, moments, strict=True)))

    def _is_smoothed_step(self, term: Term) -> bool:
        """Whether its one function is an error function of a line, and the span is the whole line."""
        (step, times), *others = term.functions.items()
        is_step = step.func in (sp.erf, sp.erfc) and times == 1 and degree(step.args[0], self.variable) == 1
        return is_step and not others and self.cell.low.is_infinite and self.cell.high.is_infinite

    def _shifted(self, polynomial: Sym, origin: Sym, unit: Sym) -> list[Sym]:
        """Its coefficients in t, where variable = origin + unit * t."""
        found = coefficients(polynomial, self.variable) or ()
        return [
            unit**j * factored(sp.Add(*(comb(i, j) * c * origin ** (i - j) for i, c in enumerate(found) if i >= j)))
            for j in range(len(found))
        ]

    def _in_base(self, polynomial: Sym, base: Sym) -> tuple[list[Sym], Sym]:
        """Its coefficients in a base that is linear in the variable, and the slope of that base."""
        offset, slope = coefficients(base, self.variable) or ()
        return self._shifted(polynomial, -offset / slope, 1 / slope), slope

    def _elementary(self, term: Term) -> Sym | None:
        found = None if term.functions else self._antiderivative(term)
        return None if found is None else self.across(found)

    def _antiderivative(self, term: Term) -> Sym | None:
        x, growth = self.variable, coefficients(term.growth, self.variable) or ()
        if not term.powers and len(growth) == 2:
            rate, total, weight = factored(growth[1]), ZERO, ZERO
            for order, own in reversed([*enumerate(coefficients(term.polynomial, x) or ())]):
                weight = (own - (order + 1) * weight) / rate
                total += weight * x**order
            return total * sp.exp(term.growth)
        if term.growth != 0:
            return None
        base, times = next(iter(term.powers.items()), term.polynomial.as_base_exp() if term.polynomial != 1 else (x, 0))
        if len(term.powers) <= 1 and degree(base, x) == 1 and not sp.sympify(times).has(x):
            weights, slope = self._in_base(term.polynomial if term.powers else ONE, base)
            orders = [(weight, times + order + ONE) for order, weight in enumerate(weights) if weight != 0]
            return sp.Add(*(w * (base**p / p if p != 0 else self._log(base)) for w, p in orders)) / slope
        if not term.powers:
            found = coefficients(term.polynomial, x) or ()
            return sp.Add(*(value * x ** (order + 1) / (order + 1) for order, value in enumerate(found)))
        if all(times.is_Integer and degree(base, x) in (1, 2) for base, times in term.powers.items()):
            return self._rational(term.without_functions())
        return None

    def _log(self, base: Sym) -> Sym:
        if not (side := sign(base, self.region)):
            raise self._unknown()
        return sp.log(side * base)

    def _rational(self, ratio: Sym) -> Sym:
        """Partial fractions, with real logarithms and arctangents."""
        x, total = self.variable, ZERO
        plain, parts = masked(ratio)
        for fraction in sp.Add.make_args(sp.apart(plain, x)):
            top, bottom = sp.fraction(factored(fraction))
            scale, bottom = bottom.as_independent(x, as_Add=False)
            base, times = bottom.as_base_exp()
            if degree(base, x) != 2:
                for term in terms_in(fraction.xreplace(parts), x, self.region):
                    total += term.constant * self._antiderivative(term)
                continue
            base, (c, b, a) = base.xreplace(parts), coefficients(base.xreplace(parts), x) or ()
            constant, slope = (*(coefficients((top / scale).xreplace(parts), x) or ()), ZERO)[:2]
            gap, line, weight = factored(4 * a * c - b**2), 2 * a * x + b, constant - slope * b / (2 * a)
            total += slope / (2 * a) * (self._log(base) if times == 1 else base ** (1 - times) / (1 - times))
            for order in range(times - 1, 0, -1):
                total += weight * line / (order * gap * base**order)
                weight *= 2 * a * (2 * order - 1) / (order * gap)
            if not (side := sign(gap, self.region)):
                raise self._unknown()
            root = sp.sqrt(side * gap)
            inverse = 2 * sp.atan(line / root) if side > 0 else self._log(line - root) - self._log(line + root)
            total += weight * inverse / root
        return total

    def _gamma(self, term: Term) -> Sym | None:
        """t**q exp(-rate * t**m), for t linear in the variable."""
        x, t = self.variable, sp.Symbol("~t", positive=True)
        base, times = next(iter(term.powers.items()), (x if sign(x, self.region) != -1 else -x, ZERO))
        if term.functions or len(term.powers) > 1 or term.growth == 0 or degree(base, x) != 1 or times.has(x):
            return None
        offset, slope = coefficients(base, x) or ()
        growth = sp.expand(term.growth.xreplace({x: (t - offset) / slope}), power_exp=False, log=False)
        steady, moving = growth.as_independent(t, as_Add=True)
        rate, moving = sp.powsimp(factored(moving), combine="exp").as_independent(t, as_Add=False)
        stem, m = moving.as_base_exp()
        if stem != t or m.has(t) or sign(base, self.region) != 1 or not sign(m, self.cell.outer):
            return None
        ends, total = [self.at(-rate * base**m, inward) for inward in (1, -1)], ZERO
        if is_finite(sp.Tuple(*ends)) and sign(rate, self.cell.outer) != -1:
            return None
        if not self.holds(-rate):
            return UNDEFINED
        for order, weight in enumerate(self._in_base(term.polynomial, base)[0]):
            shape = factored((times + order + 1) / m)
            if weight != 0:
                if any(end == 0 for end in ends) and not self.holds(shape):
                    return UNDEFINED
                tails = [gamma(shape) if end == 0 else sp.uppergamma(shape, end) for end in ends]
                total += weight * (-rate) ** -shape * (tails[0] - tails[1])
        return sp.exp(steady) * total / (m * slope)

    def _beta(self, term: Term) -> Sym | None:
        """Powers of two bases that are linear in the variable."""
        x, bases = self.variable, list(term.powers)
        if term.functions or term.growth != 0 or len(bases) != 2 or any(degree(base, x) != 1 for base in bases):
            return None
        if any(times.has(x) or sign(base, self.region) != 1 for base, times in term.powers.items()):
            return None
        for first, second in (bases, bases[::-1]):
            (gap, ratio), slope = self._in_base(second, first)  # second = gap + ratio * first
            if sign(gap, self.cell.outer) == 1 and (side := sign(ratio, self.cell.outer)):
                break
        else:
            return None
        ends = [self.at(ratio * first / (second if side > 0 else -gap), inward) for inward in (1, -1)]
        ends, q, total = [normal(end, self.cell.outer) for end in ends], term.powers[second], ZERO
        for order, weight in enumerate(self._in_base(term.polynomial, first)[0]):
            a = term.powers[first] + order + 1
            b = -a - q if side > 0 else q + 1
            if weight != 0:
                if (ZERO in ends and not self.holds(a)) or (ONE in ends and not self.holds(b)):
                    return UNDEFINED
                part = (ends[1] - ends[0]) * beta(a, b) if {*ends} == {ZERO, ONE} else _partial_beta(a, b, *ends)
                total += weight * gap ** (a + q) * (side * ratio) ** -a * part
        return total / slope

    def _changed(self, term: Term) -> Sym | None:
        """The integral after a change of variable that makes the term simpler."""
        x, whole, (outer, low, high) = self.variable, term.moving(), self.cell
        u = sp.Symbol(f"~u{self.depth}", real=True)
        bases = [*term.powers, term.growth, *(function.args[-1] for function in term.functions)]
        logs = {node.args[0] for node in whole.atoms(sp.log) if node.has(x)}
        lines = [base for base in (*term.powers, *logs) if degree(base, x) == 1]
        if any(function.func in (sp.sin, sp.cos) for function in term.functions):
            return self._oscillating(whole)
        if len(logs) == 1 and len(set(lines)) == 1 and set(lines) == logs and term.growth.has(sp.log):
            return self._substituted(whole, sp.log(lines[0]), self._inverse(lines[0], sp.exp(u)), u)
        inner = [node.args[0] for base in bases for node in base.atoms(sp.exp) if node.has(x)]
        if inner and all(degree(argument, x) == 1 for argument in inner):
            rate = (coefficients(in_order(inner)[0], x) or ())[1]
            return self._substituted(whole, sp.exp(rate * x), sp.log(u) / rate, u)
        roots = [node for node in whole.atoms(sp.Pow) if node.exp.is_Rational and node.exp.q > 1 and node.base.has(x)]
        if len({node.base for node in roots}) == 1 and degree(roots[0].base, x) == 1:
            order = sp.ilcm(*(node.exp.q for node in roots), 1)
            return self._substituted(whole, roots[0].base ** (ONE / order), self._inverse(roots[0].base, u**order), u)
        curved = [found for base in term.powers if len(found := coefficients(base, x) or ()) > 2]
        if len(curved) != 1 or term.functions:
            return None
        order = len(curved[0]) - 1
        t = x + factored(curved[0][-2] / curved[0][-1] / order)
        if side := sign(t, self.region):
            return self._substituted(whole, (side * t) ** order, self._inverse(side * t, u ** (ONE / order)), u)
        if sign(x - t - low if not low.is_infinite else ONE, outer) == 1 and (
            high.is_infinite or sign(high - x + t, outer) == 1
        ):
            halves = Cell(outer, low, x - t), Cell(outer, x - t, high)
            return sp.Add(*(Span(x, half, self.needs, self.depth + 1).integral(whole) for half in halves))
        return None

    def _inverse(self, line: Sym, value: Sym) -> Sym:
        offset, slope = coefficients(line, self.variable) or ()
        return (value - offset) / slope

    def _substituted(self, expr: Sym, forward: Sym, back: Sym, u: Sym) -> Sym | None:
        if not (side := sign(sp.diff(forward, self.variable), self.region)):
            return None
        low, high = [self.at(forward, inward) for inward in (side, -side)]
        cell = Cell(self.cell.outer, -sp.oo if low.is_infinite else low, high)
        inner = Span(u, cell, self.needs, self.depth + 1)
        return side * inner.integral(expr.xreplace({self.variable: back}) * sp.diff(back, u))

    def _oscillating(self, expr: Sym) -> Sym | None:
        """Sines and cosines as exponentials, whose real parts decide convergence."""
        total = ZERO
        for term in terms_in(expr.rewrite([sp.sin, sp.cos], sp.exp), self.variable, self.region):
            is_bell = degree(term.growth, self.variable) == 2 and all(end.is_infinite for end in self.cell[1:])
            if is_bell and (found := self._complete(term)) is not None:
                total += term.constant * found
                continue
            if term.functions or term.powers or (found := self._antiderivative(term)) is None:
                return None
            for inward, end in ((1, self.cell.low), (-1, self.cell.high)):
                if not end.is_infinite:
                    total -= inward * term.constant * found.xreplace({self.variable: end})
                elif not self.holds(inward * sp.re(sp.diff(term.growth, self.variable))):
                    return UNDEFINED
        return sp.expand_complex(total).as_real_imag()[0]

    def _by_parts(self, term: Term) -> Sym | None:
        if not term.functions or not all(
            f.func in _BY_PARTS and n.is_Integer and n > 0 for f, n in term.functions.items()
        ):
            return None
        if (rest := self._antiderivative(term)) is None or rest.has(*_BY_PARTS) > term.without_functions().has(sp.log):
            return self._power_of_log(term)
        function = sp.Mul(*(base**times for base, times in term.functions.items()))
        # An antiderivative that vanishes where the function blows up keeps both parts finite.
        for inward, end in ((1, self.cell.low), (-1, self.cell.high)):
            if not end.is_infinite and not is_finite(function.xreplace({self.variable: end})):
                if not is_finite(offset := self.at(rest, inward)):
                    return UNDEFINED
                rest = normal(rest - offset, self.region)
                break
        inner = Span(self.variable, self.cell, self.needs, self.depth + 1)
        try:
            return self.across(rest * function) - inner.integral(rest * sp.diff(function, self.variable))
        except NoClosedForm:
            return self._power_of_log(term)

    def _power_of_log(self, term: Term) -> Sym | None:
        """log(t)**m t**q times the rest is the m-th derivative in q of what it is without the logarithm."""
        (function, times), *others = term.functions.items()
        if others or function.func is not sp.log:
            return None
        base, q = function.args[0], sp.Symbol(f"~q{self.depth}", real=True)
        if is_zero(term.without_functions() * base / sp.diff(base, self.variable) - 1, self.region):
            return self.across(function ** (times + 1) / (times + 1))
        inner = Span(self.variable, self.cell, [], self.depth + 1)
        found = inner.integral(term.without_functions() * base**q)
        if not all(self.holds(need.xreplace({q: ZERO})) for need in inner.needs):
            return UNDEFINED
        found = sp.diff(found, q, times).xreplace({q: ZERO})
        return found if is_finite(found) and not found.has(sp.Derivative, sp.meijerg, sp.Subs) else None

"""Formulas as MathML, which browsers set without scripts."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache
from html import unescape
from typing import Any, NamedTuple
from xml.etree.ElementTree import tostring

import numpy as np
from markupsafe import Markup

from estimo.results import show

_MOST_TERMS = 40
MINUS = "\N{MINUS SIGN}"
_EQUALS = Markup("<mo>=</mo>")


class Formula(NamedTuple):
    """MathML in pieces, between which a line may break, and the same as text to copy."""

    pieces: Sequence[Markup]
    text: str = ""


def name(text: str) -> Markup:
    """A user's name, letter for letter."""
    return Markup("<mi>{}</mi>" if len(text) == 1 else "<mtext>{}</mtext>").format(show(text))


def estimate_of(symbol: Any, index: str = "") -> Markup:
    """A letter wears a hat, and a longer name is spelt out."""
    written = typeset(symbol)
    if "<mtext>" in written:
        return name(f"estimate of {symbol}" + f"[{index}]" * bool(index))
    hatted = Markup('<mover accent="true">{}<mo stretchy="false">&circ;</mo></mover>').format(written)
    return Markup("<msub>{}<mn>{}</mn></msub>").format(hatted, index) if index else hatted


def power(base: Markup, exponent: Any) -> Markup:
    return Markup("<msup>{}<mn>{}</mn></msup>").format(base, str(exponent).replace("-", MINUS))


def number(text: str) -> Markup:
    if scientific := re.fullmatch(r"([\d.]+)e([-+]\d+)", text):
        return Markup("<mn>{}</mn><mo>&times;</mo>{}").format(
            scientific[1], power(Markup("<mn>10</mn>"), int(scientific[2]))
        )
    return Markup("<mn>{}</mn>").format(text.replace("-", MINUS))


def weighted_sum(left: Markup, terms: Iterable[tuple[Any, float, Markup]]) -> Formula:
    """left = the sum of terms, each a coefficient, a change of it that would matter, and what it multiplies."""
    pieces = [left + _EQUALS]
    for place, (coefficient, spread, factor) in enumerate(terms):
        if place == _MOST_TERMS:
            return Formula([*pieces, _signed("+", Markup("<mo>⋯</mo>"))])
        is_negative = not coefficient.imag and coefficient.real < 0
        size = coefficient if coefficient.imag else abs(coefficient.real)
        needed = np.log10(abs(size)) - np.log10(spread) + 2 if size and spread > 0 else 12 * (spread == 0)
        digits = f"{size:.{int(np.clip(needed, 6, 17))}g}"
        written = number(f"({digits.strip('()')})" if size.imag else digits)
        product = factor if size == 1 and factor else written + Markup('<mspace width="0.2em"></mspace>') + factor
        pieces.append(_signed(MINUS if is_negative else "+", product, is_first=not place))
    return Formula(pieces)


def _signed(sign: str, term: Markup, is_first: bool = False) -> Markup:
    if is_first and sign == "+":
        return term
    return Markup('<mo form="{}">{}</mo>{}').format("prefix" if is_first else "infix", sign, term)


def equation(left: Markup, expr: Any) -> Formula:
    """left = a SymPy expression."""
    return Formula([left + _EQUALS, *in_pieces(expr)], str(expr))


def in_pieces(expr: Any) -> list[Markup]:
    """The terms of a SymPy expression, between which a line may break."""
    terms, pieces = expr.as_ordered_terms() if getattr(expr, "is_Add", False) else [expr], []
    for place, term in enumerate(terms[:_MOST_TERMS]):
        is_negative = len(terms) > 1 and term.as_coeff_Mul()[0].is_negative and not (-term).is_Add
        pieces.append(_signed(MINUS if is_negative else "+", typeset(-term if is_negative else term), not place))
    return pieces + [_signed("+", Markup("<mo>⋯</mo>"))] * (len(terms) > _MOST_TERMS)


def by_text(values: Iterable[Any]) -> dict[str, Any]:
    """The SymPy expressions among some values and arrays, by their text. Plain numbers need no typesetting."""
    parts = (part for value in values for part in (value if np.ndim(value) else [value]))
    return {str(part): part for part in parts if hasattr(part, "is_Float") and not (part.is_Float or part.is_Integer)}


def typeset(expr: Any) -> Markup:
    """A SymPy expression. SymPy's own MathML lacks cases and products, so it goes by way of LaTeX."""
    from latex2mathml.converter import convert_to_element

    (row,) = convert_to_element(_printer().doprint(expr).replace(r"\arg", r"\operatorname{arg}"), display="block")
    for node in row.iter():
        node.text = node.text and unescape(node.text)  # it holds character references, but is not escaped
        for before, sign in zip([None, *node], node, strict=False):
            if sign.tag == "mo" and unescape(sign.text or "") == MINUS and _awaits_operand(before):
                sign.set("form", "prefix")
            if sign.tag == "mo" and (sign.text or "").isalpha():  # the name of a function
                sign.attrib |= {"lspace": "0.1em", "rspace": "0.1em"}
    return Markup(tostring(row, "unicode", method="html"))


def _awaits_operand(node: Any) -> bool:
    return node is None or (node.tag == "mo" and unescape(node.text or "") in "([<>=≤≥,")


@cache
def _printer() -> Any:
    from sympy.printing.latex import LatexPrinter, greek_letters_set

    class Printer(LatexPrinter):  # type: ignore[misc]
        def _print_Symbol(self, symbol: Any, style: str = "plain") -> str:
            """SymPy would read the ends of "local" and "alarm" as fonts."""
            parts = re.fullmatch(r"([^\W\d_]+)(\d*|_[^\W_]{1,2})", symbol.name)
            if parts and (len(parts[1]) == 1 or parts[1] in greek_letters_set):
                return super()._print_Symbol(symbol, style)
            return rf"\text{{{symbol.name}}}"

        def _print_Float(self, value: Any) -> str:
            digits, _, exponent = f"{Decimal(str(value)):.8g}".partition("e")
            digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
            return digits + (rf" \times 10^{{{int(exponent)}}}" if exponent else "")

        def _print_Mul(self, product: Any) -> str:
            """Without a dot, words and numbers would run into their neighbours."""
            has_words = any(r"\text" in self._print(symbol) for symbol in product.free_symbols)
            has_digits = any(factor.is_Pow and factor.base.is_Float for factor in product.args)
            return LatexPrinter._print_Mul(dotted if has_words or has_digits else plain, product)

        def parenthesize(self, item: Any, *how: Any, **more: Any) -> str:
            text = super().parenthesize(item, *how, **more)
            return rf"\left({text}\right)" if getattr(item, "is_Float", False) and r"\times" in text else text

        def _print_Exp1(self, *_: Any) -> str:
            """Upright, like the imaginary unit, since e and j may be variables too."""
            return r"\text{e}"

        def _print_ExpBase(self, call: Any, exp: str | None = None) -> str:
            return self._do_exponent(rf"\text{{e}}^{{{self._print(call.args[0])}}}", exp)

    plain, dotted = (Printer({"imaginary_unit": "tj", "mul_symbol": sign}) for sign in (None, "dot"))
    return plain

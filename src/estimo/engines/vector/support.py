"""The support of several unknowns as limits on each, given those before it."""

from collections.abc import Collection, Sequence
from functools import reduce
from itertools import product
from math import inf

from estimo.engines.vector.rewriting import holds, linear_form
from estimo.models.calculus import coefficients
from estimo.models.expression import Expr, apply, number, symbol, total

_MOST_IMPLIED = 16


class Support:
    """Takes the guards that are linear in their last unknown, and projects them by Fourier-Motzkin elimination."""

    def __init__(self, terms: Sequence[Expr], order: Sequence[str]) -> None:
        self._order = order
        self._roots: dict[tuple[str, bool], list[Expr]] = {key: [] for key in product(order, (False, True))}
        self.rest = [term for term in terms if (excess := _excess(term, order)) is None or not self._take(excess)]
        """The terms that did not become limits."""
        for name in reversed(order):
            for low, high in list(product(self._roots[name, False], self._roots[name, True]))[:_MOST_IMPLIED]:
                self._take(low - high)

    def _take(self, excess: Expr) -> bool:
        """Keep excess <= 0 as a limit, if it can be one."""
        for name in [name for name in self._order if name in excess.symbols][-1:]:
            match coefficients(excess, name, 1):
                case [rest, slope] if isinstance(slope.value, float) and slope.is_number and slope.value:
                    if (root := -rest / slope) not in (roots := self._roots[name, slope.value > 0]):
                        roots.append(root)
                    return True
        return False

    def is_limited(self, name: str) -> bool:
        return bool(self._roots[name, False] or self._roots[name, True])

    def is_bounded(self, name: str) -> bool:
        """Whether it is limited on both sides, by what does not move."""
        return all(any(not holds(root, self._order) for root in self._roots[name, upper]) for upper in (False, True))

    def limits(self, name: str, free_of: Collection[str] = ()) -> tuple[Expr, Expr]:
        """The least and the greatest value, by those limits that do not hold some names."""

        def tightest(op: str, upper: bool) -> Expr:
            roots = [root for root in self._roots[name, upper] if not holds(root, free_of)]
            return reduce(lambda a, b: apply(op, a, b), roots) if roots else number(inf if upper else -inf)

        return tightest("max", False), tightest("min", True)


def _excess(term: Expr, names: Sequence[str]) -> Expr | None:
    """What a guard keeps at or below zero. Of those of a record, the one that binds."""
    guard = term.args[0] if term.op == "sum" else term
    if guard.op != "guard" or guard.args[0].op not in ("lt", "le"):
        return None
    smaller, larger = guard.args[0].args
    if smaller.value == 0 and smaller.is_number and larger.op == "sqrt":
        larger = larger.args[0]
    if term.op != "sum":
        return smaller - larger
    rest, slopes = linear_form(smaller - larger, names)
    if holds(rest, names) or not rest.indexed or any(slope.indexed for slope in slopes.values()):
        return None
    return total([Expr("greatest", (rest,), term.value), *(slope * symbol(n) for n, slope in slopes.items())])

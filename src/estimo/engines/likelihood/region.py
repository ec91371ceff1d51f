"""Where the unknowns may lie, read from the guards of a log density."""

from collections.abc import Sequence
from math import inf
from typing import Any

import numpy as np

from estimo.engines.likelihood.forms import Piece, angle_of, is_even, joined, period_of, pieces_of
from estimo.engines.likelihood.rearranging import log_odds, steadied
from estimo.engines.likelihood.symmetry import is_round
from estimo.engines.likelihood.tape import Data, Tape, in_group
from estimo.inputs import Array
from estimo.models.calculus import coefficients, solve
from estimo.models.expression import ONE, ZERO, Expr, apply, guard, nodes, rewrite, substitute, symbol, total


class Region:
    """Bounds on single unknowns, and the constraints that are left. Both are taken to include their ends."""

    def __init__(self, log: Expr, unknowns: Sequence[str]) -> None:
        self.unknowns = tuple(unknowns)
        pieces = list(dict.fromkeys(Piece(e, g if e.indexed else None) for e, g in pieces_of(log) if e.op == "guard"))
        self.terms = [piece for piece in pieces_of(log) if piece.expr.op != "guard"]
        self.body = steadied(joined(self.terms))
        self.positive: set[str] = set()
        moving = [piece for piece in pieces if not piece.expr.symbols.isdisjoint(unknowns)]
        for _ in range(2):  # one unknown's sign can settle another's
            margins = [(self._margin(expr.args[0]), expr, group) for expr, group in moving]
            self.positive |= {margin.value for margin, _, _ in margins if margin and margin.op == "symbol"}
        self.fixed = [piece for piece in pieces if piece not in moving]
        """Guards on the data alone."""
        self.margins: list[Piece] = []
        """What must not be negative, bounds apart."""
        self.others: list[Piece] = []
        """Guards that are not inequalities."""
        self.bounds: list[tuple[int, Piece]] = []
        """Margins that are lines in one unknown, with its place."""
        self.edges: dict[int, Expr] = {}
        """For an unknown that each element of a record bounds, the mean of those bounds."""
        self._range = np.array([[-inf], [inf]]).repeat(len(unknowns), axis=1)[:, None]
        self._lines: list[tuple[int, Tape]] = []
        """The root, the slope and the intercept of each bound that the data set."""
        for margin, expr, group in margins:
            if margin is None:
                self.others.append(Piece(expr, group))
            elif margin.symbols.isdisjoint(unknowns):
                self.fixed += [] if margin is ONE else [Piece(guard(margin >= 0), group if margin.indexed else None)]
            elif line := self._as_bound(margin):
                self.bounds.append((line[0], Piece(margin, group if margin.indexed else None)))
                if margin.indexed and not line[2].indexed:
                    self.edges[line[0]] = Piece(line[1], group).mean()
                if line[1].is_number and line[2].is_number:
                    side, tighter = (0, max) if line[2].value > 0 else (1, min)
                    self._range[side, 0, line[0]] = tighter(self._range[side, 0, line[0]], line[1].value)
                else:
                    self._lines.append((line[0], Tape([in_group(part, group) for part in line[1:]], ())))
            else:
                self.margins.append(Piece(margin, group if margin.indexed else None))
        # Guards inside a mixture repeat those outside it.
        self.body = rewrite(self.body, {piece.expr: ZERO for piece in pieces}.get)
        self._broken = Tape([total(Piece(apply("not", e.args[0]), g).summed() for e, g in self.fixed)], ())
        self.is_scale = np.array([name in self.positive and self._is_singular(name) for name in unknowns], bool)
        """Which unknowns are positive, and cannot be put to 0."""
        whole = self.body + joined(self.margins + self.others)
        self.periods = np.array([period_of(whole, name) for name in unknowns])

    def _margin(self, condition: Expr) -> Expr | None:
        if condition.op not in ("lt", "le"):
            return None
        small, large = condition.args
        if large is ONE and log_odds(small):
            return ONE
        margin = large - small
        for name in margin.symbols.intersection(self.unknowns):  # as in m - w < m + w
            if (line := coefficients(margin, name, 1)) and line[1] is ZERO:
                margin = line[0]
        if len(names := margin.symbols.intersection(self.unknowns)) == 1 and small is not ZERO:
            line = coefficients(margin, min(names), 1)
            margin = line[1] * symbol(min(names)) if line and line[0] is ZERO else margin
        return self._sign(margin, condition.op == "lt", True)

    def is_positive(self, expr: Expr) -> bool:
        """Whether it is a product or a ratio of positive numbers and unknowns."""
        if expr.op in ("mul", "div"):
            return all(map(self.is_positive, expr.args))
        return expr.op in ("symbol", "number") and self._sign(expr, True) is ONE

    def _sign(self, expr: Expr, strict: bool, whole: bool = False) -> Expr:
        """A simpler expression that is positive where this one is."""
        match expr.op, expr.args:
            case "symbol", _ if expr.value in self.positive and not whole:
                return ONE
            case "number", _ if isinstance(expr.value, float) and expr.value > 0:
                return ONE
            case "exp" | "abs" | "cosh", _:
                return ONE
            case "sqrt" | "sign", (u,):
                return self._sign(u, strict, whole)
            case "pow", (u, Expr(value=2)):
                # Of a standard deviation that enters only by its square, the positive root is meant.
                is_spread = strict and u.op == "symbol" and is_even(self.body, u.value, lambda node: node is u)
                return u if is_spread and u.value in self.unknowns else ONE
            case "pow", (u, _) if self._sign(u, strict) is ONE:
                return ONE
            case "mul" | "div", (a, b):
                simple = self._sign(a, strict) * self._sign(b, strict)
                return (
                    self._sign(a, strict, whole) * self._sign(b, strict, whole) if simple is ONE and whole else simple
                )
            case "add", terms if all(self._sign(term, strict) is ONE for term in terms):
                return ONE
        return expr

    def _as_bound(self, margin: Expr) -> tuple[int, Expr, Expr, Expr] | None:
        """The place of the one unknown in a margin, and the root, the slope and the intercept of that line."""
        names = margin.symbols.intersection(self.unknowns)
        if len(names) == 1 and (line := coefficients(margin, name := min(names), 1)):
            roots = solve(margin, name).roots
            root = roots[0].value if len(roots) == 1 else -line[0] / line[1]
            return self.unknowns.index(name), root, line[1], line[0]
        return None

    def _is_singular(self, name: str) -> bool:
        for node in nodes([self.body], lambda node: name in node.symbols):
            poles = {"log": node.args, "gammaln": node.args, "betaln": node.args, "div": node.args[1:]}.get(node.op, ())
            if any(name in u.symbols and substitute(u, {name: ZERO}).value in (0, inf) for u in poles):
                return True
        return False

    def allows(self, data: Data, low: Array, high: Array) -> Array:
        """Whether the model allows each data set at all, given its `limits`."""
        is_possible: Any = (low <= high).all(axis=1)
        return is_possible & (np.ravel(self._broken.constants(data)[0]) == 0) if self.fixed else is_possible

    def limits(self, data: Data) -> tuple[Array, Array]:
        """The lower and upper bounds for each data set. They cross, or are NaN, if no value will do."""
        low, high = self._range.repeat(data.count, axis=1)
        for place, line in self._lines:
            root, slope, intercept = line.constants(data)
            if np.ndim(slope):
                root, slope, intercept = np.broadcast_arrays(root, slope, intercept)
                least = np.where(slope > 0, root, np.where((slope == 0) & (intercept < 0), np.nan, -np.inf))
                low[:, place] = np.maximum(low[:, place], least.max(axis=1))
                high[:, place] = np.minimum(high[:, place], np.where(slope < 0, root, np.inf).min(axis=1))
            else:
                bound, tighter = (low, np.maximum) if slope > 0 else (high, np.minimum)
                bound[:, place] = tighter(bound[:, place], tighter.reduce(root, axis=1) if np.ndim(root) else root)
        return low, high

    def guards(self, names: Sequence[str]) -> Expr:
        """Terms that confine these unknowns, as far as no others are involved."""
        margins = [*(piece for _, piece in self.bounds), *self.margins]
        pieces = [*(Piece(guard(margin >= 0), group) for margin, group in margins), *self.others]
        return joined(piece for piece in pieces if piece.expr.symbols.intersection(self.unknowns) <= set(names))

    def without_turn(self, log: Expr, name: str) -> Expr:
        """The log density without the bounds of this unknown, if it is a phase that they leave a whole turn."""
        place = self.unknowns.index(name)
        if not is_round(self._range[0, 0], self._range[1, 0], self.periods)[place]:
            return log
        guards = (node for node in nodes([log]) if node.op == "guard" and node.symbols == {name})
        return rewrite(log, {node: ZERO for node in guards if not any(map(angle_of, nodes([node])))}.get)

    @property
    def constraints(self) -> Expr:
        """Minus infinity where a condition other than a bound fails."""
        return joined([*(Piece(guard(margin >= 0), group) for margin, group in self.margins), *self.others])

    @property
    def integers(self) -> set[str]:
        """The unknowns that must be whole numbers, such as a count of trials or an index."""
        wholes = [expr.args[0].args[0] for expr, _ in self.others if expr.args[0].op == "whole"]
        indices = [node.args[0] for node in nodes([self.body]) if node.op in ("take", "choose")]
        return {
            name
            for name in self.unknowns
            if symbol(name) in wholes or any(coefficients(u, name, 1) for u in indices if name in u.symbols)
        }

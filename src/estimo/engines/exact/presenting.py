"""From pieces to one formula, as short as a person would write it."""

from collections.abc import Sequence
from itertools import pairwise

import sympy as sp

from estimo.engines.exact.algebra import is_zero
from estimo.engines.exact.basics import (
    Reflected,
    Sym,
    coefficients,
    in_order,
    is_finite,
    number_and_rest,
    shortest,
    size,
)
from estimo.engines.exact.limits import removable
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.records import K, Records
from estimo.engines.exact.regions import Condition, Region, condition, joined, symbols_of
from estimo.engines.exact.signs import implies, is_empty, narrowed, reduced, sign
from estimo.engines.exact.tidying import tidy
from estimo.errors import NoClosedForm

_Group = tuple[Sym, list[Region]]


def assemble(
    pieces: Sequence[Piece],
    records: Records,
    first: Sequence[Sym],
    elsewhere: Sym = None,
    arguments: Sequence[Sym] = (),
) -> Sym:
    """One expression for pieces that do not overlap. Conditions are solved for the `first` symbols where they can be.

    Without `elsewhere`, it is free to take any value outside the pieces. With it, it still takes for granted what all
    the pieces assume of symbols other than the `arguments`, which are by default the first.
    """
    if not pieces:
        raise NoClosedForm("the quantity exists nowhere")
    groups = grouped(shortened(pieces, records))
    branches = _at_gaps(groups, first) if elsewhere is None else []
    if len(groups) == 2 and (found := _as_extreme(*groups)) is not None:
        if elsewhere is None:
            return sp.Piecewise(*branches, (found, True))
        if found.has(sp.Abs):
            groups = [(found, [region for _, regions in groups for region in regions])]
    groups.sort(key=lambda group: (not is_finite(group[0]), _position(group[1], first)))
    own = arguments or first
    premises = {
        given
        for given in pieces[0].region
        if not (given.margin.has(*own) or any(s in records.statistics for s in given.margin.free_symbols))
        and all(implies(region, given) for region, _ in pieces)
    } | records.truisms
    for place, (value, regions) in enumerate(groups):
        later = [region for _, others in groups[place + 1 :] for region in others]
        if elsewhere is None:
            regions = [_separating(region, later) for region in regions]
        regions = _covering(regions)
        if elsewhere is None:
            regions = [tuple(_closed(given, pieces, first) for given in region) for region in regions]
        else:
            regions = [tuple(_sealed(c, pieces) for c in region if c not in premises) for region in regions]
        branches.append((value, _defined(_relation(regions, first), [region for region, _ in pieces])))
    for place, ((value, test), (following, _)) in enumerate(pairwise(branches)):
        # Where two pieces meet without a jump, books write the first with <.
        is_edge = test.func is sp.LessThan and test.lhs.is_Symbol and not test.lhs.is_integer and elsewhere is None
        if is_edge and test.rhs.is_number and is_zero((value - following).xreplace({test.lhs: test.rhs}), ()):
            branches[place] = value, test.lhs < test.rhs
    return sp.Piecewise(*branches, *[(elsewhere, True)] * (elsewhere is not None))


def _at_gaps(groups: list[_Group], first: Sequence[Sym]) -> list[tuple[Sym, Sym]]:
    """Branches for the places at which a piece is 0/0."""
    found = [(tidy(value, region), region, place) for value, region, place in removable(groups)]
    branches = []
    for value, region, place in found:
        rivals = [other for rival, other, there in found if there == place and rival != value]
        is_alone = len(groups) == 1 or sum(there == place for _, _, there in found) >= len(groups)
        branches.append((value, place & _relation([_separating(region, rivals) if is_alone else region], first)))
    return branches


def _closed(given: Condition, pieces: Sequence[Piece], observed: Sequence[Sym]) -> Condition:
    """A parameter often lies just on an edge, where the answer is the limit of a piece that touches it."""
    is_meant = given.margin.free_symbols <= {*observed} and any(given.negated() in region for region, _ in pieces)
    return given if is_meant else given._replace(strict=False)


def _sealed(given: Condition, pieces: Sequence[Piece]) -> Condition:
    """Where two pieces meet, the formula must have the value of one."""
    opposite = condition(-given.margin, strict=True)
    return given._replace(strict=False) if any(opposite in region for region, _ in pieces) else given


def shortened(pieces: Sequence[Piece], records: Records) -> list[Piece]:
    return [Piece(region, _short(value, region, records)) for region, value in pieces]


def _short(value: Sym, region: Region, records: Records) -> Sym:
    value = tidy(value, region)
    if value.has(*records.raw):
        value = shortest([value, tidy(value.xreplace(records.raw), region)])
    for tail in in_order(value.atoms(sp.erfc))[:6]:
        value = shortest([value, tidy(value.xreplace({tail: 2 - Reflected(-tail.args[0])}), region)])
    if len(growths := value.atoms(sp.exp)) == 1 and size(value) < 40:
        slope = sp.tanh(next(iter(growths)).args[0] / 2)
        bounded = tidy(value.xreplace({growths.pop(): (1 + slope) / (1 - slope)}), region)
        return bounded if 2 * size(bounded) <= size(value) + 2 else value
    return value


def grouped(pieces: Sequence[Piece]) -> list[_Group]:
    """Pieces of one value together. One that is a single whole number joins any other that agrees there."""
    groups: list[_Group] = []
    pins = [_pinned(region) for region, _ in pieces]
    if len(pins) > 2 and all(len(pin) == 1 and pin.keys() == pins[0].keys() for pin in pins):
        ((symbol, a),), ((_, b),) = pins[0].items(), pins[1].items()
        line = pieces[0].value + (pieces[1].value - pieces[0].value) * (symbol - a) / (b - a)
        groups += [(tidy(line, ()), [])] * all(
            is_zero((line - p.value).xreplace(pin), p.region) for p, pin in zip(pieces, pins, strict=True)
        )
    for (region, value), pinned in sorted(zip(pieces, pins, strict=True), key=lambda pair: len(pair[1])):
        for known, regions in groups:
            if known == value or (pinned and is_zero((known - value).xreplace(pinned), region)):
                regions.append(region)
                break
        else:
            groups.append((tidy(value.xreplace(pinned), region) if pinned else value, [region]))
    return groups


def _pinned(region: Region) -> dict[Sym, Sym]:
    found = {}
    for margin, _ in region:
        constant, rest = margin.as_coeff_Add()
        if rest.is_Symbol and rest.is_integer and implies(region, condition(-margin)):
            found[rest] = -constant
    return found


def _as_extreme(first: _Group, second: _Group) -> Sym | None:
    """Two values as one with an absolute value in it, or as the larger or the smaller."""
    found = []
    for (a, here), (b, there) in ((first, second), (second, first)):
        for symbol in in_order(a.free_symbols):
            sides = {sign(symbol, region) for region in here}, {sign(symbol, region) for region in there}
            if sides == ({1}, {-1}) and all(is_zero(a.xreplace({symbol: -symbol}) - b, region) for region in there):
                return a.xreplace({symbol: sp.Abs(symbol)})
        divisors = (node.base for node in (a + b).atoms(sp.Pow) if node.exp.is_negative)
        is_total = not _unsigned(sp.Tuple(a, b), here + there) and all(
            sign(d, r) for d in divisors for r in here + there
        )
        pairs = [*[(a, b)] * is_total, *((u, v) for u in in_order(a.free_symbols) for v in _bounds(u, here[0]))]
        for u, v in pairs if is_finite(a + b) else ():
            sides = {sign(u - v, region) for region in here}, {sign(v - u, region) for region in there}
            if sides in (({1}, {1}), ({-1}, {-1})) and all(is_zero(a.xreplace({u: v}) - b, r) for r in there):
                extreme = sp.Max if sides[0] == {1} else sp.Min
                found.append(a.xreplace({u: sides[0].pop() * sp.Abs(u) if u + v == 0 else extreme(u, v)}))
    return shortest(found) if found else None


def _bounds(variable: Sym, region: Region) -> list[Sym]:
    lines = (coefficients(margin, variable) or () for margin, _ in region)
    return [-line[0] / line[1] for line in lines if len(line) == 2 and line[1].is_number]


def _position(regions: list[Region], first: Sequence[Sym]) -> tuple[float, int]:
    """For putting pieces from left to right: the highest end, with every other symbol taken as 1."""
    tops = []
    for region in regions:
        variable = next(
            (symbol for symbol in (*first, *in_order(symbols_of(region))) if symbol in symbols_of(region)), K
        )
        lines = [line for margin, _ in region if len(line := coefficients(margin, variable) or ()) == 2]
        ends = [-c / slope for c, slope in lines if sign(slope, region) == -1]
        values = [end.xreplace(dict.fromkeys(end.free_symbols, sp.S.One)).evalf() for end in ends]
        tops.append(min((float(value) for value in values if value.is_comparable), default=float("inf")))
    return max(tops), sum(map(len, regions))


def _separating(region: Region, others: list[Region]) -> Region:
    """As few of a region's conditions as keep it apart from some others."""
    if not all(is_empty(joined(other, region)) for other in others):
        return region
    for given in sorted(region, key=lambda given: -size(given.margin)):
        fewer = tuple(other for other in region if other != given)
        if all(is_empty(joined(other, fewer)) for other in others):
            region = fewer
    return region


def _covering(regions: list[Region]) -> list[Region]:
    """The same union from fewer regions."""
    regions = list(dict.fromkeys(map(reduced, regions)))
    for a in regions:
        for b in (other for other in regions if other is not a):
            own = [given for given in b if not implies(a, given)]
            shared = tuple(given for given in joined(a, b) if implies(a, given) and implies(b, given))
            rest = narrowed(shared, own[0].negated()) if len(own) == 1 else None
            if not own or (len(own) == 1 and (rest is None or all(implies(rest, given) for given in a))):
                return _covering([shared if own else b, *(other for other in regions if other not in (a, b))])
    return regions


def _unsigned(expr: Sym, regions: list[Region]) -> list[Sym]:
    """The roots and logarithms that may not be real in some of the regions."""
    doubtful = (node for node in expr.atoms(sp.log, sp.Pow) if not (node.is_Pow and node.exp.is_Integer))
    return [node for node in doubtful if any(sign(node.args[0], region) != 1 for region in regions)]


def _defined(relation: Sym, regions: list[Region]) -> Sym:
    """SymPy raises on comparing a complex number, even where another condition has already failed."""
    unsigned = _unsigned(relation, regions)
    return relation.xreplace({node: node.func(sp.Abs(node.args[0]), *node.args[1:]) for node in unsigned})


def _relation(regions: list[Region], first: Sequence[Sym]) -> Sym:
    def part(given: Condition, region: Region) -> Sym:
        found = _inequality(given, first)
        return sp.Eq(found.lhs, found.rhs) if condition(-given.margin) in region and not given.strict else found

    return sp.Or(*(sp.And(*(part(given, region) for given in region)) for region in regions))


def _inequality(given: Condition, first: Sequence[Sym]) -> Sym:
    margin = given.margin
    for variable in (*first, *in_order(margin.free_symbols)):
        if len(line := coefficients(margin, variable) or ()) == 2 and line[1].is_number:
            left, right, rises = variable, tidy(-line[0] / line[1], ()), bool(line[1] > 0)
            break
    else:
        right, left = number_and_rest(margin, sp.Add)
        left, right, rises = (-left, right, False) if left.could_extract_minus_sign() else (left, -right, True)
    return sp.Rel(left, right, (">" if rises else "<") + "=" * (not given.strict))

"""Everything about a density of several unknowns that does not depend on the data."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from math import inf, prod
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from estimo.engines.symbolic import program
from estimo.engines.vector import rewriting
from estimo.engines.vector.rewriting import holds, numerator
from estimo.engines.vector.support import Support
from estimo.engines.vector.unknowns import MOST_PIECES, Unknowns
from estimo.models.calculus import coefficients, derivative, is_linear, solve
from estimo.models.expression import (
    ONE,
    ZERO,
    Expr,
    apply,
    frontier,
    guard,
    is_complex,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.features import Feature, Trait, features
from estimo.models.programs import Program

Centring: TypeAlias = Literal["normal", "prior"]
"""Which unknowns are measured from a moving centre in a moving scale: those that are conditionally normal, or
also any whose prior has an unknown scale or a curved centre. That straightens the funnel of a hierarchy."""
_ROLES = ("", "#anchor ", "#offset ", "#standard ")
_WILD = frozenset({"logsum", "log1p", "integral", "sin", "cos", "tan", "sinc", "where", "min", "max", "floor", "i0e"})


class Step(NamedTuple):
    """One free unknown."""

    name: str
    program: Program
    """Gives its low and high limits, its centre, its scale and any crease, from those before it."""
    own: int
    """The number of those outputs. Any more are for later programs."""
    is_discrete: bool
    is_limited: bool
    is_bounded: bool
    """On both sides."""


@lru_cache(maxsize=128)
def chart_for(unknowns: Unknowns, centring: Centring, first: str | None = None, given: tuple[str, ...] = ()) -> "Chart":
    return Chart(unknowns, centring, first, given)


@lru_cache(maxsize=64)
def _terms(unknowns: Unknowns) -> tuple[list[Expr], dict[str, int]]:
    log, selectors = rewriting.with_selectors(rewriting.without_peaks(unknowns.log), unknowns.names)
    return terms_of(rewriting.with_statistics(log, unknowns.names)), selectors


class Chart:
    """Discrete unknowns with few values are listed. The rest are free, and `first` among them leads.

    Unknowns that are `given` are neither: their values come with the observation.
    """

    def __init__(self, unknowns: Unknowns, centring: Centring, first: str | None, given: tuple[str, ...]) -> None:
        self.unknowns, (terms, selectors) = unknowns, _terms(unknowns)
        names = [name for name in unknowns.names if name not in given]
        self.listed = {name: np.arange(count) * 1.0 for name, count in selectors.items()}
        self._list_integers(terms, [name for name in names if name in unknowns.discrete])
        self.free = free = sorted((name for name in names if name not in self.listed), key=lambda name: name != first)
        support = Support(terms, free)
        unlimited = [n for n in free if n != first and n not in unknowns.discrete and not support.is_limited(n)]
        self._standardised: dict[Expr, Expr] = {}
        """Each (s - centre) / scale is known outright, even where the scale is lost in the centre's rounding."""
        centres = self._centres(total(terms), unlimited, centring)
        varying = [*free, *given]
        wholes = [guard(apply("whole", symbol(name))) for name in free]  # these hold by construction
        self._moving = [term for term in support.rest if holds(term, varying) and term not in wholes]
        guards = [term for term in self._moving if term.op == "guard"]
        body = rewriting.merged_sums([term for term in self._moving if term.op != "guard"], varying)
        self.anchored: set[str] = set()
        """The unknowns whose distance from a limit is needed to all its digits."""
        body = rewrite(rewrite(body, self._standardised.get), lambda node: self._anchor(node, support))
        self.creased: list[str] = []
        per_step = [(*support.limits(name), *centres.get(name, (ZERO, ONE)), *self._creases(name)) for name in free]
        outputs = [*per_step, (body, total(guards))]
        # Each part is computed once, as soon as the unknowns in it are there, and given to the programs that follow.
        known = _ready(outputs, varying, [])
        self.fixed = program(total(term for term in support.rest if not holds(term, varying)), *known)
        """Gives the constant of each piece's log density, and then the parts that hold no unknown."""
        self.steps = []
        for place, (name, own) in enumerate(zip(free, per_step, strict=True)):
            ready = _ready(outputs[place + 1 :], free[place:], known)
            traits = name in unknowns.discrete, support.is_limited(name), support.is_bounded(name)
            self.steps.append(Step(name, program(*own, *ready, given=known), len(own), *traits))
            known = [*known, *ready]
        self.log = program(*outputs[-1], given=known)
        self.box = program(*(limit for name in free for limit in support.limits(name, varying)))
        """Gives the limits that do not move, low and high for each free unknown in turn."""

    def _list_integers(self, terms: Sequence[Expr], names: Sequence[str]) -> None:
        support, ranges = Support(terms, names), {}
        for name in names:
            low, high = support.limits(name, total(terms).symbols)
            ranges[name] = np.ceil(low.value), np.floor(high.value) + 1
        for name, (low, stop) in sorted(ranges.items(), key=lambda item: item[1][1] - item[1][0]):
            if self.combinations * (stop - low) <= MOST_PIECES:
                self.listed[name] = np.arange(low, max(stop, low + 1))

    @property
    def combinations(self) -> int:
        return prod(map(len, self.listed.values()))

    def _centres(self, log: Expr, names: list[str], centring: Centring) -> dict[str, tuple[Expr, Expr]]:
        """The centre and scale of those that have one. A normal block goes last, as it may depend on all the rest."""
        block = rewriting.gaussian_block(log, names, self.unknowns.names)
        priors = dict(self._prior_centres([name for name in names if name not in block and centring == "prior"]))
        if priors:
            used = frozenset().union(*(part.symbols for centre in priors.values() for part in centre))
            block = rewriting.gaussian_block(log, [name for name in block if name not in used], self.unknowns.names)
        self.free.sort(key=lambda name: list(block).index(name) if name in block else -1)
        self.centred_on_priors = tuple(priors)
        return priors | block

    def _prior_centres(self, names: Sequence[str]) -> Iterator[tuple[str, tuple[Expr, Expr]]]:
        """Each prior's centre and scale, drawn towards the data as if those were normal about their own peaks."""
        standardised = [term.args[0] for term in terms_of(self.unknowns.log) if term.op == "peak"]
        for name in names:
            later = self.free[self.free.index(name) + 1 :]
            own = [z for z in standardised if name in z.symbols and not holds(z, later)]
            for z in own:
                match coefficients(z, name, 1):
                    case [rest, slope] if holds(slope, self.unknowns.names) or not is_linear(rest, self.free):
                        pulls = [pull for other in own if other is not z for pull in _pulls(other, name, -rest / slope)]
                        precision = total([slope**2, *(weight for weight, _ in pulls)])
                        shift, scale = total(weight * gap for weight, gap in pulls) / precision, precision**-0.5
                        self._standardised[z] = slope * (shift + scale * symbol(f"#standard {name}"))
                        yield name, (shift - rest / slope, scale)
                        break

    def _anchor(self, node: Expr, support: Support) -> Expr | None:
        """A logarithm or a power of a distance from a limit, such as 1 - p, in a form that does not round it to 0."""
        if node.op not in ("log", "xlogy", "xlog1py", "pow", "sqrt") or node.indexed or node.args[-1].value == 2:
            return None
        place = int(node.op.startswith("x"))
        u = node.args[place] + (node.op == "xlog1py")
        for name in [name for name in self.free if name in u.symbols][-1:]:
            line = coefficients(u, name, 1)
            if line and line[0] is not ZERO and support.is_limited(name) and name not in self.unknowns.discrete:
                self.anchored.add(name)
                exact = substitute(u, {name: symbol(f"#anchor {name}")}) + line[-1] * symbol(f"#offset {name}")
                if node.op == "xlog1py":
                    return apply("where", exact < 0.5, apply("xlogy", node.args[0], exact), node)
                return apply(node.op, *node.args[:place], exact, *node.args[place + 1 :])
        return None

    def _creases(self, name: str) -> list[Expr]:
        """The place of a kink or a jump that moves with earlier unknowns, as in abs(b - a), if there is just one."""
        later, places = self.free[self.free.index(name) + 1 :], set()
        plain = nodes(self._moving, lambda node: node.op not in ("sum", "guard", "log", "xlogy"))
        zeros = [numerator(node.args[0]) for node in plain if node.op == "abs"]
        zeros += [node.args[0] - node.args[1] for node in nodes(self._moving) if node.op in ("lt", "le", "min", "max")]
        for u in (u for u in zeros if name in u.symbols and not (u.indexed or holds(u, later) or is_complex(u))):
            match coefficients(u, name, 1):
                case [rest, slope] if slope is not ZERO and holds(rest, self.free):
                    places.add(-rest / slope)
        if len(places) == 1 and name not in self.unknowns.discrete:
            self.creased.append(name)
            return list(places)
        return []

    @cached_property
    def _features(self) -> list[tuple[str, Feature]]:
        return [(name, feature) for name in self.free for feature in features(total(self._moving), name)]

    @cached_property
    def _edges(self) -> list[tuple[str, Feature]]:
        return [(name, feature) for name, feature in self._features if Trait.EDGE in feature.traits]

    @cached_property
    def cuts(self) -> list[tuple[str, Program, str | None]]:
        """Kinks and jumps that lie across one axis: its unknown, their place, and the records that this comes from."""
        roots = (
            (name, root.value, feature.group)
            for name, feature in self._edges
            if len(feature.expr.symbols.intersection(self.free)) == 1
            for root in solve(feature.expr, name).roots
        )
        return [(name, program(apply("re", place)), group) for name, place, group in dict.fromkeys(roots)]

    @cached_property
    def has_slanted_edges(self) -> bool:
        return any(len(feature.expr.symbols.intersection(self.free)) > 1 for _, feature in self._edges)

    @cached_property
    def has_cycles(self) -> bool:
        return any(Trait.CYCLE in feature.traits for _, feature in self._features)

    @cached_property
    def starts(self) -> int:
        """How many climbs it should take to find every peak."""
        if self.has_cycles:
            return 256
        for node in nodes(self._moving, lambda node: holds(node, self.free)):
            is_even = node.op == "abs" or (node.op == "pow" and node.args[1].is_number and node.args[1].value > 1)
            if holds(node, self.free) and (
                node.op in _WILD or (is_even and not is_linear(numerator(node.args[0]), self.free))
            ):
                return 64
        return 64 if not self._moving and len(self.free) == 1 else 8


def _ready(outputs: Sequence[Sequence[Expr]], waiting: Sequence[str], known: Sequence[Expr]) -> list[Expr]:
    """The largest new parts of some expressions that hold none of the unknowns still waiting."""
    names, old = {role + name for role in _ROLES for name in waiting}, set(known)
    whole = Expr("all", tuple(part for parts in outputs for part in parts))
    parts = frontier(whole, lambda node: node is whole or node.indexed or holds(node, names))
    return [part for part in parts if part not in old]


def _pulls(z: Expr, name: str, origin: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The precision of a peak in an unknown, and its distance from an origin, if it has just one."""
    roots, slope = solve(z, name).roots, derivative(z, name)
    if len(roots) == 1 and slope is not None:
        weight = substitute(slope, {name: roots[0].value}) ** 2
        exists = (apply("abs", roots[0].value) < inf) & (weight < inf)
        yield apply("where", exists, weight, 0), apply("where", exists, roots[0].value - origin, 0)

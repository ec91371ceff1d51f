"""Cubature on boxes that are halved until each is resolved.

It serves where an angle turns many times, as in a tone. Noise then raises a peak for each turn, and those run together.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement, product

import numpy as np

from estimo.engines.quadrature import chebyshev
from estimo.engines.quadrature.density import Density, Landmarks, Points
from estimo.engines.quadrature.integrate import TOLERANCE
from estimo.engines.quadrature.layout import lay_out
from estimo.engines.quadrature.panels import NODES, RULE
from estimo.engines.symbolic import SymbolicDensity, plan_for, program
from estimo.engines.vector.cubature import Cubature
from estimo.engines.vector.rewriting import with_statistics, without_peaks
from estimo.inputs import Array
from estimo.models.expression import nodes
from estimo.models.features import Trait, features
from estimo.models.programs import Program, Scope

_MOST_NODES, _PER_CALL = 2**26, 2**16


@dataclass
class Boxes:
    """One observation's posterior. Arrays end in the box, and heights are in units of exp(log_unit)."""

    names: list[str]
    low: Array
    high: Array
    heights: Array
    """By unknown and node, with the other unknowns integrated out."""
    log_unit: float
    cov: Array

    def marginal(self, name: str) -> Density:
        axis = self.names.index(name)
        spans, which = np.unique([self.low[axis], self.high[axis]], axis=1, return_inverse=True)
        heights = np.array([np.bincount(which, row) for row in self.heights[axis]])
        return _Summed(spans[0], spans[1], RULE.to_coefficients @ heights, self.log_unit)


@dataclass
class _Summed(Density):
    """The sum of polynomials on stretches that overlap."""

    low: Array
    high: Array
    coefficients: Array
    log_unit: float
    count = 1

    def log(self, points: Points) -> Array:
        anchor, offset, inside = np.broadcast_arrays(*points[1:])
        total = np.zeros(offset.shape)
        for low, high, coefficients in zip(self.low, self.high, self.coefficients.T, strict=True):
            if (own := (inside >= low) & (inside < high)).any():
                total[own] += coefficients @ chebyshev.basis(
                    (anchor[own] - low + offset[own]) / (high - low), RULE.size
                )
        return np.log(np.maximum(total, 0))

    def landmarks(self) -> Landmarks:
        edges = np.union1d(self.low, self.high)[:, None]
        return Landmarks(edges[0], edges[-1], np.full(1, np.inf), edges=[edges])

    def log_constant(self) -> Array:
        return np.array([self.log_unit])


def boxes_of(cubature: Cubature) -> Boxes | None:
    """For a cubature of one observation. None if boxes do not suit it, or do not resolve it."""
    space, unknowns = cubature.space, cubature.space.chart.unknowns
    if unknowns.discrete or space.size < 2 or not len(cubature.peaks):
        return None
    log, scope = with_statistics(without_peaks(unknowns.log), unknowns.names), unknowns.scope(space.data)
    summed = frozenset().union(*(node.symbols for node in nodes([log]) if node.op == "sum"))
    names = sorted(unknowns.names, key=lambda name: name not in summed)
    measure = partial(_measure, program(log), scope, names, min(len(summed.intersection(names)), len(names) - 1))
    jumps = (own.expr for name in names for own in features(unknowns.log, name) if Trait.EDGE in own.traits)
    if any(len(expr.symbols.intersection(names)) > 1 for expr in jumps):
        return None
    edges = [_first_edges(cubature, scope, name) for name in names]
    budget, run = (count // RULE.size ** len(names) for count in (_MOST_NODES, _PER_CALL))
    if not 0 < np.prod([len(own) - 1.0 for own in edges]) <= budget:
        return None
    axes = [space.chart.free.index(name) for name in names]
    is_open = np.isinf([space.low[axes].min(axis=1), space.high[axes].max(axis=1)])
    fresh, kept = _product(edges), list[list[Array]]()
    while (budget := budget - fresh.shape[-1]) >= 0:
        kept += [measure(fresh[..., at : at + run]) for at in range(0, fresh.shape[-1], run)]
        spans, top, heights, errors, crosses = parts = [np.concatenate(part, -1) for part in zip(*kept, strict=True)]
        widths = spans[1] - spans[0]
        share = np.exp(top - top.max()) * widths.prod(axis=0)
        masses, places = heights * share * RULE.weights[:, None], spans[0, :, None] + widths[:, None] * NODES
        total = masses[0].sum()
        gaps = places - (masses * places).sum(axis=(1, 2), keepdims=True) / total
        variance = (masses * gaps**2).sum(axis=(1, 2)) / total
        # As a box bears on the second moments, in units of what is allowed.
        weight = share / (TOLERANCE * total) * (1 + ((gaps**2).max(axis=1) / variance[:, None]).max(axis=0))
        if not np.isfinite(weight).all():
            return None
        is_rough = errors.max(axis=0) * weight > 1
        kept = [[part[..., ~is_rough] for part in parts]]
        fresh = _halves(spans[..., is_rough], errors[:, is_rough].argmax(axis=0))
        for side, axis in np.argwhere(is_open & ~is_rough.any()):
            end = edges[axis][-side]
            if (heights[axis, -side] * weight)[spans[side, axis] == end].sum() > 0.01:
                stretch = np.sort([end, end + (2 * side - 1) * np.ptp(edges[axis])])
                fresh = np.concatenate([fresh, _product([*edges[:axis], stretch, *edges[axis + 1 :]])], axis=-1)
                edges[axis] = np.union1d(edges[axis], stretch)
        if not fresh.size:
            corner, pull = gaps[:, 0] - NODES[0] * widths, (masses * NODES).sum(axis=1) * widths
            cov = np.einsum("ijb,ib,jb->ij", crosses * share, widths, widths) + pull @ corner.T + corner @ pull.T
            cov = (cov + corner * masses[0].sum(axis=0) @ corner.T) / total
            return Boxes(names, spans[0], spans[1], heights * share / widths[:, None], top.max(), cov)
    return None


def _product(edges: list[Array]) -> Array:
    """The spans of all boxes between each unknown's edges: by side, unknown and box."""
    return np.array(list(product(*(np.column_stack([own[:-1], own[1:]]) for own in edges)))).T


def _first_edges(cubature: Cubature, scope: Scope, name: str) -> Array:
    """They take in every peak, and leave at most one turn of any angle in a box. There are none for a heavy tail."""
    space, peaks = cubature.space, cubature.peaks
    values, axis, best = space.at(peaks.centre.T, peaks.piece)[0], space.chart.free.index(name), peaks.log_mass.argmax()
    others = {other: values[other][[best]] for other in space.chart.free if other != name}
    plan = plan_for(space.chart.unknowns.log, name, False)
    through_peak, peak = SymbolicDensity(plan, scope.with_values(others)), values[name][best]
    edges = np.unique(np.r_[space.low[axis], peak, space.high[axis]])
    if np.isinf(edges).any():
        if not len(panels := lay_out(through_peak, 2, TOLERANCE).panels):
            return edges[:1]
        reach = 3 * max(peak - panels.low.min(), panels.high.max() - peak)
        edges = np.unique(np.clip(edges, values[name].min() - reach, values[name].max() + reach))
    rate = through_peak.landmarks().angular_rate
    turns = np.ptp(edges) * (rate(edges[0] + NODES * np.ptp(edges))[0] if rate else 0) / (2 * np.pi)
    if not turns < _MOST_NODES / RULE.size**2:
        return edges[:1]
    return np.union1d(edges, np.linspace(edges[0], edges[-1], int(np.ceil(turns - 0.01)) + 1))


def _measure(log: Program, scope: Scope, names: list[str], lead: int, spans: Array) -> list[Array]:
    """With boxes on the last axis: these spans, the greatest log density, and what the heights below that show.

    That is, over a unit box, each unknown's marginal and the error along it, and the second moments about a corner.
    """
    size, count = len(names), spans.shape[-1]
    places = spans[0, :, None] + (spans[1] - spans[0])[:, None] * NODES
    # Only the unknowns that `lead` go across the columns, so that a sum over a record serves all nodes of the others.
    *across, box = np.indices((*[RULE.size] * lead, count)).reshape(lead + 1, -1)
    down = np.indices([RULE.size] * (size - lead)).reshape(size - lead, -1, 1)
    values = {name: own[node, box] for name, own, node in zip(names, places, [*across, *down], strict=True)}
    found = np.fmax(log(scope.with_values(values))[0], -np.inf)
    found = np.broadcast_to(found, values[names[-1]].shape).reshape(down.shape[1], -1, count)
    found = found.swapaxes(0, 1).reshape(*[RULE.size] * size, count)
    top = np.maximum(found.reshape(-1, count).max(axis=0), -1e308)
    height = np.exp(found - top)

    def mean(table: Array, powers: list[int]) -> Array:
        for power in powers:
            table = np.tensordot(RULE.weights * RULE.nodes**power, table, 1)
        return table

    lines = [np.moveaxis(height, axis, -2) for axis in range(size)]
    marginals = [mean(line, [0] * (size - 1)) for line in lines]
    errors = [mean(np.abs(RULE.to_coefficients[-3:] @ line).sum(axis=-2), [0] * (size - 1)) for line in lines]
    crosses = np.empty((size, size, count))
    for i, j in combinations_with_replacement(range(size), 2):
        crosses[i, j] = crosses[j, i] = mean(height, [(axis == i) + (axis == j) for axis in range(size)])
    return [spans, top, np.array(marginals), np.array(errors), crosses]


def _halves(spans: Array, axes: Array) -> Array:
    lower, upper, box = spans.copy(), spans.copy(), np.arange(len(axes))
    lower[1, axes, box] = upper[0, axes, box] = spans[:, axes, box].mean(axis=0)
    return np.concatenate([lower, upper], axis=-1)

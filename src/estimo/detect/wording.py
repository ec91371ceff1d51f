"""A detector in words."""

from math import inf
from typing import TYPE_CHECKING

import numpy as np

from estimo.detect.regions import Zone
from estimo.errors import listing
from estimo.results import Table, show

if TYPE_CHECKING:
    from estimo.detect.detector import Detector

_TITLES = {
    "bayes": "Bayes rule",
    "map": "Maximum a posteriori rule",
    "ml": "Maximum-likelihood rule",
    "minimax": "Minimax rule",
    "neyman_pearson": "Neyman-Pearson rule",
    "written": "Given rule",
}
_METHODS = {
    "gaussian": "Gaussian algebra",
    "exact": "the exact law of the statistic",
    "quadrature": "quadrature",
    "montecarlo": "importance sampling",
}
_MEANINGS = {"pfa": "False alarm, pfa", "pd": "Detection, pd", "pm": "Miss, pm"}
_MOST_SHOWN = 8


def _condition(zone: Zone, name: str, spread: float) -> str:
    low, high = (show(end, spread) for end in (zone.low, zone.high))
    if zone.low == zone.high:
        return f"{name} = {low}"
    sign = "=" * zone.is_counted
    if zone.high == inf:
        return f"{name} is anything" if zone.low == -inf else f"{name} >{sign} {low}"
    return f"{name} <{sign} {high}" if zone.low == -inf else f"{low} <{sign} {name} <{sign} {high}"


def _action(odds: np.ndarray) -> str:
    taken = np.flatnonzero(odds)
    if len(taken) == 1:
        return f"Decide {taken[0]}"
    return f"Decide {', '.join(f'{d} with probability {show(odds[d])}' for d in taken[:0:-1])}, and else {taken[0]},"


def sentences(detector: "Detector") -> list[str]:
    found, steps = [], detector._steps
    if (zones := detector._zones) is not None:
        name, conditions = detector.hypotheses.observed[0], dict[str, list[str]]()
        edges = np.unique([end for zone in zones for end in zone[:2] if abs(end) < inf])
        spread = min(np.diff(edges).min(initial=inf), detector._first.spread)
        for zone in sorted(zones, key=lambda zone: inf if zone.decision is None else zone.decision):
            conditions.setdefault(_action(zone.odds), []).append(_condition(zone, name, spread))
        found = [f"{action} if {listing(own).replace(', ', ' or ')}." for action, own in conditions.items()]
        if any(zone.low == zone.high and not zone.is_counted for zone in zones[1:-1]):
            found.append("A single value that is named comes before a range that holds it.")
    if steps and len(np.unique(steps.table, axis=0)) == 1:
        return found or [f"{_action(steps.table[0])} always."]
    if steps:
        levels = [show(level + detector._first.origin) for level in steps.levels]
        bounds = zip([None, *levels], [*levels, None], steps.table[::2], strict=True)
        rules = [
            f"{_action(odds)} if {f'{low} < L < {high}' if low and high else f'L > {low}' if low else f'L < {high}'}."
            for low, high, odds in bounds
            if high != "-inf" and low != "inf"
        ]
        rules += [
            f"{_action(odds)} if L = {at}."
            for at, odds in zip(levels, steps.table[1::2], strict=True)
            if odds.max() < 1
        ]
        if found:
            return [*found, f"These are where L = log p(x | 1) - log p(x | 0) passes {' and '.join(levels)}."]
        return [f"With L = log p(x | 1) - log p(x | 0){_kind(detector)}:", *rules, *_in_energy(detector)]
    if found or detector.rule == "written":
        return found
    if len(detector._deciders) > 1:
        return [f"Follow one of {len(detector._deciders)} rules of least expected cost, drawn for each observation."]
    general = {"map": "the most probable hypothesis", "ml": "the hypothesis of greatest likelihood"}
    return [f"Decide on {general.get(detector.rule, 'whatever has the least expected cost')}, given the observation."]


def _kind(detector: "Detector") -> str:
    judge = detector._first.gaussian
    return "" if judge is None else ", a matched filter" if getattr(judge, "is_linear", False) else ", a quadratic form"


def _in_energy(detector: "Detector") -> list[str]:
    """The threshold as a receiver would set it, where only the power of the samples counts."""
    if detector.threshold is None or (form := detector.discriminant) is None or form.linear.any():
        return []
    weight = form.quadratic.flat[0].real
    unit = np.eye(len(form.linear)) if form.quadratic.ndim == 2 else 1
    if not weight or np.abs(form.quadratic - weight * unit).max() > 1e-12 * abs(weight):
        return []
    return [f"L is at its threshold where the sum of |x|^2 is {show((detector.threshold - form.constant) / weight)}."]


def table(detector: "Detector") -> Table:
    mass, error, is_resolved = detector._table_of_errors
    is_sampled = detector.method == "montecarlo"

    def cell(value: float, bound: float, is_known: bool) -> str:
        if not is_known:
            return f"< {value + bound:.2g}"
        digits = int(np.clip(np.log10(abs(value) / bound) + 2, 2, 8)) if 0 < abs(value) < np.inf and bound > 0 else 8
        return f"{value:.{digits}g} ± {bound:.2g}" if is_sampled or digits < 8 else show(value)

    decisions, count = (min(size, _MOST_SHOWN) for size in mass.shape)
    rows = [[f"decide {d}", *map(cell, mass[d, :count], error[d], is_resolved[d])] for d in range(decisions)]
    rows.append(
        ["least favourable prior" if detector.rule == "minimax" else "prior", *map(show, detector.priors[:count])]
    )
    notes = [f"The first {decisions} by {count} entries are shown."] * (mass.size > decisions * count)
    if detector._is_binary:
        places = zip(_MEANINGS.values(), ((1, 0), (1, 1), (0, 1)), strict=True)
        notes += [f"{name}: {cell(mass[at], error[at], is_resolved[at])}" for name, at in places]
    is_plain = detector._costs.counts_errors
    notes.append(f"{'Probability of error, risk' if is_plain else 'Mean cost, risk'}: {cell(*detector._risk)}")
    title = "\n".join(
        [f"{_TITLES[detector.rule]}, with probabilities from {_METHODS[detector.method]}", *sentences(detector)]
    )
    return Table(title, ["probability", *(f"under {h}" for h in range(count))], rows, notes)

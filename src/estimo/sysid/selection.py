"""Choosing a structure, testing it, and saying why."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import log
from typing import Any

import numpy as np

from estimo.errors import DataError, listing, suggest
from estimo.lstsq.background import LEVEL
from estimo.lstsq.runs import count_rows
from estimo.sysid.candidates import Candidate, rival_distances
from estimo.sysid.consistency import INCONSISTENT
from estimo.sysid.delays import Survey, survey
from estimo.sysid.excitation import refuse_pure_feedback
from estimo.sysid.exploring import Explorer
from estimo.sysid.figures import Findings
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.orders import Orders
from estimo.sysid.prediction_error import PredictionError
from estimo.sysid.records import Record
from estimo.sysid.regression import LeastSquares
from estimo.sysid.structures import PerInput, estimate, read_record, require_plain

# The orders that each structure holds at zero.
STRUCTURES = {
    "fir": ("na", "nc", "nd", "nf"),
    "ar": ("nc", "nd", "nf"),
    "arx": ("nc", "nd", "nf"),
    "arma": ("nd", "nf"),
    "armax": ("nd", "nf"),
    "ararx": ("nc", "nf"),
    "ararmax": ("nf",),
    "oe": ("na", "nc", "nd"),
    "bj": ("na",),
}
_NEAR_TIE = 6.0
_SHORTEST_SEARCHED = 30
_SHORTEST_STRETCH = 100
_RETRIES, _MOST_SIMULATED = 5, 60
# A model that BIC prefers gives way only if it fails by more than the chance that trying several would allow.
_DECISIVE = LEVEL / 10


def identify(
    *,
    y: Any,
    u: Any = None,
    na: int | None = None,
    nb: PerInput | None = None,
    nc: int | None = None,
    nd: int | None = None,
    nf: PerInput | None = None,
    nk: PerInput | None = None,
    structure: str | None = None,
    offset: bool = True,
    dt: float = 1.0,
    client: Any = None,
) -> IdentifiedModel:
    """The model that the data support: its delays, orders and noise model, by BIC and by tests of its residuals.

    Any order that is given is kept, and `structure` ("arx", "armax", "oe", "bj", ...) narrows the search. `.why` says
    what decided. With several outputs the model is ARX. NaN marks a gap. Dask collections or a `client` are worked on
    in parts, which takes the orders of an ARX model.
    """
    stated = {"na": na, "nb": nb, "nc": nc, "nd": nd, "nf": nf, "nk": nk}
    return identified(read_record(y, u, offset, dt, client), stated, structure)


def serves_in_parts(inputs: int, stated: dict[str, Any], structure: str | None) -> bool:
    """Whether these are the orders of an ARX model, and no other structure is asked for."""
    orders, given = _given(inputs, stated, structure)
    return orders.is_linear and (len(given) == len(stated) if structure else {"na", "nb", "nk"} <= given.keys())


def identified(record: Record, stated: dict[str, Any], structure: str | None) -> IdentifiedModel:
    """`stated` has every order by name, with None for those that are open."""
    orders, given = _given(record.inputs, stated, structure)
    if record.is_in_parts and not serves_in_parts(record.inputs, stated, structure):
        raise DataError("Choosing a model needs the record in memory. For data in parts, give na, nb and nk of ARX.")
    if record.is_in_parts or (len(given) == len(stated) and orders.is_linear):
        unsought = ["The data were fitted in parts, so no noise model was sought."] * (len(given) < len(stated))
        return _trusted(record, orders, ["The orders were given.", *unsought])
    record, why = _without_gaps(record) if record.missing and record.outputs == 1 else (record, [])
    has_plant = {"nb", "nk"} <= given.keys() and bool({"na", "nf"} & given.keys())
    if len(given) == len(stated) or (has_plant and record.samples < _SHORTEST_SEARCHED):
        return _trusted(record, orders, [*why, "The orders were given."])
    refuse_pure_feedback(record, orders if "nk" in given else None)
    asks_for_more = (structure or "arx").lower() not in ("fir", "ar", "arx") or not orders.is_linear
    if asks_for_more:
        require_plain(record, structure or orders.structure)
    model = _searched(record, given, survey(record, given), why)
    if (
        "nk" not in given
        and 0 in model._estimate.orders.nk
        and model.consistency.p_values.get("feedback", 1) < _DECISIVE
    ):
        return _searched(record, given, survey(record, given, in_loop=True), why)
    return model


def _searched(record: Record, given: dict[str, Any], found: Survey, why: list[str]) -> IdentifiedModel:
    why = why + _about_inputs(record, found)
    if record.outputs > 1 or record.missing:
        cause = "gaps" if record.outputs == 1 else "several outputs"
        why.append(f"With {cause} the candidates are ARX models, and {_described(found.arx)} has the lowest BIC.")
        return _settle(record, list(map(Candidate, _related(found, given))), why)
    if not (candidates := Explorer(record, found, given).explore()):
        return _trusted(record, found.arx.but(**given), [*why, "No other structure could be fitted."])
    return _settle(record, candidates, why + _about_ranks(candidates))


def _given(inputs: int, stated: dict[str, Any], structure: str | None) -> tuple[Orders, dict[str, Any]]:
    """The orders with the open ones at their least, and those that are fixed, by name."""
    stated = {name: value for name, value in stated.items() if value is not None}
    if structure is not None:
        if not isinstance(structure, str) or structure.lower() not in STRUCTURES:
            raise DataError(f"There is no structure {structure!r}. {suggest(str(structure), STRUCTURES)}")
        if clash := [name for name in STRUCTURES[structure.lower()] if np.any(stated.get(name, 0))]:
            raise DataError(f"The structure {structure} has no {clash[0]}. Leave one of them out.")
        stated = dict.fromkeys(STRUCTURES[structure.lower()], 0) | stated
    orders = Orders.given(inputs, **stated)
    if orders.na and any(orders.nf):
        raise DataError("Give na, for poles that the noise shares, or nf, for poles of the inputs alone, but not both.")
    names = {*stated, *["nf"] * bool(orders.na), *["na"] * any(orders.nf), *["nb", "nk", "nf"] * (not inputs)}
    return orders, {name: getattr(orders, name) for name in names}


def _without_gaps(record: Record) -> tuple[Record, list[str]]:
    """The long stretches between gaps as experiments, if they are most of the record."""
    runs = record.runs([(signal, 0) for signal in range(len(record.signals))])
    runs = runs[runs[:, 1] - runs[:, 0] >= _SHORTEST_STRETCH]
    if count_rows(runs) < 0.8 * record.samples:
        return record, []
    return record.within(runs), [f"The {len(runs)} long stretches between gaps were fitted as experiments."]


def _described(orders: Orders) -> str:
    return f"{orders.structure.upper()} ({orders})"


def _about_inputs(record: Record, found: Survey) -> list[str]:
    names, why = record.names[record.outputs :], []
    if looped := [
        name for name, *delays in zip(names, found.least_delays, found.arx.nk, strict=True) if delays == [1, 1]
    ]:
        why.append(
            f"The link of {listing(looped)} with the output at the same instant is better read as feedback than as a "
            "direct term, so the delay is at least 1. Give nk=0 to fit a direct term."
        )
    if found.idle:
        why.append(f"No effect of {listing(names[k] for k in found.idle)} stands out, so its delay means little.")
    return why


def _about_ranks(candidates: list[Candidate]) -> list[str]:
    best, *others = candidates
    kinds = f"{len(candidates)} candidates with different delays, orders and noise models"
    why = [f"Of {kinds}, {_described(best.orders)} has the lowest BIC."]
    why += [f"The next, {_described(other.orders)}, is worse by {other.bic - best.bic:.1f}." for other in others[:1]]
    plain = next((candidate for candidate in candidates if candidate.orders.is_linear), None)
    if plain is best:
        why.append("No noise model is worth its parameters, so least squares serves.")
    elif plain:
        why.append(f"The best least-squares fit, {_described(plain.orders)}, is worse by {plain.bic - best.bic:.1f}.")
    return why


def _related(found: Survey, given: dict[str, Any]) -> list[Orders]:
    """An ARX model, then longer ones, which come ever nearer to any noise, and then shorter ones."""
    orders = found.arx
    room, inputs = found.order - orders.na, len(orders.nb)
    steps = [more for more in (1, 2, 4, 8, 16) if more <= room]
    related = [orders.but(na=orders.na + more, nb=tuple(nb + more for nb in orders.nb)) for more in (0, *steps)]
    related += [orders.but(na=n, nb=(n + more,) * inputs) for n in range(1, orders.na) for more in (0, 1)]
    return list(dict.fromkeys(each.but(**given) for each in related))


def _trusted(record: Record, orders: Orders, why: Iterable[str]) -> IdentifiedModel:
    return IdentifiedModel(estimate(record, orders, watchful=True), tuple(why))


def _refitted(record: Record, candidate: Candidate) -> IdentifiedModel:
    """A candidate on all the rows that it can use."""
    orders, hints = candidate.orders, [] if candidate.params is None else [candidate.params]
    fit = LeastSquares(record, orders, True) if orders.is_linear else PredictionError(record, orders, hints, True)
    return IdentifiedModel(fit)


def _each_refitted(record: Record, candidates: Iterable[Candidate]) -> Iterator[IdentifiedModel]:
    for candidate in candidates:
        with suppress(DataError):
            yield _refitted(record, candidate)


def _misfit(model: IdentifiedModel) -> float:
    """The least p-value of the tests that another structure could pass."""
    return min(model.consistency.p_values.get(test, 1.0) for test in ("whiteness", "inputs"))


def _settle(record: Record, candidates: list[Candidate], why: list[str]) -> IdentifiedModel:
    """The first candidate, unless its residuals reject it and another does better."""
    chosen = next(_each_refitted(record, candidates), None) or _refitted(record, candidates[0])
    close = [candidate for candidate in candidates[1:] if candidate.bic < candidates[0].bic + _NEAR_TIE][:_RETRIES]
    settled = (model for model in _each_refitted(record, close) if not model._estimate.doubts)
    if chosen._estimate.doubts and (other := next(settled, None)):
        why.append(
            f"Its minimum is in doubt, so {_described(other._estimate.orders)}, which is nearly as good, is taken."
        )
        chosen = other
    larger = [candidate for candidate in candidates if candidate.orders.count > chosen._estimate.orders.count]
    passing = (model for model in _each_refitted(record, larger[:_RETRIES]) if _misfit(model) >= LEVEL)
    if not chosen.consistency.p_values:
        why.append("Its residuals leave nothing to test.")
    elif _misfit(chosen) >= _DECISIVE:
        why.append("Its residuals call for no other structure.")
    elif other := next(passing, None):
        why.append(f"Its residuals reject it. {_described(other._estimate.orders)} is the next that passes.")
        chosen = other
    elif _is_artefact(chosen) and (other := _best_simulator(record, candidates)):
        why.append(
            f"Its residuals reject it, and its unstable pole of radius {np.abs(chosen.poles).max():.3g} looks like a "
            f"result of that misfit. {_described(other._estimate.orders)} is the stable candidate that simulates the "
            "record best. Give the orders to get the unstable one."
        )
        chosen = other
    elif chosen.consistency.verdict == INCONSISTENT:
        why.append("Its residuals reject it, but no larger candidate passes either.")
    entry = next(candidate for candidate in candidates if candidate.orders == chosen._estimate.orders)
    fit = chosen._estimate
    if entry.params is not None:
        fit = fit.widened(rival_distances(entry, candidates, record.offset))
    return IdentifiedModel(Findings(fit, chosen.consistency), tuple(why))


def _is_artefact(model: IdentifiedModel) -> bool:
    """Whether an instability is one that the record belies: too fast for a loop to hold, or in no loop and not seen."""
    if model.stable or not model._figures.u:
        return False
    if model.consistency.p_values.get("feedback", 1.0) < LEVEL:
        return bool(model.poles[np.abs(model.poles).argmax()].real < 0)
    return not np.all(model._figures.fits.get("simulation", -1.0) > 0)


def _best_simulator(record: Record, candidates: list[Candidate]) -> IdentifiedModel | None:
    """The stable candidate with the best BIC of its simulation errors."""

    def score(model: IdentifiedModel) -> float:
        shortfalls = 1 - np.atleast_1d(model._figures.fits["simulation"]) / 100
        return float(2 * model.n * np.log(shortfalls).sum() + log(model.n) * len(model.params))

    stable = (model for model in _each_refitted(record, candidates[:_MOST_SIMULATED]) if model.stable)
    return min(stable, key=score, default=None)

"""Identified models without their data, and what they give."""

from dataclasses import fields
from math import inf
from typing import Any

from estimo.saving.arrays import VALUE, figures, integers, reals
from estimo.saving.fields import (
    COUNT,
    FIGURE,
    FLAG,
    TEXT,
    TEXTS,
    choice,
    list_of,
    mapping,
    optional,
    real,
    require,
    whole,
)
from estimo.saving.table import Kind, Saved, direct, part, result
from estimo.sysid.channels import Signature
from estimo.sysid.consistency import Consistency
from estimo.sysid.correlations import Correlations
from estimo.sysid.figures import Figures
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.orders import Orders, layout_of
from estimo.sysid.ranking import Ranking
from estimo.sysid.responses import Convergence, FrequencyResponse, TimeResponse

_EACH, _NAMES = list_of(whole(0, 2**24), "inputs"), list_of(TEXT, "n")
_ORDERS = Kind(
    "orders",
    Orders,
    {"na": COUNT, "nb": _EACH, "nk": _EACH, "nf": _EACH, "nc": COUNT, "nd": COUNT},
    lambda f: Orders.given(len(f.nb), **vars(f)),
)
_SIGNALS = part(direct("signals", Signature, names=_NAMES, labels=optional(_NAMES), flat=FLAG))
_CORRELATIONS = direct("correlations", Correlations, own=figures("y *"), cross=figures("y u *"), spread=figures("y u"))
_CURVES, _BAND = {"names": TEXTS, "level": real(0, 1)}, figures("...curves")


def _model(f: Saved) -> IdentifiedModel:
    why, outputs, orders = vars(f).pop("why"), len(f.params), f.orders
    require(0 < outputs == len(f.y.names), "it needs a name for each output")
    require(len(f.u.names if f.u else ()) == len(orders.nb), "it needs a name for each input")
    require(all(len(own.names) == 1 for own in (f.y, f.u) if own and own.flat), "only one signal can be flat")
    require(outputs == 1 or orders.is_linear, "several outputs need an ARX structure")
    size = layout_of(orders, outputs, f.has_offset).size
    require(f.params.shape[1] == size and len(f.cov) == f.params.size, "the params do not fit the orders")
    require(len(f.colour) and f.colour[0] == 1 and f.dt > 0, "the colour or dt is out of range")
    return IdentifiedModel(Figures(**vars(f)), why)


def _figures(model: IdentifiedModel) -> dict[str, Any]:
    finished = model._finished()
    return {field.name: getattr(finished, field.name) for field in fields(finished)}


KINDS = [
    Kind(
        "identified_model",
        IdentifiedModel,
        {"structure": TEXT, "method": TEXT, "orders": part(_ORDERS), "has_offset": FLAG, "dt": real(0, inf)}
        | {"y": _SIGNALS, "u": optional(_SIGNALS), "rows": COUNT, "dropped": COUNT, "params": reals("y p")}
        | {"stderr": reals("y p", False), "bias": optional(reals("y p", False)), "cov": figures("all all")}
        | {"noise_variance": reals("y", False, 0), "noise_cov": reals("y y", False), "colour": reals("*")}
        | {"innovation_cov": reals("y y", False), "consistency": result(Consistency)}
        | {"correlations": part(_CORRELATIONS), "fits": mapping(VALUE), "why": TEXTS},
        _model,
        _figures,
    ),
    Kind(
        "ranking",
        Ranking,
        {"best": result(IdentifiedModel), "criterion": TEXT, "orders": integers("3 n"), "scores": figures("n")}
        | {"rows": COUNT},
        lambda f: Ranking(f.best, f.criterion, f.orders, f.scores, f.rows),
        lambda found: {"orders": found._orders, "rows": found._rows},
    ),
    Kind(
        "consistency",
        Consistency,
        {"verdict": choice("no evidence against", "inconsistent", "undetermined"), "reasons": TEXTS}
        | {"p_values": mapping(FIGURE), "excitation": list_of(COUNT), "rank": COUNT},
        lambda f: Consistency(f.verdict, f.reasons, f.p_values, f.excitation, f.rank),
    ),
    Kind(
        "time_response",
        TimeResponse,
        _CURVES
        | {"to": choice("step", "impulse"), "times": figures("*"), "values": _BAND, "low": _BAND, "high": _BAND},
        lambda f: TimeResponse(kind=vars(f).pop("to"), **vars(f)),
        lambda found: {"to": found.kind},
    ),
    direct(
        "frequency_response",
        FrequencyResponse,
        **_CURVES,
        frequencies=figures("*"),
        **dict.fromkeys(["values", "magnitude", "low", "high", "phase", "phase_low", "phase_high"], _BAND),
    ),
    direct("convergence", Convergence, **_CURVES, samples=integers("*"), values=_BAND, low=_BAND, high=_BAND),
]

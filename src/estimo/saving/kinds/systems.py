"""Identified models without their data, and what they give."""

from typing import Any

import numpy as np

from estimo.saving.arrays import VALUE, figures, integers, reals, spreads
from estimo.saving.fields import (
    COUNT,
    FIGURE,
    FLAG,
    TEXT,
    TEXTS,
    Field,
    Sizes,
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


def _percent(data: Any, sizes: Sizes) -> Any:
    require(np.asarray(value := VALUE.load(data, sizes)).dtype.kind in "if", "a fit must be a number")
    require(np.shape(value) in ((), (sizes["y"],)), "it needs a fit for each output")
    return value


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


def _curves(name: str, of: type, along: str, curves: str, **others: Field) -> Kind:
    def build(f: Saved) -> Any:
        count = len(getattr(f, along))
        require(f.values.shape[:1] == (count,) and 0 < f.values.size == count * len(f.names), "the curves do not fit")
        return of(**{"kind" if name == "to" else name: value for name, value in vars(f).items()})

    arrays = {along: figures("*")} | dict.fromkeys(curves.split(), figures("...curves"))
    fields = {"names": TEXTS, "level": real(0, 1)} | others | arrays
    return Kind(name, of, fields, build, lambda found: {"to": getattr(found, "kind", None)})


_PERCENT = VALUE._replace(load=_percent)
KINDS = [
    Kind(
        "identified_model",
        IdentifiedModel,
        {"structure": TEXT, "method": TEXT, "orders": part(_ORDERS), "has_offset": FLAG, "dt": real(0)}
        | {"y": _SIGNALS, "u": optional(_SIGNALS), "rows": COUNT, "dropped": COUNT, "params": reals("y p")}
        | {"stderr": spreads("y p"), "bias": optional(reals("y p", False)), "cov": reals("all all", False)}
        | {"noise_variance": spreads("y"), "noise_cov": reals("y y", False), "colour": reals("*")}
        | {"innovation_cov": reals("y y", False), "consistency": result(Consistency)}
        | {"correlations": part(_CORRELATIONS), "fits": mapping(_PERCENT), "why": TEXTS},
        _model,
        lambda model: vars(model._finished()),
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
    _curves("time_response", TimeResponse, "times", "values low high", to=choice("step", "impulse")),
    _curves(
        "frequency_response", FrequencyResponse, "frequencies", "values magnitude low high phase phase_low phase_high"
    ),
    _curves("convergence", Convergence, "samples", "values low high"),
]

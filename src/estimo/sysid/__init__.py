"""System identification: A(q) y = B(q)/F(q) u + C(q)/D(q) e + offset."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.sysid.model import IdentifiedModel
    from estimo.sysid.ranking import search
    from estimo.sysid.selection import identify
    from estimo.sysid.structures import ar, armax, arx, bj, fir, iv, oe

__all__ = ["IdentifiedModel", "ar", "armax", "arx", "bj", "fir", "identify", "iv", "oe", "search"]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["ar", "armax", "arx", "bj", "fir", "iv", "oe"], "structures")
    | {"IdentifiedModel": "model", "identify": "selection", "search": "ranking"},
)


def __dir__() -> list[str]:
    return __all__

"""The orders of a model, and where its parameters lie in a vector."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import whole_number
from estimo.lazy import cached
from estimo.lstsq.lagged import Term

MOST_PARAMETERS, _LARGEST = 4000, 10**9


@dataclass(frozen=True)
class Orders:
    """MATLAB's orders. `nb`, `nk` and `nf` have an entry for each input."""

    na: int = 0
    nb: tuple[int, ...] = ()
    nk: tuple[int, ...] = ()
    nf: tuple[int, ...] = ()
    nc: int = 0
    nd: int = 0

    @classmethod
    def given(
        cls, inputs: int, na: Any = 0, nb: Any = 1, nk: Any = 0, nf: Any = 0, nc: Any = 0, nd: Any = 0
    ) -> "Orders":
        """Orders as a user states them: one number stands for every input."""
        nb, nk, nf = (
            _each_input(nb, "nb", inputs, 1),
            _each_input(nk, "nk", inputs, 0),
            _each_input(nf, "nf", inputs, 0),
        )
        orders = cls(whole(na, "na"), nb, nk, nf, whole(nc, "nc"), whole(nd, "nd"))
        if orders.count > MOST_PARAMETERS:
            raise DataError(f"These orders make {orders.count} parameters; the limit is {MOST_PARAMETERS}.")
        return orders

    def but(self, **changes: Any) -> "Orders":
        return replace(self, **changes)

    @property
    def count(self) -> int:
        """The number of coefficients, with one output."""
        return self.na + sum(self.nb) + sum(self.nf) + self.nc + self.nd

    @cached
    def first_row(self) -> int:
        """The earliest sample whose prediction uses nothing from before the record."""
        return max([self.na, *(nk + nb - 1 for nk, nb in zip(self.nk, self.nb, strict=True))]) + self.nd

    @property
    def is_linear(self) -> bool:
        """Whether the prediction is linear in the parameters."""
        return not (self.nc or self.nd or any(self.nf))

    @property
    def models_noise(self) -> bool:
        return bool(self.na or self.nc or self.nd or not self.nb)

    @property
    def structure(self) -> str:
        if not self.nb:
            return "arma" if self.nc else "ar"
        if self.na:
            return "ar" * bool(self.nd) + ("armax" if self.nc else "arx")
        return "bj" if self.nc or self.nd else "oe" if any(self.nf) else "fir"

    def to_dict(self) -> dict[str, Any]:
        """Each order by name. Those of the inputs are lists if there are several."""
        each = {name: getattr(self, name) for name in ("nb", "nf", "nk")}
        each = {name: list(value) if len(value) > 1 else sum(value) for name, value in each.items()}
        return {"na": self.na, "nb": each["nb"], "nc": self.nc, "nd": self.nd, "nf": each["nf"], "nk": each["nk"]}

    def __str__(self) -> str:
        used = {name: value for name, value in self.to_dict().items() if np.any(value) or (name == "nk" and self.nb)}
        return ", ".join(f"{name}={value}" for name, value in used.items()) or "na=0"


def whole(value: Any, name: str, least: int = 0) -> int:
    return whole_number(value, name, least, _LARGEST)


def _each_input(value: Any, name: str, inputs: int, least: int) -> tuple[int, ...]:
    if isinstance(value, int) or not (isinstance(value, list | tuple) or np.ndim(value)):
        return (whole(value, name, least),) * inputs
    if len(value) != inputs:
        raise DataError(
            f"{name} has {len(value)} entries and u has {inputs} columns. Give one number, or one for each."
        )
    return tuple(whole(item, name, least) for item in value)


class Layout:
    """One output's parameters: the offset if there is one, then A by output, B by input, F by input, C and D."""

    def __init__(self, orders: Orders, outputs: int, offset: bool) -> None:
        self.orders, self.outputs, self.offset = orders, outputs, offset
        self.size = int(offset)
        self.a = [self._take(orders.na) for _ in range(outputs)]
        self.b = [self._take(nb) for nb in orders.nb]
        self.f = [self._take(nf) for nf in orders.nf]
        self.c, self.d = self._take(orders.nc), self._take(orders.nd)
        self.signs = np.ones(self.size)
        """-1 for the coefficients of denominators, which enter a prediction with a minus."""
        for part in (*self.a, *self.f, self.d):
            self.signs[part] = -1.0

    def _take(self, count: int) -> slice:
        self.size += count
        return slice(self.size - count, self.size)

    @cached
    def terms(self) -> tuple[Term, ...]:
        """The signal and the lag of each coefficient of A and B."""
        past = [(j, lag) for j in range(self.outputs) for lag in range(1, self.orders.na + 1)]
        windows = enumerate(zip(self.orders.nk, self.orders.nb, strict=True), self.outputs)
        return (*past, *((i, lag) for i, (nk, nb) in windows for lag in range(nk, nk + nb)))

    @cached
    def keys(self) -> list[tuple[str, int | None]]:
        """Each parameter's polynomial and power, and its signal if the polynomial could be of several."""
        orders, outputs = self.orders, self.outputs
        keys: list[tuple[str, int | None]] = [("offset", None)] * self.offset
        keys += [(f"{'ab'[signal >= outputs]}{lag}", signal) for signal, lag in self.terms]
        keys += [(f"f{lag + 1}", signal) for signal, nf in enumerate(orders.nf, outputs) for lag in range(nf)]
        return keys + [
            (f"{name}{lag + 1}", None) for name, n in (("c", orders.nc), ("d", orders.nd)) for lag in range(n)
        ]

    def names(self, signals: tuple[str, ...]) -> list[str]:
        several = [self.outputs > 1] * self.outputs + [len(self.b) > 1] * len(self.b)
        return [
            f"{key} {signals[signal]}" if signal is not None and several[signal] else key for key, signal in self.keys
        ]


layout_of = lru_cache(1024)(Layout)

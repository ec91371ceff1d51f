"""The types of a saved field. Each turns a value into JSON, and checks it on the way back."""

from collections.abc import Callable
from math import inf, isfinite
from operator import index
from typing import Any, NamedTuple, TypeAlias

from estimo.errors import EstimoError

Sizes: TypeAlias = dict[str, Any]
"""The lengths that the named axes of one object's arrays have had so far."""


class Flaw(EstimoError):
    """Why something cannot be saved or loaded, and the fields that lead to it."""

    def __init__(self, reason: str, *place: str) -> None:
        super().__init__(f"{'.'.join(place)}: {reason}" if place else reason)
        self.reason, self.place = reason, place


class Field(NamedTuple):
    label: str
    dump: Callable[[Any], Any]
    load: Callable[[Any, Sizes], Any]


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise Flaw(reason)


def _simple(label: str, dump: Callable[[Any], Any], holds: Callable[[Any], bool]) -> Field:
    def load(data: Any, _: Sizes) -> Any:
        require(holds(data), f"it must be {label}")
        return data

    return Field(label, dump, load)


def _text(value: Any) -> str:
    if callable(value):
        raise function_flaw()
    return str(value)


def function_flaw() -> Flaw:
    return Flaw('it is a Python function, and a file holds no code. Write it as a formula, such as "abs(s - est)"')


TEXT = _simple("text", _text, lambda data: type(data) is str)
FLAG = _simple("true or false", bool, lambda data: type(data) is bool)


def whole(least: int = 0, most: int = 2**53) -> Field:
    label = f"a whole number from {least}" + f" to {most}" * (most < 2**53)
    return _simple(label, index, lambda data: type(data) is int and least <= data <= most)


def choice(*options: str) -> Field:
    return _simple(" or ".join(options), str, lambda data: data in options)


def dump_real(value: Any) -> float | str:
    return value if isfinite(value := float(value)) else str(value)


def load_real(data: Any) -> float:
    require(type(data) in (float, int) or data in ("inf", "-inf", "nan"), "it must be a number")
    return float(data)


def real(least: float = -inf, most: float = inf, finite: bool = True) -> Field:
    def load(data: Any, _: Sizes) -> float:
        value = load_real(data)
        require(not (value < least or value > most), f"it must lie between {least:g} and {most:g}")
        require(isfinite(value) or not finite, "it must be finite")
        return value

    return Field("a number", dump_real, load)


COUNT, REAL, FIGURE, SIZE = whole(), real(), real(finite=False), real(0, finite=False)


def optional(field: Field) -> Field:
    return Field(
        f"{field.label} or null",
        lambda value: None if value is None else field.dump(value),
        lambda data, sizes: None if data is None else field.load(data, sizes),
    )


def match_axis(axis: str, length: Any, sizes: Sizes) -> None:
    """An axis is a number, a name that stands for one length throughout an object, or * for any."""
    expected = length if axis == "*" else int(axis) if axis.isdigit() else sizes.setdefault(axis, length)
    require(length == expected, f"it has the size {length} where the other fields need {expected}")


def list_of(field: Field, axis: str = "*", make: Callable[[Any], Any] = tuple) -> Field:
    def load(data: Any, sizes: Sizes) -> Any:
        require(type(data) is list, "it must be a list")
        match_axis(axis, len(data), sizes)
        return make(field.load(item, sizes) for item in data)

    return Field(f"a list of {field.label}", lambda values: [field.dump(value) for value in values], load)


def row(*fields: Field) -> Field:
    def load(data: Any, sizes: Sizes) -> tuple[Any, ...]:
        require(type(data) is list and len(data) == len(fields), f"it must be a list of {len(fields)} entries")
        return tuple(field.load(item, sizes) for field, item in zip(fields, data, strict=True))

    label = f"[{', '.join(field.label for field in fields)}]"
    return Field(label, lambda values: [field.dump(value) for field, value in zip(fields, values, strict=True)], load)


def mapping(values: Field, keys: Field = TEXT) -> Field:
    """Written as pairs, whose order a tool that sorts JSON leaves alone."""
    pairs = list_of(row(keys, values), make=dict)
    return pairs._replace(dump=lambda given: pairs.dump(given.items()))


TEXTS = list_of(TEXT)
METHOD = choice("exact", "gaussian", "quadrature", "montecarlo")

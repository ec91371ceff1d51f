"""Arrays and labels as JSON."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, time
from decimal import Decimal
from math import inf, prod
from typing import Any, Literal, NamedTuple

import numpy as np
from pybase64 import b64decode, b64encode

from estimo.inputs import Array, as_double
from estimo.saving.fields import (
    COUNT,
    TEXT,
    Field,
    Flaw,
    Sizes,
    dump_real,
    function_flaw,
    list_of,
    load_real,
    match_axis,
    require,
)

_MOST_WRITTEN_OUT, _PIECE = 1024, 3 * 2**18
_SIZED = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|(datetime|timedelta)64\[\w{1,2}\]")
_LISTED = {"U": "text", "T": "text", "S": "bytes", "O": "labels"}
_SHAPE = list_of(COUNT)


class Packed(NamedTuple):
    """The values of a large array, which are encoded only as they are written."""

    values: Array

    def pieces(self) -> Iterator[bytes]:
        data = self.values.astype(self.values.dtype.newbyteorder("<"), copy=False).view(np.uint8).data
        return (b64encode(data[start : start + _PIECE]) for start in range(0, len(data), _PIECE))


class Unpacked(NamedTuple):
    """The bytes of a large array, which were decoded as they were read, and each piece's CRC-32 and length as text."""

    data: Array
    pieces: list[tuple[int, int]]


def _dump_array(values: Any, order: str = "C") -> dict[str, Any]:
    array = np.asarray(values)
    name = _LISTED.get(array.dtype.kind, array.dtype.name)
    require(name in _LISTED.values() or _SIZED.fullmatch(name), f"the type {name} differs from processor to processor")
    by_column = order == "K" and array.ndim > 1 and array.strides[0] < array.strides[-1]
    head = {"type": name, "shape": list(array.shape)} | ({"by_column": True} if by_column else {})
    flat = array.ravel("F" if by_column else "C")
    if array.dtype.kind in _LISTED:
        return head | {"values": [dump_value(item) for item in flat.tolist()]}
    if flat.size > _MOST_WRITTEN_OUT:
        return head | {"base64": Packed(flat)}
    parts = flat.astype(name, copy=False).view(_part_type(np.dtype(name)))
    return head | {"values": parts.tolist() if np.isfinite(parts).all() else list(map(dump_real, parts))}


def _part_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A complex number is written as its two parts, and a time as a count of its unit."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else np.dtype(np.int64) if dtype.kind in "mM" else dtype


def _unpacked(pieces: Any, size: int) -> Array:
    if isinstance(pieces, Unpacked):
        require(
            len(pieces.data) == size,
            f"it has {'fewer' if len(pieces.data) < size else 'more'} values than its shape needs",
        )
        return pieces.data
    require(type(pieces) is list and all(type(piece) is str for piece in pieces), "base64 must be a list of text")
    require(size <= sum(map(len, pieces)), "it has fewer values than its shape needs")
    data, filled = np.empty(size, np.uint8), 0
    for piece in pieces:
        part = b64decode(piece, validate=True)
        require(filled + len(part) <= size, "it has more values than its shape needs")
        data.data[filled : (filled := filled + len(part))] = part
    require(filled == size, "it has fewer values than its shape needs")
    return data


def _flat(data: dict[str, Any], count: int) -> Array:
    name, values = TEXT.load(data["type"], {}), data.get("values")
    if name in _LISTED.values():
        labels = list_of(VALUE).load(values, {})
        if name == "labels":
            return np.fromiter(labels, object, len(labels))
        kind = str if name == "text" else bytes
        require(all(type(label) is kind for label in labels), f"its values must be {name}")
        return np.array(labels, kind)
    require(_SIZED.fullmatch(name), "its type is unknown")
    dtype = np.dtype(name)
    if isinstance(pieces := data.get("base64"), Packed):
        return pieces.values.view()
    if pieces is not None:
        raw = _unpacked(pieces, count * dtype.itemsize)
        return raw != 0 if name == "bool" else raw.view(dtype.newbyteorder("<")).astype(dtype, copy=False)
    part = _part_type(dtype)
    require(type(values) is list, "its values must be a list")
    assert values is not None
    if not set(map(type, values)) <= {bool if name == "bool" else int, *[float] * (part.kind == "f")}:
        require(part.kind == "f", f"its values must be of the type {name}")
        values = list(map(load_real, values))
    return np.array(values, part).view(dtype)


def _load_array(data: Any) -> Array:
    keys = data.keys() - {"by_column"} if type(data) is dict else None
    require(keys in ({"type", "shape", "values"}, {"type", "shape", "base64"}), "it must be an array")
    shape = _SHAPE.load(data["shape"], {})
    require(len(shape) <= 32, "it has too many axes")
    flat = _flat(data, prod(shape))
    require(flat.size == prod(shape), f"it has {flat.size} values for the shape {shape}")
    return flat.reshape(shape, order="F" if data.get("by_column") else "C")


def _match_shape(axes: list[str], shape: tuple[int, ...], sizes: Sizes) -> None:
    """A first axis that starts with dots stands for any number of them."""
    lengths: list[Any] = list(shape)
    if axes and axes[0].startswith("...") and (spare := len(shape) - len(axes) + 1) >= 0:
        axes, lengths = [axes[0][3:] or "*", *axes[1:]], [shape[:spare], *shape[spare:]]
    require(len(axes) == len(lengths), f"it has the shape {shape}, but needs the axes ({', '.join(axes)})")
    for axis, length in zip(axes, lengths, strict=True):
        match_axis(axis, length, sizes)


def _array_field(label: str, axes: str, check: Callable[[Array], Array], order: Literal["C", "K"] = "C") -> Field:
    def load(data: Any, sizes: Sizes) -> Array:
        _match_shape(axes.split(), (array := _load_array(data)).shape, sizes)
        return check(np.asarray(array, order=order))

    return Field(f"{label} ({', '.join(axes.split())})", lambda values: _dump_array(values, order), load)


def numbers(
    axes: str = "...",
    *,
    is_real: bool = False,
    finite: bool = True,
    least: float = -inf,
    as_given: bool = False,
) -> Field:
    """In double precision and by row. `as_given` keeps a narrower type, and the order that decides a sum's rounding."""

    def check(array: Array) -> Array:
        require(array.dtype.kind in ("iuf" if is_real else "iufc"), f"it must hold {'real ' * is_real}numbers")
        require(not finite or np.isfinite(array).all(), "it must be finite")
        require(least == -inf or not (array < least).any(), f"its values must be at least {least:g}")
        return array if as_given else as_double(array)

    return _array_field("reals" if is_real else "numbers", axes, check, "K" if as_given else "C")


def reals(axes: str = "...", finite: bool = True, least: float = -inf) -> Field:
    return numbers(axes, is_real=True, finite=finite, least=least)


def figures(axes: str = "...") -> Field:
    """Numbers that are only shown, and may be NaN or infinite."""
    return numbers(axes, finite=False, as_given=True)


def spreads(axes: str = "...") -> Field:
    """Errors and variances, which may be NaN or infinite but not negative."""
    return reals(axes, False, 0)


def integers(axes: str, least: int = 0) -> Field:
    def check(array: Array) -> Array:
        require(array.dtype.kind in "iub", "it must hold whole numbers")
        require((array := array.astype(np.intp, copy=False)).min(initial=least) >= least, f"its least is {least}")
        return array

    return _array_field("integers", axes, check)


def labels(axes: str) -> Field:
    return _array_field("labels", axes, lambda array: array)


_SPELT: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, str, load_real),
    "complex": (complex, lambda z: [dump_real(z.real), dump_real(z.imag)], lambda pair: complex(*map(load_real, pair))),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "date": (date, date.isoformat, date.fromisoformat),
    "time": (time, time.isoformat, time.fromisoformat),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "tuple": (tuple, lambda items: dump_value(list(items)), lambda items: tuple(_load_value(items))),
    "mapping": (dict, lambda given: dump_value(list(map(list, given.items()))), lambda pairs: dict(_load_value(pairs))),
    "array": (np.ndarray, _dump_array, _load_array),
    "scalar": (np.generic, _dump_array, lambda data: _load_array(data)[()]),
}


def dump_value(value: Any) -> Any:
    """Plain data of any type. What JSON lacks is an object whose one key names the type."""
    kind: Any = np.generic if isinstance(value, np.generic) else type(value)
    if value is None or kind in (bool, int, str) or (kind is float and -inf < value < inf):
        return value
    if kind is list:
        return [dump_value(item) for item in value]
    for name, (own, dump, _) in _SPELT.items():
        if kind is own:
            return {name: dump(value)}
    if callable(value):
        raise function_flaw()
    raise Flaw(f"it holds a {kind.__name__}, which is not plain data. Use numbers or text")


def _load_value(data: Any, _: Any = None) -> Any:
    if type(data) is list:
        return [_load_value(item) for item in data]
    if type(data) is not dict:
        return data
    require(len(data) == 1 and data.keys() <= _SPELT.keys(), "its type is unknown")
    ((name, spelling),) = data.items()
    return _SPELT[name][2](spelling)


VALUE = Field("a value", dump_value, _load_value)

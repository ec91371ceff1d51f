"""Rows of features, and the classes to which they belong."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError, listing, row_error
from estimo.inputs import Array, as_priors, read_only
from estimo.lazy import narwhals
from estimo.lstsq.columns import Columns
from estimo.lstsq.rows import is_usable
from estimo.lstsq.summing import require_paired
from estimo.results import plain

_ADVICE = "Fill it in, or leave that row out."


class Features(NamedTuple):
    """The columns to which a model was fitted."""

    names: tuple[str, ...]
    labels: tuple[str, ...] | None
    is_complex: bool
    is_flat: bool

    @classmethod
    def of(cls, inputs: Columns) -> "Features":
        if not (inputs.rows and inputs.count):
            raise DataError(f"X has {inputs.rows} rows and {inputs.count} columns. It needs at least one of each.")
        return cls(inputs.names, inputs.labels, inputs.is_complex, inputs.flat)

    def matched(self, X: Any) -> Columns:
        """The same columns of new data."""
        is_one = X.shape == () if hasattr(X, "shape") else np.isscalar(X)
        inputs = Columns([X] if is_one else X, "X", text_allowed=True)
        if inputs.flat and not inputs.rows:
            return Columns(np.empty((0, len(self.names))), "X")
        inputs.match(self.labels, len(self.names), others_allowed=True)
        inputs.encode({})  # only now, since the other columns of a frame may be text, as its labels often are
        if inputs.is_complex and not self.is_complex:
            raise DataError("X is complex, but the model was fitted to real values.")
        return inputs

    def in_order(self, x: Any) -> Any:
        """Observations as a model takes them: a data frame's columns by name, and anything else as it is."""
        if not hasattr(x, "columns"):
            return x
        inputs = self.matched(x)
        return inputs.block(0, inputs.rows)[:, 0 if self.is_flat else slice(None)]

    def rows(self, inputs: Columns, start: int, stop: int) -> Array:
        """Some rows, unchecked and contiguous."""
        return np.ascontiguousarray(inputs.block(start, stop), complex if self.is_complex else float)


def checked_copy(inputs: Columns, is_complex: bool) -> Array:
    """All the rows, as a new contiguous array."""
    values = np.array(inputs.block(0, inputs.rows), complex if is_complex else float, order="C")
    check_rows(inputs, values, 0)
    return values


def check_rows(inputs: Columns, rows: Array, start: int) -> None:
    if not is_usable(rows.view(float)):
        inputs.check(rows, start, _ADVICE)


def read_labels(labels: Any, inputs: Columns, name: str = "labels") -> tuple[Array, Array]:
    """The distinct labels in ascending order, and the place of each row's among them. That may be `labels` itself."""
    values, index = _as_array(labels, name)
    rows = Columns(np.empty((len(values), 0)), name)
    rows.index = index
    require_paired(inputs, rows)
    if not len(values):
        return values, np.zeros(0, np.intp)
    if values.dtype.kind in "biu" and values.min() == 0 and (most := int(values.max())) < 2**10:
        codes = values.astype(np.intp, copy=False)
        if most < 2 or np.bincount(codes[:: len(codes) // 2**14 + 1], minlength=most + 1).all():
            return read_only(np.arange(most + 1).astype(values.dtype)), codes
    # A sample has nearly all the labels, and looking them up is much quicker than sorting.
    classes = np.unique(values[:: len(values) // 2**10 + 1])
    codes = np.searchsorted(classes, values)
    if (unseen := classes.take(codes, mode="clip") != values).any():
        classes = np.union1d(classes, values[unseen])
        codes = np.searchsorted(classes, values)
    return read_only(classes), codes


def joined_labels(parts: list[Array], name: str = "labels") -> Array:
    """The distinct labels of several blocks, in ascending order."""
    is_alike = len({part.dtype.kind for part in parts}) == 1
    return np.unique(_as_array(np.concatenate(parts, dtype=None if is_alike else object), name)[0])


def _as_array(labels: Any, name: str) -> tuple[Array, Any]:
    index, absent = None, np.ma.getmask(labels) if isinstance(labels, np.ndarray) else np.False_
    if not isinstance(labels, np.ndarray | list | tuple):
        table = narwhals.from_native(labels, allow_series=True, pass_through=True)
        if isinstance(table, narwhals.DataFrame) and len(table.columns) == 1:
            table = table[:, 0]
        if isinstance(table, narwhals.Series):
            index, absent, labels = narwhals.maybe_get_index(table), table.is_null().to_numpy(), table.to_numpy()
    # A list is read as objects, since NumPy would turn the numbers among text into text.
    values = np.asarray(labels, object if isinstance(labels, list | tuple) else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise DataError(f"{name} must hold one label for each row, not an array of shape {values.shape}.")
    if values.dtype.kind in "fcmM":
        absent = absent | (values != values)
    elif values.dtype.kind == "O" and not absent.any() and set(map(type, values)) != {str}:
        absent = np.array(
            [value is None or not (isinstance(same := value == value, bool | np.bool_) and same) for value in values],
            bool,
        )
    if absent.any():
        raise row_error("Row", absent.argmax(), f" of {name} is missing. {_ADVICE}")
    if values.dtype.kind == "O":
        kinds = set(map(type, values))
        if all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds) or kinds <= {str, np.str_}:
            typed = np.array(values.tolist())
            if typed.tolist() == values.tolist():  # very large integers may have been rounded
                return typed, index
        try:
            sorted(set(values))
        except TypeError:
            found = listing(sorted(kind.__name__ for kind in kinds))
            raise DataError(f"{name} must be all numbers or all text, but holds {found}.") from None
    return values, index


def class_priors(priors: Any, classes: Array, counts: Array) -> Array:
    """By default the frequencies. They may be given in the order of the classes, or by label."""
    if hasattr(priors, "items"):  # a mapping, or a pandas series
        priors = by_class(dict(priors.items()), classes, "priors")
    return as_priors(counts / counts.sum() if priors is None else priors, len(classes))


def by_class(given: Mapping[Any, Any], classes: Array, name: str) -> list[Any]:
    if set(given) != set(labels := classes.tolist()):
        raise DataError(
            f"{name} names {listing(map(repr, given))}, but the classes are {listing(map(repr, labels))}. "
            "Give one entry for each class."
        )
    return [given[label] for label in labels]


def plain_labels(classes: Array) -> list[Any]:
    """The labels as JSON can hold them."""
    return plain([label if isinstance(label, int | float | complex) else str(label) for label in classes.tolist()])

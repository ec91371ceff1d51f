"""NumPy and MATLAB files, whose vectors and matrices of one length make a table. Nothing is ever unpickled."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from estimo.errors import DataError, listing, suggest
from estimo.io.columns import as_series
from estimo.io.options import Options, option
from estimo.io.stores import Store
from estimo.lazy import LazyModule

_h5py, _scipy_io = LazyModule("h5py"), LazyModule("scipy.io")
_RATES, _STEPS = ("fs", "rate", "sample_rate", "samplerate"), ("ts", "dt")
_NUMERIC_CLASSES = (b"double", b"single", b"logical", b"int", b"uint")


class _Slot(NamedTuple):
    """Where a column is: the `index`-th along the short side of a variable that runs along `axis`."""

    variable: str
    axis: int
    index_: int


class Arrays(Store):
    @abstractmethod
    def _variables(self) -> AbstractContextManager[Mapping[str, Any]]:
        """Each array by its path, such as data.u, with None for anything else."""

    def _open(self, options: Options) -> int:
        with self._variables() as variables:
            chosen = _chosen(variables, options.variable, self.name)
            clock, self.rate = _rate(variables)
            axes, length = _axes({path: variables[path].shape for path in chosen}, self.name, bool(options.variable))
            leaves = Counter(path.rpartition(".")[2] for path in axes)
            self._slots: dict[str, _Slot] = {}
            for path, axis in axes.items():
                name = leaf if leaves[leaf := path.rpartition(".")[2]] == 1 else path
                width = int(np.prod(np.delete(variables[path].shape, axis)))
                for index in range(width):
                    column = f"{name}_{index + 1}" if width > 1 or name == "column" else name
                    if self._slots.setdefault(column, _Slot(path, axis, index)).variable != path:
                        advice = f"Choose with {option('variable')}."
                        raise DataError(f"Two variables of {self.name} give a column {column}. {advice}")
            turned = [path for path, axis in axes.items() if axis and min(variables[path].shape) > 1]
            self.notes = [f"Took each row of {listing(turned)} as a column."] if turned else []
            if (rest := [path for path in variables if path not in axes and path != clock]) and not options.variable:
                self.notes.append(f"Passed over the variables {listing(rest)}, which are not columns of {length} rows.")
            samples = self._slices(variables, list(self._slots), range(min(length, 100)))
            self.columns = [self._column(*pair, options) for pair in zip(self._slots, samples, strict=True)]
        return length

    def _slices(self, variables: Mapping[str, Any], names: Sequence[str], rows: range) -> list[pl.Series]:
        blocks, columns = dict[str, Any](), []
        for path, axis, index in map(self._slots.__getitem__, names):
            if path not in blocks:
                block = np.moveaxis(variables[path][(*[slice(None)] * axis, slice(rows.start, rows.stop))], axis, 0)
                block = block.reshape(len(block), int(np.prod(block.shape[1:])))
                kind = {"f": float, "c": complex, "S": str}.get(block.dtype.kind, block.dtype.newbyteorder("="))
                # What is read-only is a map of the file, which must not be kept.
                blocks[path] = np.array(block, kind, order="F", copy=None if block.flags.writeable else True)
            column = blocks[path][:, index]
            if column.dtype.kind in "mM":
                column = column.astype(f"{column.dtype.kind}8[us]")
            columns.append(as_series(column))
        return columns

    def _read(self, names: Sequence[str]) -> Sequence[pl.Series]:
        with self._variables() as variables:
            return self._slices(variables, names, self._rows)


def _chosen(variables: Mapping[str, Any], wanted: str | None, file: str) -> list[str]:
    usable = [path for path, array in variables.items() if array is not None and sum(n != 1 for n in array.shape) < 3]
    chosen = [] if wanted else [path for path in usable if all(variables[path].shape)] or usable
    for name in map(str.strip, wanted.split(",") if wanted else ()):
        matches = [path for path in variables if f".{name}." in f".{path}."]
        matches = matches or [path for path in variables if f".{name}.".casefold() in f".{path}.".casefold()]
        if not matches:
            raise DataError(f"{file} has no variable {name}. {suggest(name, variables)}")
        chosen += [name] if name in usable else [path for path in matches if path in usable]
    if not chosen:
        advice = (
            "Save plain vectors, matrices or a struct of them; from a MATLAB table, use table2struct or writetable."
        )
        raise DataError(f"{file} has no vector or matrix{f' in {wanted}' * bool(wanted)}. {advice}")
    return chosen


def _rate(variables: Mapping[str, Any]) -> tuple[str | None, float | None]:
    """The variable that gives the sample rate, and that rate."""
    for path, array in variables.items():
        name = path.rpartition(".")[2].lower()
        if name in _RATES + _STEPS and array is not None and np.prod(array.shape) == 1:
            value = array[:].ravel()
            if value.dtype.kind in "fiu" and 0 < value[0] < np.inf:
                return path, float(value[0]) if name in _RATES else 1 / float(value[0])
    return None, None


def _axes(shapes: Mapping[str, tuple[int, ...]], file: str, is_asked: bool) -> tuple[dict[str, int], int]:
    """The axis along which each variable runs, and their length. Settings far shorter than the rest are left out."""
    long_axes = {path: [axis for axis, n in enumerate(shape) if n != 1] or [0] for path, shape in shapes.items()}
    vectors = {shapes[path][axes[0]] for path, axes in long_axes.items() if len(axes) == 1} - {1}
    along = {}
    for path, (first, *rest) in long_axes.items():
        rows, columns = shapes[path][first], shapes[path][rest[0]] if rest else 0
        is_far_wider = columns >= 10 * rows and rows not in vectors
        is_wide = is_far_wider or (columns in vectors and (rows not in vectors or columns > rows))
        along[path] = rest[0] if rest and is_wide else first
    lengths = {path: shapes[path][axis] for path, axis in along.items()}
    length = max(lengths.values())
    kept = {path: n for path, n in lengths.items() if is_asked or n == length or n > min(max(length // 20, 1), 50)}
    if len(set(kept.values())) > 1:
        sizes = listing(f"{path} ({n})" for path, n in kept.items())
        example = ",".join([path for path, n in kept.items() if n == length][:3])
        advice = f"Choose some, as in {option('variable', example)}."
        raise DataError(f"The variables of {file} differ in length: {sizes}. {advice}")
    return {path: along[path] for path in kept}, length


def _flattened(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays in a record array or in a MATLAB struct."""
    array = np.atleast_1d(value.toarray() if hasattr(value, "toarray") else value)
    if value is None or type(value).__name__.startswith("Matlab"):  # an object or a function
        yield path, None
    elif array.dtype.names:
        for field in array.dtype.names:
            yield from _flattened(f"{path}.{field}", array[field])
    elif array.dtype != object:
        yield path, array if array.dtype.kind in "biufcmMSU" else None
    elif array.size == 1:
        yield from _flattened(path, array.item())
    else:  # a cell array is a column if each cell holds one value
        cells = [np.asarray(cell) for cell in array.flat]
        kinds = {"f" if cell.dtype.kind in "biufc" else cell.dtype.kind for cell in cells}
        is_plain = kinds in ({"f"}, {"U"}) and all(cell.size == 1 for cell in cells)
        yield path, np.array([cell.item() for cell in cells]).reshape(array.shape) if is_plain else None


class Npy(Arrays):
    kind = "a NumPy array"

    def _variables(self) -> AbstractContextManager[Mapping[str, Any]]:
        # Mapped anew for each piece, so that what has been read does not stay resident.
        return nullcontext(dict(_flattened("column", np.load(self._path, mmap_mode="r", allow_pickle=False))))


class _Held(Arrays):
    """A format that can only be read whole. Each piece takes its own rows along."""

    _held: Mapping[str, pl.Series]

    @abstractmethod
    def _load(self, options: Options) -> Mapping[str, Any]: ...

    def _variables(self) -> AbstractContextManager[Mapping[str, Any]]:
        return nullcontext(self._loaded)

    def _open(self, options: Options) -> int:
        self._loaded = {path: array for item in self._load(options).items() for path, array in _flattened(*item)}
        length, names = super()._open(options), list(self._slots)
        self._held, self._loaded = dict(zip(names, self._slices(self._loaded, names, range(length)), strict=True)), {}
        return length

    def _part(self, rows: range) -> Self:
        part = super()._part(rows)
        part._held = {name: values[rows.start : rows.stop] for name, values in self._held.items()}
        return part

    def _read(self, names: Sequence[str]) -> Sequence[pl.Series]:
        return [self._held[name] for name in names]


class Npz(_Held):
    kind = "NumPy arrays"

    def _load(self, options: Options) -> Mapping[str, Any]:
        arrays: dict[str, Any] = {}
        with open(self._path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            for name in archive:
                try:
                    arrays[name] = archive[name]
                except ValueError as error:
                    if "allow_pickle" not in str(error):
                        raise
                    arrays[name] = None
        return arrays


class Mat(_Held):
    kind = "a MAT file"

    def _load(self, options: Options) -> Mapping[str, Any]:
        with open(self._path, "rb") as file:
            variables = _scipy_io.loadmat(file)  # its mat_dtype would drop imaginary parts
        return {name: value for name, value in variables.items() if not name.startswith("__")}


class _Dataset(NamedTuple):
    """An array in HDF5 as MATLAB sees it, which is transposed."""

    stored: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape[::-1] or (1,)

    def __getitem__(self, where: Any) -> Any:
        slices = where if isinstance(where, tuple) else (where,)
        block = self.stored[(..., *slices[::-1])].T if self.stored.shape else np.atleast_1d(self.stored[()])
        return block["real"] + 1j * block["imag"].astype(float) if block.dtype.names else block


class Mat73(Arrays):
    kind = "a MAT file"

    @contextmanager
    def _variables(self) -> Iterator[Mapping[str, Any]]:
        with _h5py.File(self._path, "r", locking=False) as file:
            yield dict(self._walk(file, ""))

    def _walk(self, group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name in group:
            if name.startswith("#") or not isinstance(group.get(name, getlink=True), _h5py.HardLink):
                continue
            item = group[name]
            kind = item.attrs.get("MATLAB_class", b"double" if isinstance(item, _h5py.Dataset) else b"struct")
            kind = kind.encode() if isinstance(kind, str) else bytes(kind)
            if isinstance(item, _h5py.Group) and kind == b"struct":
                yield from self._walk(item, f"{prefix}{name}.")
            elif isinstance(item, _h5py.Group) or item.attrs.get("MATLAB_empty") or item.external or item.is_virtual:
                yield prefix + name, None
            elif item.dtype != object:
                yield prefix + name, _Dataset(item) if kind.startswith(_NUMERIC_CLASSES) else None
            else:
                yield prefix + name, None

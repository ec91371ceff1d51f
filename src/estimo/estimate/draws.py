"""The best estimate from draws of a posterior, made by any sampler."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from estimo.costs import Cost, CostLike, as_cost
from estimo.engines.vector.decisions import Components, decide
from estimo.engines.vector.samples import CONFIDENCE, Sample
from estimo.errors import DataError, ModelError, listing
from estimo.forks import require_polars_threads
from estimo.inputs import Array, as_double, as_numbers, read_only
from estimo.lazy import narwhals
from estimo.results import Result, Table, axes, literal_legend, plain

_MOST_BATCHES = 32


class DrawsEstimate(Result):
    """The optimum over draws of a posterior. It is the number or the array itself, and also carries its error."""

    def __init__(self, draws: "_Draws", cost: Cost, parts: Array, stderr: Callable[[], Array]) -> None:
        self._draws, self._cost, self._find_stderr = draws, cost, stderr
        self._value = draws.components.join(read_only(parts))

    @property
    def value(self) -> Any:
        """The estimate as a plain number or array."""
        return self._value.copy()

    @property
    def names(self) -> tuple[str, ...]:
        """The label of each component, such as "s" or "b[0]"."""
        return self._draws.labels

    @property
    def cost(self) -> Cost:
        """The cost whose mean over the draws the estimate minimises."""
        return self._cost

    @property
    def method(self) -> str:
        """Always "montecarlo"."""
        return "montecarlo"

    @cached_property
    def _stderr(self) -> Any:
        with np.errstate(all="ignore"):
            parts = self._find_stderr() if self._draws.sample.batches > 1 else np.full(self._draws.width, np.inf)
            return self._draws.components.join_sizes(parts)

    @property
    def stderr(self) -> Any:
        """The Monte Carlo standard error, allowing for autocorrelation. Infinite if the draws are too few to tell."""
        return self._stderr.copy()

    @property
    def error(self) -> Any:
        """A bound on the Monte Carlo error that holds 999 times in 1,000."""
        return self._stderr * (self._draws.sample.coverage if self._draws.sample.batches > 1 else 1)

    def __format__(self, style: str) -> str:
        return format(self._value, style)

    def to_dict(self) -> dict[str, Any]:
        about = {"cost": self._cost.label, "names": self.names, "method": self.method, "draws": self._draws.count}
        return plain(about | {"value": self._value, "stderr": self.stderr, "error": self.error})

    def _table(self) -> Table:
        rows = list(zip(self.names, *map(np.atleast_1d, (self._value, self.stderr, self.error)), strict=True))
        title = f"Estimate under the cost {self._cost}, from {self._draws.count:,} draw" + "s" * (self._draws.count > 1)
        return Table(title, ["", "estimate", "stderr", f"{CONFIDENCE:.1%} bound"], rows)

    def plot(self, ax: Any = None) -> Any:
        """Draw a histogram of each component's real part, and mark its estimate. Returns the axes."""
        sample = self._draws.sample.thinned(20_000)
        columns = self._draws.components.join(sample.values).real.reshape(len(sample.values), -1).T
        # Matplotlib overflows on the greatest numbers, and takes the least for 0, be they values or their density.
        size = np.abs(columns).max()
        unit = 1.0 if not size or 1e-250 < size < 1e250 else 10 ** max(np.floor(np.log10(size)), -307)
        ax = axes(ax, listing(self.names) + f", in units of {unit:.0e}" * int(unit != 1), "posterior")
        for place, (column, value) in enumerate(zip(columns / unit, np.ravel(self._value).real / unit, strict=True)):
            low, high = np.quantile(column, [0.005, 0.995])
            margin = 0 if high - low > max(1e-13 * abs(low), 1e-280) else max(abs(low) / 20, 0.5 * (abs(low) < 1e-270))
            style = {"color": f"C{place}", "histtype": "step", "density": True, "weights": sample.weights}
            ax.hist(column, 60, range=(low - margin, high + margin), **style)
            ax.axvline(value, color=f"C{place}", linestyle="--")
        literal_legend(ax, ax.lines[-len(columns) :], list(self.names))
        return ax


class _Number(DrawsEstimate):
    """Python's own numbers are made in `__new__`, from the value alone."""

    def __new__(cls, draws: "_Draws", cost: Cost, parts: Array, stderr: Any) -> Any:
        return (complex if issubclass(cls, complex) else float).__new__(cls, draws.components.join(parts))  # type: ignore[type-var]

    def __reduce__(self) -> Any:
        return type(self._value), (self._value,)


class _Real(_Number, float):
    pass


class _Complex(_Number, complex):
    pass


class _Vector(DrawsEstimate, NDArrayOperatorsMixin):
    """Arithmetic gives plain arrays, to which the error no longer applies."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._value, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(output is self for output in options.get("out", ())):
            del options["out"]  # so that += makes a new array, as it does for a number
        operands = (item.value if isinstance(item, _Vector) else item for item in inputs)
        return getattr(ufunc, method)(*operands, **options)

    def __eq__(self, other: object) -> Any:
        return self._value == other

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __getitem__(self, which: Any) -> Any:
        """A component by its place or its name, or any part that an array gives."""
        if not isinstance(which, str):
            return self.value[which]
        places = [place for place, label in enumerate(self.names) if which in (label, label.partition("[")[0])]
        if not places:
            raise KeyError(f"There is no {which}. The components are {listing(self.names)}.")
        return self._value[places[0] if which in self.names else places]

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._value)

    def __float__(self) -> float:
        return float(self._value.item())

    def __reduce__(self) -> Any:
        return np.array, (self._value,)


class _Draws:
    def __init__(self, draws: Any, weights: Any) -> None:
        values, self.labels, is_vector = _columns(draws)
        self.count = len(values)
        if not np.isfinite(values).all():
            row, column = np.argwhere(~np.isfinite(values))[0]
            problem = "missing (NaN)" if np.isnan(values[row, column]) else "infinite"
            raise DataError(f"Draw {row} of {self.labels[column]} is {problem}. Correct it or leave it out.")
        self.components = Components.of([values.dtype.kind == "c"] * len(self.labels), is_vector)
        parts = self.components.split(values)
        self.width, self._parts, self._weights = parts.shape[1], parts, _weights(weights, self.count)

    @cached_property
    def sample(self) -> Sample:
        """Batches many times as long as the chain's memory are nearly independent."""
        room = min(self.count / (12 * _memory(self._parts)), np.count_nonzero(self._weights) / 2)
        batches = int(np.exp2(np.floor(np.log2(np.clip(room, 4, _MOST_BATCHES)))))
        return Sample(self._parts, self._weights, batches if room >= 0.5 and self.count >= 8 else 1)


def _columns(draws: Any) -> tuple[Array, tuple[str, ...], bool]:
    """A row for each draw, the name of each column, and whether the target is a vector."""
    if callable(draws):
        raise ModelError(f"An es.Model or posterior draws are needed, not {type(draws).__name__}.")
    if isinstance(draws, np.ndarray) and draws.dtype.names:
        draws = {name: draws[name] for name in draws.dtype.names}
    elif hasattr(type(draws), "columns") and not isinstance(draws, Mapping):
        require_polars_threads(draws)
        try:
            frame = narwhals.from_native(draws).lazy().collect()
        except (TypeError, narwhals.exceptions.DuplicateError) as error:
            raise DataError(f"The draws could not be read as a data frame. {error}") from None
        draws = {column.name: column for column in frame.iter_columns()}
    named = draws if isinstance(draws, Mapping) else {"s": draws}
    arrays = {str(name): as_double(as_numbers(part, f"The draws of {name}")) for name, part in named.items()}
    if not arrays or not all(array.size for array in arrays.values()):
        raise DataError("There are no draws. Give an array with a row for each.")
    labels: list[str] = []
    for name, array in arrays.items():
        if array.ndim not in (1, 2):
            hint = " Put chains one after another, as draws.reshape(-1, draws.shape[-1]) does." * (array.ndim > 2)
            raise DataError(f"The draws of {name} have shape {array.shape}, but need (n,) or (n, components).{hint}")
        if array.ndim == 2 and array.shape[1] > max(len(array), 32):
            raise DataError(
                f"The draws of {name} have shape {array.shape}, which is more components than draws. "
                "Give a row for each draw: transpose them, or put chains one after another with ravel()."
            )
        labels += [name] if array.ndim == 1 else [f"{name}[{i}]" for i in range(array.shape[1])]
    if len({len(array) for array in arrays.values()}) > 1:
        raise DataError(f"The draws differ in number: {listing(f'{len(a)} of {name}' for name, a in arrays.items())}.")
    return np.column_stack(list(arrays.values())), tuple(labels), labels != list(arrays)[:1]


def _weights(weights: Any, count: int) -> Array:
    if weights is None:
        return np.ones(count)
    array = as_double(as_numbers(weights, "weights"))
    if array.shape != (count,):
        raise DataError(f"weights has shape {array.shape}, but needs one value for each of the {count:,} draws.")
    if array.dtype.kind == "c" or not ((array >= 0) & (array < np.inf)).all() or not array.any():
        raise DataError("weights must be finite, not negative and not all 0. For log weights, pass exp(w - w.max()).")
    return array / array.max()


def _memory(values: Array) -> float:
    """The longest autocorrelation time of any column, by Geyer's initial positive sequence."""
    run, longest = -(-len(values) // 2**14), 1.0
    for column in values.T:
        few = np.sort(column[::run])
        ends = np.interp([0.01, 0.99], np.linspace(0, 1, len(few)), few)
        clipped = np.clip(column, *ends)  # an outlier would hide the correlation
        means = clipped[: len(column) // run * run].reshape(-1, run).mean(axis=1)
        if (width := np.ptp(means)) > 0:
            spectrum = np.fft.rfft((means - means.mean()) / width, 2 << (len(means) - 1).bit_length())
            covariance = np.fft.irfft(np.abs(spectrum) ** 2)[: len(means) // 2 * 2]
            pairs = covariance.reshape(-1, 2).sum(axis=1) / covariance[0]
            longest = max(longest, run * (2 * pairs[np.minimum.accumulate(pairs) > 0].sum() - 1))
    return longest


def from_draws(draws: Any, cost: CostLike, weights: Any) -> DrawsEstimate:
    with np.errstate(all="ignore"):
        given = _Draws(draws, weights)
        is_vector = given.components.is_vector
        cost = as_cost(cost, "s" if is_vector else given.labels[0], given.labels if is_vector else ())
        parts, stderr = decide(given.sample, cost, given.components, 1e-9)
    return estimate_of(given, cost, parts, stderr)


def estimate_of(given: _Draws, cost: Cost, parts: Array, stderr: Callable[[], Array]) -> DrawsEstimate:
    kind = _Vector if given.components.is_vector else _Complex if given.components.is_complex else _Real
    return kind(given, cost, parts, stderr)

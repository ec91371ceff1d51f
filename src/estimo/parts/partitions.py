"""Dask collections and data in memory, cut at the same rows."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.parts.cluster import DaskParts, chosen_client, dask_module, is_collection, sent

_VALUES_IN_PART = 2**19


class Partition(NamedTuple):
    """The same rows of every argument: NumPy arrays for Dask arrays, and pandas objects for Dask frames."""

    start: int
    """The first row's place in the whole."""
    values: dict[str, Any]


def from_arguments(arguments: Mapping[str, Any], client: Any) -> DaskParts[Partition]:
    """The arguments of a call, paired by position. None and scalars go whole to every part.

    The cuts are those of the first collection, or else depend on the shapes alone. A part is empty only if all is.
    """
    return from_each([arguments], client)


def from_each(calls: Sequence[Mapping[str, Any]], client: Any) -> DaskParts[Partition]:
    """The parts of several sets of arguments, one after another."""
    client = chosen_client(client)
    return DaskParts([task for arguments in calls for task in _tasks(arguments, client)], client, _checked)


def _tasks(arguments: Mapping[str, Any], client: Any) -> list[Any]:
    delayed = dask_module().delayed
    given = {name: _with_rows(value, name) for name, value in arguments.items()}
    whole = {name: value for name, value in given.items() if not (is_collection(value) or np.shape(value))}
    blocks = {name: _blocks(value) for name, value in given.items() if is_collection(value)}
    local = {name: value for name, value in given.items() if name not in whole and name not in blocks}
    if not (blocks or local):
        raise DataError(f"{next(iter(given))} must have one row for each sample.")
    edges = _edges({name: given[name] for name in blocks}, blocks, client)
    counts = {name: edges[name][-1] if name in edges else len(local[name]) for name in given if name not in whole}
    (leader, rows), *others = counts.items()
    for name, count in others:
        if count != rows:
            raise DataError(f"{leader} has {rows} rows and {name} has {count}. They must have one for each sample.")
    width = sum(prod(np.shape(value)[1:]) for value in local.values())
    cuts = next(iter(edges.values())) if edges else [*range(0, rows, max(_VALUES_IN_PART // (width or 1), 1)), rows]
    tasks = []
    for start, stop in list(pairwise(sorted(set(cuts)))) or [(0, 0)]:
        own = whole | {name: _rows(value, start, stop) for name, value in local.items()}
        spans = {name: _spans(blocks[name], edges[name], start, stop) for name in blocks}
        tasks.append(delayed(_gathered, pure=False)(start, sent(own, client if local else None), spans))
    return tasks


def lazily(function: Callable[[Any], Any], collection: Any) -> Any:
    """A Dask array of `function` of each block of rows. That gives an array with as many rows, even with none."""
    empty = collection._meta if _is_frame(collection) else np.empty((0, *collection.shape[1:]), collection.dtype)
    sample, array = np.asarray(function(empty)), dask_module("dask.array")
    blocks, call = _blocks(collection), dask_module().delayed(lambda block: np.asarray(function(block)), pure=False)
    lengths = [np.nan] * len(blocks) if _is_frame(collection) else collection.chunks[0]
    return array.concatenate(
        [
            array.from_delayed(call(block), (length, *sample.shape[1:]), sample.dtype, sample)
            for block, length in zip(blocks, lengths, strict=True)
        ],
        allow_unknown_chunksizes=True,
    )


def _is_frame(collection: Any) -> bool:
    return not hasattr(type(collection), "chunks")


def _blocks(collection: Any) -> list[Any]:
    """Unoptimised, so that columns of one frame share its tasks: it is read once, and shuffled one way."""
    if _is_frame(collection):
        return collection.to_delayed(optimize_graph=False)
    rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)) if collection.ndim > 1 else collection
    return list(rows.to_delayed(optimize_graph=False).ravel())


def _with_rows(value: Any, name: str) -> Any:
    if is_collection(value) and not getattr(type(value), "ndim", None):
        raise DataError(f"{name} is a Dask {type(value).__name__}. Give a Dask array, data frame or series.")
    if is_collection(value):
        return value if value.ndim else value.compute()
    try:
        return np.asarray(value) if isinstance(value, list | tuple | range) else value
    except ValueError as error:
        raise DataError(f"{name} must be a rectangular array: {error}") from None


def _edges(collections: Mapping[str, Any], blocks: Mapping[str, list[Any]], client: Any) -> dict[str, list[int]]:
    """The rows at which each collection is cut. Those that Dask does not know are counted, in one pass."""
    lengths = {name: value.chunks[0] for name, value in collections.items() if not _is_frame(value)}
    unknown = [name for name in collections if name not in lengths or np.isnan(lengths[name]).any()]
    tasks = [block for name in unknown for block in blocks[name]]
    counted = DaskParts[Any](tasks, client).each(lambda _, block: len(block))
    lengths |= {name: [next(counted) for _ in blocks[name]] for name in unknown}
    return {name: list(accumulate(lengths[name], initial=0)) for name in collections}


def _spans(blocks: Sequence[Any], edges: Sequence[int], start: int, stop: int) -> list[list[Any]]:
    """The blocks that hold some rows, each with its length and the first and last of those rows in it."""
    first = min(bisect_right(edges, start), len(blocks)) - 1
    last = max(bisect_right(edges, stop - 1), first + 1)
    return [
        [blocks[k], edges[k + 1] - edges[k], max(start - edges[k], 0), stop - edges[k]]
        for k in range(first, last)
        if k == first or edges[k] < edges[k + 1]
    ]


def _rows(value: Any, start: int, stop: int) -> Any:
    return getattr(value, "iloc", value)[start:stop]


def _gathered(start: int, own: dict[str, Any], spans: dict[str, list[list[Any]]]) -> tuple[Any, ...]:
    return start, own, spans


def _checked(gathered: tuple[Any, ...]) -> Partition:
    start, values, spans = gathered
    for name, pieces in spans.items():
        for block, length, *_ in pieces:
            if len(block) != length:
                raise DataError(
                    f"A partition of {name} has {len(block)} rows where {length} were expected. If it changes "
                    "each time that it is computed, persist it first; if its chunks are wrong, compute_chunk_sizes."
                )
        values = values | {name: _joined([_rows(block, first, last) for block, _, first, last in pieces])}
    return Partition(start, values)


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)
    return dask_module("dask.dataframe.dispatch").concat(pieces)

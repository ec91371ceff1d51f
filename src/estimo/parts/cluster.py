"""Parts that Dask works on. Dask is imported only when it is handed a collection, a client or an address."""

import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import accumulate
from operator import methodcaller
from typing import Any

from estimo import __version__
from estimo.errors import DataError, EstimoError
from estimo.parts.base import Parts, R, T
from estimo.parts.local import Local, Pending, Piece, Progress
from estimo.parts.shelf import Shelf

_CONNECT_SECONDS = 3


def uses_dask(client: Any, *arguments: Any) -> bool:
    """Whether there is a client, or a Dask collection among the arguments."""
    return client is not None or ("dask" in sys.modules and any(map(is_collection, arguments)))


def is_collection(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] == "dask"


def dask_module(name: str = "dask") -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise EstimoError("Work on a cluster needs Dask. Install it with: pip install 'estimo[dask]'") from None


def chosen_client(client: Any) -> Any:
    """The client that was given, else Dask's current one, else None, which stands for its local scheduler."""
    if client is not None:
        if not isinstance(client, dask_module("distributed").Client) or client.asynchronous:
            raise DataError(f"client must be a blocking dask.distributed.Client, not {client!r}.")
        if client.status == "closed":
            raise DataError("The client is closed. Connect a new one.")
        return client
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, closed afterwards."""
    distributed = dask_module("distributed")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise EstimoError(
            f"No Dask scheduler answers at {address} ({error}). Give the address that `dask scheduler` prints, "
            "such as tcp://HOST:8786."
        ) from None
    # Closing a client that has lost its scheduler logs a traceback.
    with distributed.utils.silence_logging_cmgr(logging.CRITICAL), client, _unless_lost(client):
        _require_same_version(client)
        yield client


@contextmanager
def _unless_lost(client: Any) -> Iterator[None]:
    """Dask reports a scheduler that has gone in several ways, by what the client was doing just then."""
    try:
        yield
    except Exception as error:
        is_cut_off = isinstance(error, CancelledError) and "scheduler" in str(getattr(error, "reason", ""))
        if isinstance(error, EstimoError) or not (is_cut_off or client.status != "running"):
            raise
        raise EstimoError("The connection to the Dask scheduler was lost. Start it again, and rerun.") from None


def _require_same_version(client: Any) -> None:
    def version() -> str:
        try:
            return f"estimo {import_module('estimo').__version__}"
        except ImportError:
            return "no estimo"

    for worker, found in client.run(version, on_error="ignore").items():
        if found != f"estimo {__version__}":
            raise EstimoError(f"The worker {worker} has {found}. Install estimo {__version__} on every machine.")


def require_visible(paths: Sequence[str], client: Any) -> None:
    """Refuse files that some worker cannot see as they are here. Workers read them by their absolute paths."""
    paths = [os.path.abspath(path) for path in paths]

    def sizes() -> list[int | None]:
        return [os.path.getsize(path) if os.path.isfile(path) and os.access(path, os.R_OK) else None for path in paths]

    own = sizes()
    for worker, seen in client.run(sizes, on_error="ignore").items():
        for path, here, there in zip(paths, own, seen, strict=True):
            if there is None or there != here:
                fault = "cannot read" if there is None else "has another file at"
                raise DataError(
                    f"The worker {worker} {fault} {path}. Workers read the files themselves: put them on storage "
                    "that every machine mounts at the same path, or leave out --scheduler."
                )


class _Sealed:
    """Keeps Dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _same(value: T) -> T:
    return value


def _chained(first: Callable[[Any], T], second: Callable[[T], R], value: Any) -> R:
    return second(first(value))


def _attempt(function: Callable[..., R], part: Any, *arguments: Any) -> R | EstimoError:
    """A refusal travels as a value, so that the first in order is the one raised, and no worker logs it as a crash."""
    try:
        return part if isinstance(part, EstimoError) else function(part, *arguments)
    except EstimoError as error:
        return error


def _work_on(change: Callable[[Any], T], work: Callable[[Any, T], R], part: Any, note: _Sealed) -> R:
    return work(note.value, change(part))


def sent(value: Any, client: Any) -> Any:
    """A task that gives `value`. Unlike scattered data, it is made again if its worker dies."""
    task = dask_module().delayed(partial(_same, value), name="estimo-part", pure=False)()
    return task if client is None else _submitted([task], client)[0]


def _submitted(tasks: list[Any], client: Any) -> list[Any]:
    with (
        dask_module().config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}),
        _unless_lost(client),
    ):
        return client.compute(tasks)


class DaskParts(Parts[T]):
    """The results of Dask's `tasks`, after `change`. `progress` hears how many a pass has finished."""

    def __init__(
        self, tasks: Sequence[Any], client: Any, change: Callable[[Any], T] = _same, progress: Progress | None = None
    ) -> None:
        self._tasks, self._client, self._change, self._progress = tasks, client, change, progress or (lambda _: None)

    def each(self, work: Callable[[int, T], R]) -> Iterator[R]:
        return self.each_with(work, range(len(self._tasks)))

    def each_with(self, work: Callable[[Any, T], R], notes: Sequence[Any]) -> Iterator[R]:
        call = _delayed(partial(_work_on, self._change, work))
        tasks = [call(task, _Sealed(note)) for task, note in zip(self._tasks, notes, strict=True)]
        self._progress(0)
        for done, result in enumerate(self._results(tasks), 1):
            if isinstance(result, EstimoError):
                raise result
            self._progress(done)
            yield result

    def _results(self, tasks: list[Any]) -> Iterator[Any]:
        if self._client is None:
            yield from dask_module().compute(*tasks)
            return
        futures = _submitted(tasks, self._client)[::-1]
        try:
            while futures:
                with _unless_lost(self._client):
                    result = futures[-1].result()
                futures.pop()
                yield result
        except dask_module("distributed").KilledWorker:
            raise EstimoError(
                f"Part {len(tasks) - len(futures)} (counting from 0) ended every worker that tried it, as a lack of "
                "memory does. Use smaller partitions, or give the workers more memory."
            ) from None
        finally:
            if futures and self._client.status == "running":
                self._client.cancel(futures)

    def then(self, change: Callable[[T], R]) -> "DaskParts[R]":
        return DaskParts(self._tasks, self._client, partial(_chained, self._change, change), self._progress)

    def kept(self) -> Parts[T]:
        """Held by the workers, which spill to their disks, or without a cluster as `Local` parts are."""
        if self._client is None:
            return self._shelved()
        held = _submitted(list(map(_delayed(self._change), self._tasks)), self._client)
        return DaskParts(held, self._client, progress=self._progress)

    def _shelved(self) -> Parts[T]:
        shelf, dask = Shelf(), dask_module()

        def put(part: Any) -> Any:
            return shelf.put(self._change(part))

        fetchers = dask.compute(*map(_delayed(put), self._tasks), scheduler="threads")
        for error in (fetch for fetch in fetchers if isinstance(fetch, EstimoError)):
            raise error
        return Local([Pending(1, fetch) for fetch in fetchers]) if all(fetchers) else self


def _delayed(function: Callable[..., Any]) -> Any:
    return dask_module().delayed(partial(_attempt, function), name="estimo", pure=False)


def from_pieces(pieces: Iterable[Piece[T]], client: Any, progress: Progress | None = None) -> Parts[T]:
    """Small picklable descriptions of data, such as places in files, which the workers load."""
    pieces = list(pieces)
    sizes = list(accumulate((piece.size for piece in pieces), initial=0))
    tasks, told = [sent(piece, None) for piece in pieces], progress and (lambda done: progress(sizes[done]))
    return DaskParts(tasks, chosen_client(client), methodcaller("load"), told)

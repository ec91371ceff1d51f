"""A fork leaves Polars without the threads that it had started, and it then waits for them for ever."""

import os
from threading import Thread

from estimo.errors import EstimoError
from estimo.lazy import imported

_PATIENCE = 3.0
_FIRST_PROCESS = os.getpid()
_answers: dict[int, bool] = {}


def require_polars_threads(table: object = None) -> None:
    """In a forked process, try Polars once on a thread that can be left behind. A `table` of another kind is safe."""
    if (process := os.getpid()) == _FIRST_PROCESS or not (polars := imported("polars")):
        return
    if not (table is None or isinstance(table, polars.DataFrame | polars.LazyFrame | polars.Series)):
        return
    if process not in _answers:
        trial = Thread(target=polars.read_csv, args=[b"a\n1\n"], daemon=True)
        trial.start()
        trial.join(_PATIENCE)
        _answers[process] = not trial.is_alive()
    if not _answers[process]:
        raise EstimoError(
            "Polars cannot work in a process that was forked after its parent had used it. Start the workers with "
            'multiprocessing.get_context("spawn"), or read the data in the parent and pass on arrays of numbers.'
        )

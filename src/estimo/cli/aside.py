"""Work for a second core. Algebra holds the interpreter's lock, so it needs a process, and a fork has SymPy loaded."""

import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from estimo.parallel import thread_count

T = TypeVar("T")


@contextmanager
def aside(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Begin the work in a fork, where that is safe, and give a call that waits for its result.

    That call does the work itself if no fork has finished it, and so raises its errors too.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as inward, open(writing, "wb") as outward:
        if (child := _fork()) == 0:
            try:
                inward.close()
                outward.write(pickle.dumps(work()))
                outward.close()
            finally:
                os._exit(0)
        outward.close()

        def result() -> T:
            with suppress(EOFError, pickle.UnpicklingError):
                return pickle.load(inward)
            return work()

        try:
            yield result
        finally:
            if child:
                with suppress(ProcessLookupError, ChildProcessError):  # where SIGCHLD is ignored, it leaves no trace
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _fork() -> int | None:
    if sys.platform == "linux" and threading.active_count() == 1 and thread_count() > 1:
        with suppress(OSError):
            return os.fork()
    return None

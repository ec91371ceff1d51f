"""A time limit that holds in any thread and on any system, which one by signals does not."""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from threading import Thread
from traceback import walk_stack
from typing import TypeVar

from estimo.clock import monotonic
from estimo.errors import EstimoError, NoClosedForm

SECONDS = 6.0
_SETTING = "ESTIMO_FORMULA_SECONDS"
T = TypeVar("T")


class _Stop(BaseException):
    """Not an Exception, which SymPy would catch in places."""


def _seconds() -> float:
    try:
        return min(max(0.0, float(os.environ.get(_SETTING, SECONDS))), 86_400)
    except ValueError:
        raise EstimoError(f"{_SETTING} must be a number of seconds, not {os.environ[_SETTING]!r}.") from None


def _attempt(work: Callable[[], T], outcome: Future[T]) -> None:
    try:
        outcome.set_result(work())
    except EstimoError as error:
        outcome.set_exception(error)
    except Exception as error:  # SymPy gives up with errors of many kinds
        refusal = NoClosedForm("the algebra could not be carried through")
        refusal.__cause__ = error
        outcome.set_exception(refusal)


def _stop(worker: Thread) -> None:
    """Never within an import, which would be left half done, and repeatedly, since a finalizer swallows errors."""
    while worker.is_alive() and (top := sys._current_frames().get(worker.ident or 0)):
        stack = [frame.f_code for frame, _ in walk_stack(top)]
        if _attempt.__code__ in stack and not any("importlib._bootstrap" in code.co_filename for code in stack):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker.ident or 0), ctypes.py_object(_Stop))
        worker.join(0.05)


def within_limit(work: Callable[[], T]) -> T:
    """The result of some symbolic work. Raises NoClosedForm if it fails or runs out of time."""
    seconds, outcome = _seconds(), Future[T]()

    def run() -> None:
        with suppress(_Stop):
            _attempt(work, outcome)

    worker = Thread(target=run, name="estimo closed form", daemon=True)
    deadline = monotonic() + seconds
    worker.start()
    try:
        while not outcome.done() and (left := deadline - monotonic()) > 0:
            wait([outcome], max(left, 0.01))
        return outcome.result(0)
    except TimeoutError:
        raise NoClosedForm(f"none was found in {seconds:g} s, a limit that {_SETTING} changes") from None
    finally:
        if not outcome.done():  # also after Ctrl-C
            Thread(target=_stop, args=[worker], name="estimo time limit", daemon=True).start()

"""A time limit that holds in any thread and on any system, which one by signals does not."""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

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


def within_limit(work: Callable[[], T]) -> T:
    """The result of some symbolic work. Raises NoClosedForm if it fails or runs out of time."""
    seconds, outcome = _seconds(), Future[T]()

    def run() -> None:
        try:
            try:
                outcome.set_result(work())
            except EstimoError as error:
                outcome.set_exception(error)
            except Exception as error:  # SymPy gives up with errors of many kinds
                refusal = NoClosedForm("the algebra could not be carried through")
                refusal.__cause__ = error
                outcome.set_exception(refusal)
        except _Stop:
            pass

    worker = Thread(target=run, name="estimo closed form", daemon=True)
    worker.start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise NoClosedForm(f"none was found in {seconds:g} s, a limit that {_SETTING} changes") from None
    finally:
        if not outcome.done():  # also after Ctrl-C
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(worker.ident or 0), ctypes.py_object(_Stop))

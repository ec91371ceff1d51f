"""The command line. Each command loads what it needs when it runs, which keeps --help quick."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from estimo import __version__
from estimo.cli import apply, detect, filter, fit, identify, solve
from estimo.cli.groups import with_groups
from estimo.errors import EstimoError, NotUniqueWarning

_EXAMPLES = """\b
Examples:
  estimo solve "s ~ Laplace(0, 1); x ~ Normal(s, 1)" --at 1 --at 800
  estimo fit calibration.csv --target y --degree 2"""

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)
_COMMANDS: list[tuple[str, Callable[..., None], str, str]] = [
    ("solve", solve.solve, solve.EXAMPLES, "Find the best estimator under a model."),
    ("detect", detect.detect, detect.EXAMPLES, "Find the best decision among hypotheses."),
    ("fit", fit.fit, fit.EXAMPLES, "Fit a curve or a classifier to a table."),
    ("identify", identify.identify, identify.EXAMPLES, "Identify a plant from its inputs and outputs."),
    ("filter", filter.filter_file, filter.EXAMPLES, "Cancel an echo or interference with an adaptive filter."),
    ("apply", apply.apply, apply.EXAMPLES, "Run a saved result over new data."),
]
for _name, _command, _examples, _summary in _COMMANDS:
    app.command(_name, epilog=_examples, short_help=_summary)(with_groups(_command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"estimo {__version__}")
        raise typer.Exit


@app.callback(epilog=_EXAMPLES)
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """The best estimator from a model or from data, and how far to trust it."""


@contextmanager
def _leaving_at_signals() -> Iterator[None]:
    """Ctrl-C and its like unwind the command, which removes unfinished files, and then end it with its threads."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as nohup sets it
    caught = list[int]()

    def leave(number: int, _: object) -> None:
        caught.append(number)
        # An exit that falls in a finaliser or in one of Numba's callbacks is dropped, so it is repeated.
        sys.unraisablehook = lambda _: None
        if hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, insist)
            signal.setitimer(signal.ITIMER_REAL, 0.25, 0.25)
        sys.exit(128 + number)

    def insist(*_: object) -> None:
        if not isinstance(sys.exception(), SystemExit | GeneratorExit):  # else the files are being removed
            sys.exit(128 + caught[0])

    before = {number: signal.signal(number, leave) for number in heeded}
    try:
        yield
    finally:
        if caught:  # whatever error the exit has turned into
            atexit._run_exitfuncs()  # which removes temporary files
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(128 + caught[0])
        for number, handler in before.items():
            signal.signal(number, handler)


def main() -> None:
    # Most of a run is importing, and searching those objects for garbage, then and at exit, is time lost.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # or its idle threads spin on the cores that parse
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    with _leaving_at_signals(), warnings.catch_warnings():
        warnings.simplefilter("once", NotUniqueWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"estimo: note: {message}", file=sys.stderr)
        try:
            app(prog_name="estimo")
        except EstimoError as error:
            print(f"estimo: {error}", file=sys.stderr)
            sys.exit(2)

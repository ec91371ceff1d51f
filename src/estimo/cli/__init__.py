"""The command line. Each command loads what it needs when it runs, which keeps --help quick."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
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


def _leave_workers(status: int) -> None:
    """After an interruption, do not wait for threads to finish blocks that nobody will write."""
    workers = [thread for thread in threading.enumerate() if thread.name.startswith("ThreadPoolExecutor")]
    for worker in workers:
        worker.join(0.2 / len(workers))
    if any(worker.is_alive() for worker in workers):
        atexit._run_exitfuncs()  # which removes temporary files
        sys.stdout.flush()
        os._exit(status)


def main() -> None:
    # Most of a run is importing, and searching those objects for garbage, then and at exit, is time lost.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    for name in {"SIGTERM", "SIGHUP"}.intersection(dir(signal)):
        if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, lambda caught, _: sys.exit(128 + caught))  # so that unfinished files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not cost the result
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("once", NotUniqueWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"estimo: note: {message}", file=sys.stderr)
        try:
            app(prog_name="estimo")
        except EstimoError as error:
            print(f"estimo: {error}", file=sys.stderr)
            sys.exit(2)
        except SystemExit as stop:
            if isinstance(stop.code, int) and stop.code > 128:  # by a signal
                _leave_workers(stop.code)
            raise

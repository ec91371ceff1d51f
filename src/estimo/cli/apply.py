"""estimo apply."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from estimo.cli.output import Outputs, print_json
from estimo.cli.reading import Reading, notes
from estimo.cli.scheduler import Scheduler, cluster_client
from estimo.errors import DataError, listing
from estimo.lazy import LazyModule

if TYPE_CHECKING:
    from estimo.inputs import Array
    from estimo.io.sources import Source
    from estimo.saving.applying.running import Tally
    from estimo.saving.applying.tasks import Task

EXAMPLES = """\b
Examples:
  estimo apply calibration.json readings.csv --out values.csv --keep time
  estimo apply detector.json 'runs/*.csv' --map x=voltage --out decisions.parquet
  estimo apply echo.json call.wav --out cancelled.wav --save echo-later.json"""
_report = LazyModule("estimo.report")
_PIECE, _NARROWEST = 2**22, 2**13


class Initial(StrEnum):
    REST = "rest"
    STEADY = "steady"


class Tuning(NamedTuple):
    level: Annotated[float | None, Option(help="That of the intervals. Default: 0.95.")] = None
    seed: Annotated[int | None, Option(min=0, help="For a detector that draws lots. Default: 0.")] = None
    steps: Annotated[int | None, Option(min=1, help="How far ahead an identified model predicts. Default: 1.")] = None
    initial: Annotated[Initial | None, Option(help="The state from which it is simulated. Default: rest.")] = None


class _Watcher:
    """Gathers the outputs for a report."""

    signals: Any = None

    def __call__(self, columns: "dict[str, Array]") -> None:
        import numpy as np

        self.signals = self.signals or _report.Signals(list(columns))
        self.signals.add(np.column_stack(list(columns.values())))


def _task(saved: Any, tuning: Tuning, restart: bool, scheduler: str | None) -> "Task":
    from estimo.inputs import as_probability
    from estimo.saving.applying import task_for
    from estimo.saving.applying.tasks import Settings

    if tuning.level is not None:
        as_probability(tuning.level, "--level")
    task = task_for(saved, Settings(*tuning))
    idle = [name for name, value in tuning._asdict().items() if value is not None and name not in task.uses]
    if idle := idle + ["restart"] * (restart and not task.is_signal):
        raise DataError(f"--{idle[0]} does not apply to this {type(saved).__name__}. Leave it out.")
    if scheduler and task.is_signal:
        raise DataError("Each sample depends on those before it, so workers cannot share them. Leave out --scheduler.")
    return task


def _open(files: list[str], reading: Reading, task: "Task") -> "Source":
    """In a table of one column, an empty line is a missing cell, and keeps its place."""
    from estimo.io.sources import open_table

    source = open_table(files, reading, signal=task.is_signal)
    return source if task.is_signal or source.names[1:] else source.as_signal()


def _piece_size(task: "Task", source: "Source") -> int:
    """A narrow table may give wide rows, which must fit in memory too."""
    return max(min(_PIECE, 2 * _PIECE * len(source.names) // task.width), _NARROWEST)


def _run(tally: "Tally", source: "Source", columns: list[str], kept: list[str], out: str, client: Any) -> None:
    from estimo.cli.progress import in_parts
    from estimo.io.blocks import check_format, write_blocks
    from estimo.saving.applying import running

    is_text = check_format(out, source.rate) in (".csv", ".tsv")
    copies = {name: running.copier(source, name, is_text) for name in kept}
    size = _piece_size(tally.task, source)
    pieces = (running.Preparing(piece, tally.task, columns, copies) for piece in source.pieces(size))
    with write_blocks(out, source.rate, source.rows) as write, in_parts(pieces, source.size, client) as parts:
        blocks = parts.each(lambda _, loaded: loaded)  # named, lest a second interruption meet it as it is collected
        for prepared in blocks:
            write(tally.finish(prepared))
        if not tally.rows:
            raise DataError("The table holds no rows.")


def _remarks(tally: "Tally", source: "Source") -> list[str]:
    from dataclasses import replace

    from estimo.io.cells import counted

    task = tally.task
    said = notes(source, tally.passed if task.is_signal else replace(tally.passed, lost=0, spacing=None))
    if tally.gaps:
        said.append(f"Took {counted(tally.gaps, 'gap')} in time as lost samples, which get no rows.")
    if task.step and source.step and not 0.99 < source.step / task.step < 1.01:
        said.append(f"The model is for samples {task.step:g} apart, and these are {source.step:g} apart.")
    return said


def apply(
    saved: Annotated[str, Argument(help="A file that --save or es.save wrote.")],
    files: Annotated[list[str], Argument(metavar="FILE...", help="Data files, patterns, or - for standard input.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .tsv, .parquet or .wav file, with a row for each row.")],
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="COLUMN", help="The columns to read, in order. Default: by name.")
    ] = None,
    renamed: Annotated[
        list[str] | None, Option("--map", metavar="NAME=COLUMN", help="The column that stands for a saved name.")
    ] = None,
    keep: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column to copy to the output.")] = None,
    restart: Annotated[bool, Option("--restart", help="Start each file from the saved state.")] = False,
    scheduler: Scheduler = None,
    *,
    tuning: Tuning,
    reading: Reading,
    outputs: Outputs,
) -> None:
    """Run a saved estimator, detector, fit or filter over data of any length."""
    from estimo.io.cells import counted
    from estimo.results import Table, show
    from estimo.saving import load
    from estimo.saving.applying.running import Tally
    from estimo.saving.applying.tasks import match_columns
    from estimo.saving.table import kind_of

    found = load(saved)
    task = _task(found, tuning, restart, scheduler)
    source = _open(files, reading, task)
    outputs.check([saved, *source.paths], out)
    kept = list(map(source.resolve, keep or ()))
    columns, assumed = match_columns(task.needs, source, inputs or (), renamed or (), kept)
    tally = Tally(task, restart, watcher := _Watcher() if outputs.report else None)
    with cluster_client(scheduler, source.paths) as client:
        _run(tally, source, columns, kept, out, client)

    read, counts = [*assumed, *_remarks(tally, source)], dict(sorted(tally.counts.items()))
    lines = [*read, *[f"{counted(tally.incomplete, 'row')} had a missing value."] * bool(tally.incomplete)]
    lines.append(f"Wrote {listing(map(show, tally.columns))} to {show(out)}.")
    final = found if task.state is None else task.state
    kind = kind_of(found).name
    if outputs.as_json:
        figures = {"kind": kind, "rows": tally.rows, "missing": tally.incomplete, "inputs": columns, "out": out}
        labelled = {str(label): count for label, count in counts.items()} if task.counted else None
        print_json(figures | {"columns": tally.columns, "counts": labelled, "reading": read})
    else:
        title = f"Applied the {kind.replace('_', ' ')} to {counted(tally.rows, 'row')} of {listing(map(show, columns))}"
        print(Table(title, [task.counted or "", "rows"], list(counts.items())[:20], lines).text())
    outputs.write(final, lambda: _report.apply_page(final, watcher and watcher.signals, counts=counts, notes=lines))

"""estimo filter."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from enum import StrEnum
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from typer import Argument, Option

from estimo.cli.output import Outputs, print_json
from estimo.cli.reading import Reading, notes
from estimo.errors import DataError
from estimo.lazy import LazyModule

if TYPE_CHECKING:
    from estimo.filters.online import AdaptiveFilter
    from estimo.inputs import Array
    from estimo.io.sources import Source
    from estimo.report import Signals

EXAMPLES = """\b
Examples:
  estimo filter record.csv --input x --desired d --taps 16 --out cleaned.csv
  estimo filter call.wav --input 0 --desired 1 --taps 4096 --out both.wav
  estimo filter --input speaker.wav --desired microphone.wav --taps 4096 --only error --out cancelled.wav"""
_MOST_FOR_RLS, _ROWS = 256, 2**18
_report = LazyModule("estimo.report")


class Method(StrEnum):
    RLS = "rls"
    NLMS = "nlms"
    LMS = "lms"
    FREQUENCY = "frequency"


class Written(StrEnum):
    OUTPUT = "output"
    ERROR = "error"


def _choose(method: Method | None, width: int, settings: dict[str, Any]) -> Method:
    if method:
        return method
    if settings.keys() & {"forgetting", "p0"} or (not settings and width <= _MOST_FOR_RLS):
        return Method.RLS
    if "leakage" in settings:
        return Method.LMS
    return Method.NLMS if width <= _MOST_FOR_RLS and "block" not in settings else Method.FREQUENCY


def _build(method: Method, taps: int, channels: int, settings: dict[str, Any]) -> "AdaptiveFilter":
    from estimo import filters

    kind = getattr(filters, "FrequencyNLMS" if method is Method.FREQUENCY else method.name)
    if unused := settings.keys() - signature(kind).parameters:
        raise DataError(
            f"--{min(unused)} does not apply to the method {method}. Leave it out, or choose with --method."
        )
    if method is Method.LMS and "step" not in settings:
        raise DataError("LMS needs --step. The method nlms needs no tuning.")
    return kind(taps, channels=channels if channels > 1 else None, **settings)


class _Input(NamedTuple):
    """`blocks` have a column for each input and then the desired signal. `notes` is complete once they are read."""

    names: list[str]
    sources: "list[Source]"
    blocks: "Generator[Array]"
    notes: list[str]


def _from_table(files: list[str], names: list[str], reading: Reading) -> _Input:
    from estimo.cli.progress import in_parts
    from estimo.io.beside import REMEDY
    from estimo.io.sources import open_table
    from estimo.io.tables import Passed

    source, read = open_table(files, reading, signal=True), list[str]()
    if source.paths[1:] and not source.names[1:]:
        raise DataError(
            "Several files are one signal, end to end. For signals in separate files, name those in their places: "
            f"estimo filter --input {source.paths[0]} --desired {source.paths[1]} ..."
        )
    columns = list(map(source.resolve, names))

    def blocks() -> "Generator[Array]":
        passed = Passed()
        with in_parts(source.of(columns), source.size) as parts:
            loaded = parts.each(lambda _, table: (table.array(columns, False, REMEDY), table.passed))
            for block, latest in loaded:
                passed += latest
                yield block
        read.extend(notes(source, passed))

    return _Input(columns, [source], blocks(), read)


def _from_own_files(names: list[str], reading: Reading) -> _Input:
    from estimo.cli.progress import bar_for
    from estimo.io.beside import Beside

    if absent := [name for name in names if name.isalnum() and not os.path.lexists(name)]:
        raise DataError(f"{absent[0]} is not a file. If it is a column, name its file before the options.")
    beside, read = Beside(names, reading), list[str]()
    sources = [signal.source for signal in beside.signals]

    def blocks() -> "Generator[Array]":
        with bar_for(sources[-1].rows) as progress:
            while len(block := beside.block(_ROWS)):
                yield block
                if progress:
                    progress(beside.signals[-1].length)
        read.extend(beside.notes())

    return _Input(names, sources, blocks(), read)


def _stream(
    adaptive: "AdaptiveFilter", given: _Input, write: "Callable[[Any], None]", signals: "Signals | None"
) -> tuple[float, float]:
    """Run the filter over the input, writing each result. Returns the mean squares of d and of the error."""
    import numpy as np

    from estimo.filters.outputs import mean_square

    powers = np.zeros(2)
    with closing(given.blocks) as blocks:
        for block in filter(len, blocks):
            write(result := adaptive.run(block[:, :-1] if adaptive.channels else block[:, 0], block[:, -1]))
            squares = [mean_square(block[:, -1]), mean_square(result.error)]
            powers += (squares - powers) * (len(block) / adaptive.samples)
            if signals is not None:
                signals.add(np.column_stack([block, result.output, result.error]))
    if not adaptive.samples:
        raise DataError("The file holds no samples.")
    return float(powers[0]), float(powers[1])


def filter_file(
    files: Annotated[
        list[str] | None,
        Argument(
            help="A data file or a pattern, or - for standard input. Several are one signal. With none, --input and "
            "--desired each name a FILE or FILE:COLUMN."
        ),
    ] = None,
    *,
    inputs: Annotated[
        list[str],
        Option("--input", metavar="NAME", help="The input's column, or channel from 0. Repeat it for several."),
    ],
    desired: Annotated[str, Option(metavar="NAME", help="The column or channel that the output is to match.")],
    taps: Annotated[int, Option(metavar="N", help="The number of weights for each input.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .parquet or .wav file for the output and the error.")],
    only: Annotated[Written | None, Option(help="Write just one. The error is what is left after cancelling.")] = None,
    method: Annotated[
        Method | None, Option(case_sensitive=False, help=f"Default: rls up to {_MOST_FOR_RLS} weights, then frequency.")
    ] = None,
    step: Annotated[
        float | None, Option(help="For lms, and for nlms and frequency, where it is 0.5 by default.")
    ] = None,
    leakage: Annotated[float | None, Option(help="For lms. Default: 0.")] = None,
    forgetting: Annotated[float | None, Option(help="For rls: 0.999, say, to follow changes. Default: 1.")] = None,
    p0: Annotated[float | None, Option("--p0", help="For rls: the first inverse correlation.")] = None,
    block: Annotated[int | None, Option(metavar="N", help="For frequency: the samples between updates.")] = None,
    reading: Reading,
    outputs: Outputs,
) -> None:
    """Run an adaptive filter over a file of any length, to cancel an echo or interference or to identify a system."""
    from estimo.filters.fitted import weight_table
    from estimo.filters.outputs import decibels
    from estimo.io.blocks import check_format, write_blocks
    from estimo.results import plain, show

    names = [*inputs, desired]
    data = _from_table(files, names, reading) if files else _from_own_files(names, reading)
    columns, rate = data.names, next((source.rate for source in data.sources if source.rate), None)
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise DataError(f"{repeated[0]} is given twice among --input and --desired.")
    outputs.check([path for source in data.sources for path in source.paths], out)
    check_format(out, rate)
    given = {"step": step, "leakage": leakage, "forgetting": forgetting, "p0": p0, "block": block}
    settings = {name: value for name, value in given.items() if value is not None}
    method = _choose(method, taps * len(inputs), settings)
    adaptive = _build(method, taps, len(inputs), settings)
    adaptive._signals = tuple(columns) if files else None
    signals = _report.Signals([*columns, "output", "error"], spectra=True) if outputs.report else None
    kept = [name.value for name in ([only] if only else Written)]
    with write_blocks(out, rate, data.sources[-1].rows) as write:
        power, mse = _stream(adaptive, data, lambda ran: write({name: getattr(ran, name) for name in kept}), signals)
    reduction, weights, read = decibels(power, mse), adaptive.weights, data.notes
    called = "channel " * columns[-1].isdecimal() + show(columns[-1])
    summary = f"mean square error {show(mse)}, {reduction:.1f} dB under {called}"
    table, run = (
        weight_table(repr(adaptive), {"value": weights}, [summary]),
        [*read, f"wrote {show(out)}"],
    )
    if outputs.as_json:
        figures = {"samples": adaptive.samples, "mse": mse, "reduction_db": reduction, "weights": weights}
        print_json(plain({"method": method.value, "taps": taps, "out": out} | figures | {"reading": read}))
    else:
        print(table.text(), *run, sep="\n")
    outputs.write(adaptive, lambda: _report.filter_page(adaptive, signals, table, rate=rate, notes=run))

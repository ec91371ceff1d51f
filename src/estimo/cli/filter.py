"""estimo filter."""

from enum import StrEnum
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from estimo.cli.output import Outputs, print_json
from estimo.cli.reading import Reading, notes
from estimo.errors import DataError
from estimo.lazy import LazyModule

if TYPE_CHECKING:
    from estimo.filters.online import AdaptiveFilter
    from estimo.io.sources import Source
    from estimo.io.tables import Passed, Table
    from estimo.report import Signals

EXAMPLES = """\b
Examples:
  estimo filter record.csv --input x --desired d --taps 16 --out cleaned.csv
  estimo filter call.wav --input 0 --desired 1 --taps 4096 --method frequency --out cancelled.wav"""
_MOST_FOR_RLS = 256
_report = LazyModule("estimo.report")


class Method(StrEnum):
    RLS = "rls"
    NLMS = "nlms"
    LMS = "lms"
    FREQUENCY = "frequency"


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


def _stream(
    adaptive: "AdaptiveFilter", source: "Source", columns: list[str], out: str, signals: "Signals | None"
) -> tuple[float, float, "Passed"]:
    """Run the filter over the source, into the file. Returns the mean squares of d and of the error."""
    import numpy as np

    from estimo.cli.progress import in_parts
    from estimo.filters.outputs import mean_square
    from estimo.io.blocks import write_blocks
    from estimo.io.tables import Passed

    def load(_: int, table: "Table") -> tuple[Any, Passed]:
        return table.array(columns, False, "Fill it in. If no sample was lost, delete the row."), table.passed

    powers, passed = np.zeros(2), Passed()
    with write_blocks(out, source.rate, source.rows) as write, in_parts(source.of(columns), source.size) as parts:
        for block, latest in parts.each(load):
            passed += latest
            if not len(block):
                continue
            result = adaptive.run(block[:, :-1] if adaptive.channels else block[:, 0], block[:, -1])
            write({"output": result.output, "error": result.error})
            squares = [mean_square(block[:, -1]), mean_square(result.error)]
            powers += (squares - powers) * (len(block) / adaptive.samples)
            if signals is not None:
                signals.add(np.column_stack([block, result.output, result.error]))
        if not adaptive.samples:
            raise DataError("The file holds no samples.")
    return float(powers[0]), float(powers[1]), passed


def filter_file(
    files: Annotated[
        list[str], Argument(help="A data file or a pattern, or - for standard input. Several are one signal.")
    ],
    inputs: Annotated[
        list[str],
        Option("--input", metavar="NAME", help="The input's column, or channel from 0. Repeat it for several."),
    ],
    desired: Annotated[str, Option(metavar="NAME", help="The column or channel that the output is to match.")],
    taps: Annotated[int, Option(metavar="N", help="The number of weights for each input.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv, .parquet or .wav file for the output and the error.")],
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
    *,
    reading: Reading,
    outputs: Outputs,
) -> None:
    """Run an adaptive filter over a file of any length, to cancel an echo or interference or to identify a system."""
    from estimo.filters.fitted import weight_table
    from estimo.filters.outputs import decibels
    from estimo.io.blocks import check_format
    from estimo.io.sources import open_table
    from estimo.results import plain, show

    source = open_table(files, reading, signal=True)
    columns = [source.resolve(name) for name in [*inputs, desired]]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise DataError(f"{repeated[0]} is given twice among --input and --desired.")
    outputs.check(source.paths, out)
    check_format(out, source.rate)
    given = {"step": step, "leakage": leakage, "forgetting": forgetting, "p0": p0, "block": block}
    settings = {name: value for name, value in given.items() if value is not None}
    method = _choose(method, taps * len(inputs), settings)
    adaptive = _build(method, taps, len(inputs), settings)
    adaptive._signals = tuple(columns)
    signals = _report.Signals([*columns, "output", "error"], spectra=True) if outputs.report else None
    power, mse, passed = _stream(adaptive, source, columns, out, signals)
    reduction, weights, read = decibels(power, mse), adaptive.weights, notes(source, passed)
    summary = f"mean square error {show(mse)}, {reduction:.1f} dB under {show(columns[-1])}"
    table, run = weight_table(repr(adaptive), {"value": weights}, [summary]), [*read, f"wrote {show(out)}"]
    if outputs.as_json:
        figures = {"samples": adaptive.samples, "mse": mse, "reduction_db": reduction, "weights": weights}
        print_json(plain({"method": method.value, "taps": taps, "out": out} | figures | {"reading": read}))
    else:
        print(table.text(), *run, sep="\n")
    outputs.write(adaptive, lambda: _report.filter_page(adaptive, signals, table, rate=source.rate, notes=run))

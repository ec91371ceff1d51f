"""estimo filter."""

import os
import sys
from enum import StrEnum
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from estimo.cli.output import AsJson, print_json
from estimo.errors import DataError

if TYPE_CHECKING:
    from estimo.filters.online import AdaptiveFilter
    from estimo.io.streams import Stream

EXAMPLES = """\b
Examples:
  estimo filter record.csv --input x --desired d --taps 16 --out cleaned.csv
  estimo filter call.wav --input 0 --desired 1 --taps 4096 --method frequency --out cancelled.wav"""
_MOST_FOR_RLS = 256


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


def _check_output(file: str, out: str) -> None:
    from estimo.io.streams import is_wav

    if os.path.exists(file) and os.path.exists(out) and os.path.samefile(file, out):
        raise DataError(f"--out names the input, {file}. Choose another name.")
    if Path(out).suffix.lower() not in (".csv", ".wav"):
        raise DataError(f"--out must end in .csv or .wav, which {out} does not.")
    if is_wav(out) and not is_wav(file):
        raise DataError(f"A WAV output needs the sample rate of a WAV input. Write {file} to a .csv file.")


def _stream(adaptive: "AdaptiveFilter", source: "Stream", out: str) -> tuple[float, float]:
    """Run the filter over the source, into the file. Returns the mean squares of d and of the error."""
    import numpy as np
    from rich.console import Console
    from rich.progress import Progress

    from estimo.filters.outputs import mean_square
    from estimo.io.streams import write_stream

    powers, progress = (
        np.zeros(2),
        Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()),
    )
    with write_stream(out, ["output", "error"], source) as write, progress:
        task = progress.add_task("Filtering", total=1)
        for block, share in source.blocks:
            if len(block):
                result = adaptive.run(block[:, :-1] if adaptive.channels else block[:, 0], block[:, -1])
                write(np.column_stack([result.output, result.error]))
                latest = [mean_square(block[:, -1]), mean_square(result.error)]
                powers += (latest - powers) * (len(block) / adaptive.samples)
            progress.update(task, completed=share)
        if not adaptive.samples:
            raise DataError("The file holds no samples.")
    return float(powers[0]), float(powers[1])


def filter_file(
    file: Annotated[str, Argument(help="A WAV file, or a CSV file with the column names on its first line.")],
    inputs: Annotated[
        list[str],
        Option("--input", metavar="NAME", help="The input's column, or channel from 0. Repeat it for several."),
    ],
    desired: Annotated[str, Option(metavar="NAME", help="The column or channel that the output is to match.")],
    taps: Annotated[int, Option(metavar="N", help="The number of weights for each input.")],
    out: Annotated[str, Option(metavar="FILE", help="A .csv or .wav file for the output and the error.")],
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
    as_json: AsJson = False,
) -> None:
    """Run an adaptive filter over a file of any length, to cancel an echo or interference or to identify a system."""
    from estimo.filters.fitted import weight_table
    from estimo.filters.outputs import decibels
    from estimo.io.streams import read_stream
    from estimo.results import plain, show

    columns = [*inputs, desired]
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise DataError(f"{repeated[0]} is given twice among --input and --desired.")
    _check_output(file, out)
    given = {"step": step, "leakage": leakage, "forgetting": forgetting, "p0": p0, "block": block}
    settings = {name: value for name, value in given.items() if value is not None}
    method = _choose(method, taps * len(inputs), settings)
    adaptive = _build(method, taps, len(inputs), settings)
    power, mse = _stream(adaptive, read_stream(file, columns), out)
    reduction, weights = decibels(power, mse), adaptive.weights
    if as_json:
        figures = {"samples": adaptive.samples, "mse": mse, "reduction_db": reduction, "weights": weights}
        print_json(plain({"method": method.value, "taps": taps, "out": out} | figures))
    else:
        notes = [f"mean square error {show(mse)}, {reduction:.1f} dB under {show(desired)}", f"wrote {show(out)}"]
        print(weight_table(repr(adaptive), {"value": weights}, notes).text())

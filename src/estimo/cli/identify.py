"""estimo identify."""

import sys
from contextlib import ExitStack
from typing import Annotated, Any

from typer import Argument, Option

from estimo.cli.output import Outputs, print_json
from estimo.cli.progress import in_parts
from estimo.cli.reading import Reading
from estimo.cli.scheduler import Scheduler, cluster_client
from estimo.errors import DataError

EXAMPLES = """\b
Examples:
  estimo identify heater.csv --input power --output celsius --dt 2
  estimo identify heater.csv --input power --output celsius --structure arx --na 2 --nb 2 --nk 3 --json
  estimo identify "runs/*.parquet" --input power --output celsius --na 2 --nb 2 --nk 3 --save plant.json"""
_MOST_HELD = 2**21
"""Values beyond which an ARX model with given orders is fitted in parts."""
_DRAWN = 100_000
_GIVE_ORDERS = "Give the orders of an ARX model, --na, --nb and --nk, which is fitted in parts"


def _order(meaning: str) -> Any:
    return Option(metavar="N", help=f"{meaning} Default: chosen.")


def identify(
    files: Annotated[list[str], Argument(help="Files or patterns, with a row for each sample. Each is an experiment.")],
    targets: Annotated[list[str], Option("--output", metavar="NAME", help="An output column. Repeat it for several.")],
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="NAME", help="An input column. With none, a time series is fitted.")
    ] = None,
    structure: Annotated[str | None, Option(metavar="NAME", help="fir, arx, armax, oe, bj... Default: chosen.")] = None,
    na: Annotated[int | None, _order("The order of A.")] = None,
    nb: Annotated[list[int] | None, _order("The coefficients of B: once, or once for each input.")] = None,
    nc: Annotated[int | None, _order("The order of C.")] = None,
    nd: Annotated[int | None, _order("The order of D.")] = None,
    nf: Annotated[list[int] | None, _order("The order of F: once, or once for each input.")] = None,
    nk: Annotated[list[int] | None, _order("The delay in samples: once, or once for each input.")] = None,
    offset: Annotated[bool, Option(help="Whether to fit a constant term.")] = True,
    dt: Annotated[
        float | None, Option(metavar="TIME", help="The time between samples. Default: the file's, or 1.")
    ] = None,
    validation: Annotated[str | None, Option(metavar="FILE", help="Other data on which to report the fit.")] = None,
    scheduler: Scheduler = None,
    *,
    reading: Reading,
    outputs: Outputs,
) -> None:
    """Identify A y = B/F u + C/D e from measured signals, and test whether the estimate can be trusted."""
    from estimo.cli.records import Pieces, read_record
    from estimo.io.sources import open_table
    from estimo.results import plain
    from estimo.sysid.selection import identified, serves_in_parts

    source = open_table(files, reading, signal=True)
    other: Any = open_table(validation, reading, signal=True) if validation else None
    outputs.check(paths := [*source.paths, *(other.paths if other else ())])
    sides = [tuple(map(source.resolve, names)) for names in (targets, inputs) if names]
    names = [name for side in sides for name in side]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{repeated[0]} is named twice among the inputs and the outputs.")
    each = {"nb": nb, "nf": nf, "nk": nk}
    stated = {"na": na, "nc": nc, "nd": nd} | {key: (v if v[1:] else v[0]) if v else None for key, v in each.items()}
    is_arx, step = serves_in_parts(len(inputs or ()), stated, structure), (source.step or 1.0) if dt is None else dt
    if scheduler and not is_arx:
        raise DataError(f"A cluster cannot choose a model. {_GIVE_ORDERS}, or leave out --scheduler.")
    with ExitStack() as stack:
        client = stack.enter_context(cluster_client(scheduler, paths))

        def read(table: Any) -> tuple[Any, list[str]]:
            pieces = Pieces(table, sides)
            if not is_arx:
                pieces.require_room(f"{_GIVE_ORDERS}, or choose on a shorter stretch.")
            parts = stack.enter_context(in_parts(pieces, table.size, client))
            record, notes = read_record(table, parts, offset, step, table is source)
            is_small = not client and record.length * len(names) <= _MOST_HELD
            return record.gathered() if is_small or not is_arx else record, notes

        (record, notes), (trial, more) = read(source), read(other) if other else (None, [])
        model, notes = identified(record, stated, structure), [*notes, *(f"Validation: {note}" for note in more)]
        if trial and not model._figures.orders.is_linear and trial.is_in_parts:
            Pieces(other, sides).require_room("Validate on a shorter stretch, or give --structure arx.")
            trial = trial.gathered()
        fits = model._fits_on(trial) if trial else {}
        drawn = _drawn(record, trial) if outputs.report else {}
    for note in notes:
        print(f"estimo: note: {note}", file=sys.stderr)
    if outputs.as_json:
        print_json(model.to_dict() | {"reading": notes} | ({"validation_fit_percent": plain(fits)} if other else {}))
    else:
        print(model, *model._fit_lines(fits, "the validation data"), sep="\n")
    outputs.write(model, lambda: _page(model, drawn, notes))


def _drawn(record: Any, trial: Any) -> dict[str, Any]:
    """The records that the page draws, besides one that the model holds."""
    drawn = {f"the first {min(record.length, _DRAWN):,} samples": record.gathered(_DRAWN)} if record.is_in_parts else {}
    if trial and trial.is_in_parts:
        return drawn | {f"the first {min(trial.length, _DRAWN):,} samples of validation": trial.gathered(_DRAWN)}
    return drawn | ({"the validation data": trial} if trial else {})


def _page(model: Any, records: dict[str, Any], notes: list[str]) -> Any:
    from estimo.report import identify_page

    return identify_page(model, records, notes=notes)

"""estimo identify."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from estimo.cli.output import AsJson, print_json
from estimo.errors import DataError, listing

EXAMPLES = """\b
Examples:
  estimo identify heater.csv --input power --output celsius --dt 2
  estimo identify heater.csv --input power --output celsius --structure arx --na 2 --nb 2 --nk 3 --json"""


def _order(meaning: str) -> Any:
    return Option(metavar="N", help=f"{meaning} Default: chosen.")


def identify(
    files: Annotated[list[str], Argument(help="A CSV file with a row for each sample; several are experiments.")],
    outputs: Annotated[list[str], Option("--output", metavar="NAME", help="An output column. Repeat it for several.")],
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
    dt: Annotated[float, Option(metavar="TIME", help="The time between samples.")] = 1.0,
    validation: Annotated[str | None, Option(metavar="FILE", help="Other data on which to report the fit.")] = None,
    as_json: AsJson = False,
) -> None:
    """Identify A y = B/F u + C/D e from measured signals, and test whether the estimate can be trusted."""
    from estimo.io.tables import TextTable
    from estimo.results import plain
    from estimo.sysid.selection import identify as choose

    names = [*outputs, *(inputs or ())]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{repeated[0]} is named twice among the inputs and the outputs.")

    def signals(paths: list[str]) -> dict[str, Any]:
        tables = [TextTable(path, keep_empty_rows=True) for path in paths]
        for path, table in zip(paths, tables, strict=True):
            if table.empty_lines:
                reading = (
                    "Each is taken as a lost sample, so the rows around it are not joined. Remove any that is not."
                )
                print(f"estimo: note: {path} has empty lines: {listing(table.empty_lines)}. {reading}", file=sys.stderr)
        sides = {"y": outputs, "u": inputs}
        return {side: [table.numbers(chosen, True) for table in tables] for side, chosen in sides.items() if chosen}

    data, other = signals(files), signals([validation]) if validation else None
    each = {
        name: value[0] if len(value) == 1 else value for name, value in (("nb", nb), ("nf", nf), ("nk", nk)) if value
    }
    model = choose(**data, **each, na=na, nc=nc, nd=nd, structure=structure, offset=offset, dt=dt)
    fits = model._fits_on(model._read(other["y"], other.get("u"))) if other else {}
    if as_json:
        print_json(model.to_dict() | ({"validation_fit_percent": plain(fits)} if other else {}))
    else:
        print(model, *model._fit_lines(fits, "the validation data"), sep="\n")

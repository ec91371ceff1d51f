"""estimo fit."""

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

from estimo.cli.output import AsJson, print_json
from estimo.errors import DataError

EXAMPLES = """\b
Examples:
  estimo fit calibration.csv --target y
  estimo fit calibration.csv --target y --input x --degree 3 --json"""


class Missing(StrEnum):
    RAISE = "raise"
    DROP = "drop"


def fit(
    file: Annotated[str, Argument(help="A CSV file with the column names on its first line.")],
    target: Annotated[list[str], Option(metavar="NAME", help="The column to explain. Repeat it for several.")],
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="NAME", help="A column to explain it by. Default: all the others.")
    ] = None,
    degree: Annotated[int | None, Option(metavar="N", help="Fit a polynomial of this degree in the inputs.")] = None,
    intercept: Annotated[bool, Option(help="Whether to fit a constant term.")] = True,
    missing: Annotated[Missing, Option(help="Refuse rows with an empty cell, or drop and count them.")] = Missing.RAISE,
    ridge: Annotated[float, Option(metavar="PENALTY", help="Shrink the coefficients by this penalty.")] = 0.0,
    as_json: AsJson = False,
) -> None:
    """Fit a column of a data file by least squares, with standard errors and intervals."""
    from estimo.io.tables import TextTable
    from estimo.learn import Polynomial, least_squares

    if both := set(target) & set(inputs or ()):
        raise DataError(f"{min(both)} cannot be both a target and an input.")
    table, drop = TextTable(file), missing is Missing.DROP
    y = table.numbers(target, drop)
    names = inputs or table.others(target)
    result = least_squares(
        table.numbers(names, drop) if names else y.to_numpy()[:, :0],
        y.to_series() if y.width == 1 else y,
        intercept=intercept,
        basis=None if degree is None else Polynomial(degree),
        missing="drop" if drop else "raise",
        ridge=ridge,
    )
    if as_json:
        print_json({"target": y.columns[0] if y.width == 1 else y.columns} | result.to_dict())
    else:
        print(result)

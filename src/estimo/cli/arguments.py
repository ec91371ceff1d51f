"""What the commands share in reading models and numbers."""

import os
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from estimo.errors import DataError

if TYPE_CHECKING:
    from estimo.engines.problems.base import Problem

At = Annotated[
    list[str] | None,
    Option(metavar="X", help="An observation, with commas between its values. Repeat it for more."),
]
Observed = Annotated[
    list[str] | None, Option(metavar="NAME", help="An observed variable. Default: those that nothing depends on.")
]
Constants = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="A constant: a number, or numbers with commas between.")
]


def model_text(model: str) -> str:
    from estimo.models.tokens import MOST_CHARACTERS

    if not os.path.exists(model) and any(sign in model for sign in ("~", "=", "∝", "propto", "\n")):
        return model
    try:
        with open(model, encoding="utf-8-sig") as file:
            return file.read(MOST_CHARACTERS + 1)
    except OSError as error:
        raise DataError(f"Cannot read the model file {model}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise DataError(f"The model file {model} is not UTF-8 text. Save it as that.") from None


def numbers(text: str, option: str) -> list[Any]:
    try:
        words = text.strip().removeprefix("[").removesuffix("]").split(",") if text else []
        return [complex(word) if "j" in word else float(word) for word in words]
    except ValueError:
        raise DataError(f"{option} takes numbers with commas between them, such as 0.5,2, not {text!r}.") from None


def entries(text: str) -> list[str]:
    """The parts between the commas that are outside brackets. Square brackets around the whole are dropped."""
    parts, depth, text = [""], 0, text.strip()
    for character in text[1:-1] if text.startswith("[") and text.endswith("]") else text:
        depth += (character in "([") - (character in ")]")
        parts += [""] if character == "," and not depth else [parts.pop() + character]
    return [part.strip().strip("\"'") for part in parts]


def matrix(text: str) -> list[list[str]]:
    """From rows between semicolons, or from nested lists."""
    is_nested = text.replace(" ", "").startswith("[[")
    return [entries(row) for row in (entries(text) if is_nested else text.strip().strip(";").split(";"))]


def constant(text: str, option: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not (values := numbers(value, option)):
        raise DataError(f"{option} takes NAME=VALUE, such as v=0.25, not {text!r}.")
    return name.strip(), values if len(values) > 1 or "[" in value else values[0]


def observations(model: "Problem", at: list[str]) -> Any:
    """A batch with one leading axis."""
    rows = [numbers(text, "--at") for text in at]
    if len({len(row) for row in rows}) > 1:
        raise DataError("Every --at must hold as many values as the others.")
    data = model.arrange(rows)
    if data.is_scalar and len(rows[0]) != 1:
        problem = f"{model.observed[0]} is one number, but --at {at[0]} holds {len(rows[0])}."
        raise DataError(f"{problem} Repeat --at for more observations, and write a decimal with a point.")
    return data.rows[:, 0] if data.is_scalar else data.rows

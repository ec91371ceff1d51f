"""estimo solve."""

import os
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

import estimo as es
from estimo.cli.output import AsJson, print_json
from estimo.errors import DataError, ModelError

EXAMPLES = """\b
Examples:
  estimo solve "s ~ Laplace(0, 1); x ~ Normal(s, 1)" --at 1 --at 800
  estimo solve "s ~ Gamma(a, rate=1); x[k] ~ Poisson(s)" --const a=2 --at 3,0,4 --rule map
  estimo solve model.txt --cost "pinball(0.9)" --at 2 --json"""


class Rule(StrEnum):
    MMSE = "mmse"
    MAD = "mad"
    MAP = "map"
    BAYES = "bayes"


def solve(
    model: Annotated[str, Argument(help="A model file, or the text of a model.")],
    at: Annotated[
        list[str] | None,
        Option(metavar="X", help="An observation, with commas between its values. Repeat it for more."),
    ] = None,
    target: Annotated[str, Option(metavar="NAME", help="The variable to estimate.")] = "s",
    rule: Annotated[Rule | None, Option(help="The posterior mean (the default), median or mode, or by --cost.")] = None,
    cost: Annotated[
        str | None, Option(metavar="TEXT", help='A listed cost, such as "huber(1)", or a formula in s and est.')
    ] = None,
    observed: Annotated[
        list[str] | None, Option(metavar="NAME", help="An observed variable. Default: those that nothing depends on.")
    ] = None,
    const: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="A constant: a number, or numbers with commas between.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the best estimate under a model, with the posterior's spread and interval."""
    from estimo.posterior import SPREAD_COLUMNS, summary_rows
    from estimo.results import Table, plain

    if (cost is not None) != (rule is Rule.BAYES) and rule is not None:
        raise ModelError("--cost goes with --rule bayes, and only with that. Give --cost alone.")
    stated = es.Model(_text(model), target, observed or None, dict(map(_constant, const or ())))
    estimator = getattr(es.estimate, rule or "mmse")(stated) if cost is None else es.estimate.bayes(stated, cost)
    result, rows, notes = estimator.to_dict(), [], ["Give observations with --at to see estimates."]
    if at or not stated.observed:
        x = _observations(stated, at or [""])
        estimates, posterior = estimator(x), stated.posterior(x)
        found = posterior.to_dict()
        result |= {"at": x, "estimate": estimates, "posterior": found}
        rows, notes = summary_rows(posterior, found, estimates), []
    if as_json:
        print_json(plain(result))
    else:
        header = [", ".join(stated.observed), "estimate", *SPREAD_COLUMNS]
        print(Table(repr(estimator), header, rows, notes).text())


def _text(model: str) -> str:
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


def _numbers(text: str, option: str) -> list[Any]:
    try:
        words = text.strip().removeprefix("[").removesuffix("]").split(",") if text else []
        return [complex(word) if "j" in word else float(word) for word in words]
    except ValueError:
        raise DataError(f"{option} takes numbers with commas between them, such as 0.5,2, not {text!r}.") from None


def _constant(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not (values := _numbers(value, "--const")):
        raise DataError(f"--const takes NAME=VALUE, such as v=0.25, not {text!r}.")
    return name.strip(), values if len(values) > 1 or "[" in value else values[0]


def _observations(model: "es.Model", at: list[str]) -> Any:
    """A batch with one leading axis."""
    from estimo.model import problem_of

    rows = [_numbers(text, "--at") for text in at]
    if len({len(row) for row in rows}) > 1:
        raise DataError("Every --at must hold as many values as the others.")
    data = problem_of(model).arrange(rows)
    if data.is_scalar and len(rows[0]) != 1:
        problem = f"{model.observed[0]} is one number, but --at {at[0]} holds {len(rows[0])}."
        raise DataError(f"{problem} Repeat --at for more observations, and write a decimal with a point.")
    return data.rows[:, 0] if data.is_scalar else data.rows

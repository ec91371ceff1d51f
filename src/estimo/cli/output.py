"""What the commands share in printing a result."""

import json
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, at full precision.")]


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result))

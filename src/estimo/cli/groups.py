"""Options that several commands share, declared once as the fields of a named tuple."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, get_args

from typer import Option


def _for_typer(annotation: Any) -> Any:
    """Code below the commands, which does not load Typer, gives a placeholder and a help as two texts."""
    match get_args(annotation):
        case kind, str(metavar), str(meaning):
            return Annotated[kind, Option(metavar=metavar, help=meaning)]
    return annotation


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer wants it: each parameter that is a named tuple gives way to its fields."""
    own = signature(command).parameters.values()
    groups = {parameter.name: parameter.annotation for parameter in own if hasattr(parameter.annotation, "_fields")}
    flat = [
        option.replace(kind=Parameter.KEYWORD_ONLY, annotation=_for_typer(option.annotation))
        for parameter in own
        for option in (signature(parameter.annotation).parameters.values() if parameter.name in groups else [parameter])
    ]

    @wraps(command)
    def run(**given: Any) -> None:
        gathered = {name: group(*map(given.pop, group._fields)) for name, group in groups.items()}
        command(**given, **gathered)

    run.__signature__ = signature(command).replace(parameters=flat)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in flat}
    return run

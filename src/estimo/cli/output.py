"""What the commands share in printing and keeping a result."""

import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from estimo.errors import DataError

if TYPE_CHECKING:
    from estimo.report import Page

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, at full precision.")]


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result))


class Outputs(NamedTuple):
    """Where a result goes."""

    as_json: AsJson = False
    report: Annotated[str | None, typer.Option(metavar="FILE.html", help="Write a page with plots.")] = None
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Keep the result, for estimo apply.")] = None

    def check(self, inputs: Iterable[str], out: str | None = None) -> None:
        """Before any work, refuse an output that cannot be written, or would replace an input or another output."""
        written = {
            flag: path
            for flag, path in {"--out": out, "--report": self.report, "--save": self.save}.items()
            if path is not None
        }
        if not written:
            return
        from estimo.io.writing import check_writable

        named = ["/dev/stdin" if path == "-" else path for path in inputs]
        files, taken = [path for path in named if os.path.exists(path)], dict[object, str]()
        for flag, path in written.items():
            target = check_writable(path)
            if target.exists() and any(map(target.samefile, files)):
                raise DataError(f"{flag} names the input, {path}. Choose another name.")
            if (other := taken.setdefault(target, flag)) != flag:
                raise DataError(f"{other} and {flag} both name {path}. Give each a file of its own.")

    def write(self, saved: object, page: Callable[[], "Page"]) -> None:
        """Save the result and write its page, if they were asked for."""
        if self.save:
            from estimo.saving import save

            save(saved, self.save)
        if self.report:
            page().write(self.report)

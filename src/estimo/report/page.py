"""One self-contained HTML page, and the blocks that it is made of."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NamedTuple, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined

from estimo import __version__
from estimo.io.writing import AnyPath, replacing
from estimo.lstsq.background import LEVEL
from estimo.report.charts import Chart, drawn
from estimo.report.typesetting import Formula, in_pieces
from estimo.results import Table, show


class Facts(NamedTuple):
    """A few figures, to be seen at a glance."""

    values: Mapping[str, Any]


class Verdict(NamedTuple):
    tone: Literal["good", "doubtful", "bad", "plain"]
    headline: str
    reasons: Sequence[str] = ()


class Listing(NamedTuple):
    """Text that is shown as it was typed."""

    title: str
    text: str


Block: TypeAlias = Table | Facts | Verdict | Listing | Formula | str


@dataclass(frozen=True)
class Page:
    """The answer, then how far to trust it, then plots, and last what was run."""

    subject: str
    """The kind of job, in a few words beside the title."""
    title: str
    answer: Sequence[Block]
    """The tables and sentences that the page opens with."""
    trust: Sequence[Block] = ()
    """Those on errors, tests and validation."""
    charts: Sequence[Chart] = ()
    """They are drawn only when the page is rendered."""
    run: Sequence[Block] = ()
    """What was read and assumed."""
    formulas: Mapping[str, Any] = field(default_factory=dict)
    """The SymPy expressions to typeset in tables, by the text that stands for them there."""
    from_shell: bool = True
    """Whether to show this process's arguments as the command that was run."""

    def html(self) -> str:
        """The whole document, with its plots and styles inside it."""
        pages = Environment(
            loader=PackageLoader(__package__, "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        pages.filters |= {"show": show, "brief": brief, "pieces": in_pieces, "kind": lambda block: type(block).__name__}
        command = [Listing("Command", shlex.join(["estimo", *sys.argv[1:]]))] * self.from_shell
        return pages.get_template("page.html").render(
            page=self,
            figures=drawn(self.charts),
            run=[*command, *self.run],
            version=__version__,
            today=date.today(),
        )

    def write(self, path: AnyPath) -> None:
        """As UTF-8, whole or not at all."""
        text = self.html()
        with replacing(path) as draft:
            draft.write_text(text, "utf-8")


def brief(value: Any) -> str:
    """A figure to the digits that a glance takes in."""
    if isinstance(value, float | complex) and value == value:
        return format(value, ".8g" if 0.9999 < abs(value) < 1 else ".4g")
    return f"{value:,}" if isinstance(value, int) else show(value)


def p_value_table(p_values: Mapping[str, Sequence[float]], names: Sequence[str] = ("p-value",)) -> list[Table]:
    """The tests of the residuals, with a column for each name, if there were any."""
    rows = [
        [
            test.replace("_", " "),
            *(f"{p:.2g}" if p else "< 1e-300" for p in ps),
            "failed" if min(ps) < LEVEL else "passed",
        ]
        for test, ps in p_values.items()
    ]
    return [Table(f"Tests, at the level {LEVEL:g}", ["test", *names, "outcome"], rows)] * bool(rows)

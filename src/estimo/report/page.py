"""One self-contained HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from estimo.io.writing import AnyPath, replacing
from estimo.results import Result, Table


@dataclass(frozen=True)
class Page:
    parts: Sequence[Result | Table | str]

    def write(self, path: AnyPath) -> None:
        tables = (p._table() if isinstance(p, Result) else p for p in self.parts)
        body = "".join(t.html() if isinstance(t, Table) else f"<p>{escape(str(t))}</p>" for t in tables)
        with replacing(path) as draft:
            draft.write_text(f'<!doctype html><meta charset="utf-8">{body}', "utf-8")

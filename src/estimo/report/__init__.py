"""Self-contained HTML pages."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from estimo.report.page import Page
from estimo.report.rows import Rows
from estimo.report.signals import Signals
from estimo.results import Result, Table

__all__ = ["Page", "Rows", "Signals", "apply_page", "filter_page", "fit_page", "identify_page"]


def fit_page(
    model: Any,
    data: Rows | tuple[Any, Any] | None = None,
    *,
    diagnosis: Result | None = None,
    judged: Iterable[Result | str] = (),
    predictions: Table | None = None,
    notes: Sequence[str] = (),
) -> Page:
    return Page([diagnosis or model, *judged, *filter(None, [predictions]), *notes])


def identify_page(model: Any, records: Mapping[str, Any] | None = None, *, notes: Sequence[str] = ()) -> Page:
    return Page([model, *notes])


def filter_page(
    adaptive: Any, signals: Signals, table: Table, *, rate: float | None = None, notes: Sequence[str] = ()
) -> Page:
    return Page([table, *notes])


def apply_page(
    saved: Any, signals: Signals, *, counts: Mapping[Any, int] | None = None, notes: Sequence[str] = ()
) -> Page:
    return Page([saved, *notes])

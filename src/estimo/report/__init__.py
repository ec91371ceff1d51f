"""Self-contained HTML pages: `write` for any result, and a page for each command."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.report.detecting import detect_page
    from estimo.report.filtering import apply_page, filter_page
    from estimo.report.fitting import fit_page
    from estimo.report.general import write
    from estimo.report.identifying import identify_page
    from estimo.report.page import Page
    from estimo.report.rows import Rows
    from estimo.report.signals import Signals
    from estimo.report.solving import solve_page

__all__ = [
    "Page",
    "Rows",
    "Signals",
    "apply_page",
    "detect_page",
    "filter_page",
    "fit_page",
    "identify_page",
    "solve_page",
    "write",
]

__getattr__ = exports(
    __name__,
    {"Page": "page", "Rows": "rows", "Signals": "signals", "write": "general"}
    | {"solve_page": "solving", "detect_page": "detecting", "fit_page": "fitting", "identify_page": "identifying"}
    | dict.fromkeys(["apply_page", "filter_page"], "filtering"),
)

"""A page for any result, from Python."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

from estimo import report
from estimo.assessment.figures import Assessment
from estimo.detect.detector import Detector
from estimo.errors import DataError
from estimo.estimate.estimator import Estimator
from estimo.filters.fitted import weight_table
from estimo.filters.online import AdaptiveFilter
from estimo.io.writing import AnyPath, check_writable
from estimo.learn.classifier import Classifier
from estimo.learn.neighbors import Neighbors
from estimo.learn.validation.results import Selection, Validation
from estimo.lstsq.diagnosis import Diagnosis
from estimo.lstsq.fit import Fit
from estimo.report.charts import Chart
from estimo.report.filtering import weight_charts
from estimo.report.fit_charts import of_judged
from estimo.report.page import Page
from estimo.report.solving import Solution
from estimo.report.typesetting import by_text
from estimo.results import Result
from estimo.sysid.model import IdentifiedModel
from estimo.sysid.responses import FrequencyResponse


def write(result: Any, path: AnyPath, *, data: tuple[Any, Any] | None = None, notes: Sequence[str] = ()) -> None:
    """Write a result, or a list of results of which the first is the subject, as one HTML page that works offline.

    For a fit, neighbours or a classifier, `data=(X, y)` adds the plots of the data and the tests of the residuals.
    `notes` are sentences to end the page with. The file is written whole or not at all.
    """
    results = list(result) if isinstance(result, list | tuple) else [result]
    for each in results or [None]:
        if not isinstance(each, Result | AdaptiveFilter):
            raise DataError(f"A report is of a result, such as a fit or an estimator, not of {type(each).__name__}.")
    check_writable(path)
    page, others = _page(results[0], results[1:], data)
    for other in map(_plain, others):
        page = replace(page, trust=[*page.trust, *other.answer], charts=[*page.charts, *other.charts])
        page = replace(page, formulas={**page.formulas, **other.formulas})
    notes = [notes] if isinstance(notes, str) else notes
    replace(page, run=[*page.run, *notes], from_shell=False).write(path)


def _page(first: Any, others: list[Any], data: Any) -> tuple[Page, list[Any]]:
    """The page of the first result, and those of the others that are not on it."""
    diagnosis = first if isinstance(first, Diagnosis) else None
    model = first._fit if diagnosis else first.model if isinstance(first, Selection) else first
    if isinstance(model, Fit | Neighbors | Classifier):
        if data is not None:
            _require_pair(data)
        if data is not None and isinstance(model, Fit):
            diagnosis = diagnosis or model.diagnose(*data)
        judged = [each for each in (first, *others) if isinstance(each, Validation | Selection)]
        page = report.fit_page(model, data and tuple(data), diagnosis=diagnosis, judged=judged)
        if diagnosis and data is None:
            page = replace(page, charts=[*page.charts, Chart("Residuals in order", diagnosis.plot)])
        return page, [each for each in others if each not in judged]
    if data is not None:
        raise DataError("data= goes with a least-squares fit, neighbours or a classifier. Leave it out.")
    if isinstance(first, Estimator):
        return report.solve_page(first, Solution()), others
    if isinstance(first, Detector):
        return report.detect_page(first), others
    return report.identify_page(first) if isinstance(first, IdentifiedModel) else _plain(first), others


def _require_pair(data: Any) -> None:
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and all(isinstance(part, Sized) for part in data)
    if not is_pair or len(data[0]) != len(data[1]):
        raise DataError("data must be the pair (X, y) that was fitted, with as many rows in each.")


def _plain(result: Any) -> Page:
    """Its own table and its own plot."""
    if isinstance(result, AdaptiveFilter):
        table = weight_table(repr(result), {"value": result.weights}, [])
        return Page("report", table.title, [table], charts=[*weight_charts(result.weights)])
    table = result._table()
    title, panels = table.title.partition("\n")[0], 1 + isinstance(result, FrequencyResponse)
    charts = [*of_judged(result)] or [Chart(title, result.plot, "", panels, True)]
    formulas = by_text(result.figures.values() if isinstance(result, Assessment) else ())
    return Page("report", title, [table], charts=charts, formulas=formulas)

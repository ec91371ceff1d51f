"""The page of an estimator."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.assessment.figures import Assessment
from estimo.engines.batches import observe
from estimo.engines.routes.scalar import ScalarRoute
from estimo.errors import EstimoError
from estimo.estimate.estimator import Estimator
from estimo.inputs import Array
from estimo.lazy import special, sympy
from estimo.report import typesetting
from estimo.report.charts import Chart
from estimo.report.page import Block, Facts, Listing, Page, Verdict
from estimo.results import Table, axes, band

_MOST_DRAWN = 4


class Solution(NamedTuple):
    """What is known of an estimator. Any part may be absent."""

    x: Any = None
    """Observations, along a first axis."""
    estimates: Table | None = None
    fit: Any = None
    """The posterior there, or the fit by maximum likelihood."""
    tables: Sequence[Table] = ()
    assessed: Sequence[tuple[Estimator, Assessment | None]] = ()
    """The estimator and its rivals, with the assessments that the tables draw on."""

    def of(self, estimator: Estimator) -> Assessment | None:
        return next((found for own, found in self.assessed if own is estimator), None)

    @property
    def rivals(self) -> dict[Estimator, Any]:
        """With their mean squared errors, from the last assessment of each."""
        return {rival: found and found.to_dict()["mse"] for rival, found in self.assessed}

    @property
    def formulas(self) -> dict[str, Any]:
        """The expressions in the tables, by their text."""
        wholes = [rival.formula for rival, _ in self.assessed]
        wholes += [figure for _, found in self.assessed if found for figure in found.figures.values()]
        return typesetting.by_text(wholes)


def solve_page(estimator: Estimator, found: Solution, *, brief: bool = False, notes: Sequence[str] = ()) -> Page:
    """A `brief` page looks for no formula."""
    answer: list[Block] = [] if brief else [*equations(estimator)]
    if (table := found.estimates) and table.rows:
        answer.append(table._replace(title="Estimates"))
    trust: list[Block] = [*_verdict(found.of(estimator)), *(_filled(table) for table in found.tables if table.title)]
    charts = [*_charts(estimator, found)]
    run: list[Block] = [Listing("Model", estimator.model._description), *notes]
    run += ["Plots need observations, or values for the model's symbols."] * (not charts)
    return Page(
        "solve", estimator._title(), answer or ["No observations were given."], trust, charts, run, found.formulas
    )


def equations(estimator: Estimator) -> Iterator[Block]:
    if estimator.formula is None:
        yield "No closed form was found, so estimates are computed in numbers."
        return
    problem = estimator._problem
    for label, part in zip(
        problem.labels, estimator.formula if problem.is_vector else [estimator.formula], strict=True
    ):
        name, _, index = label.partition("[")
        yield typesetting.equation(typesetting.estimate_of(sympy.Symbol(name), index.rstrip("]")), part)


def _filled(table: Table) -> Table:
    return table._replace(rows=[row for row in table.rows if set(row[1:]) - {"-", ""}])


def _verdict(found: Assessment | None) -> Iterator[Block]:
    if found is None:
        return
    caveat = ["They are averages over the data that the model can give, and hold as far as the model does."]
    if found.trials:
        yield Verdict("doubtful", f"The estimator's errors were measured in {found.trials:,} random trials.", caveat)
    else:
        how = "exactly" if found.method == "exact" else "without sampling"
        yield Verdict("plain", f"The estimator's errors were worked out {how}.", caveat)
    if len(found.labels) == 1:
        values = {name: found.in_numbers(name)[0] for name in ("bias", "mse", "efficiency")}
        # A figure within its error of zero is left to the table, which shows that error.
        known = {name: v for name, (v, e) in values.items() if isinstance(v, float) and abs(v) >= e}
        if "mse" in known:
            yield Facts({"root mean squared error": known.pop("mse") ** 0.5} | known)


def _charts(estimator: Estimator, found: Solution) -> Iterator[Chart]:
    problem = estimator._problem
    if (grid := _grid(estimator)) is not None:
        yield Chart("The estimator", partial(_curve, estimator, _affordable(estimator, grid), found))
        if len(found.rivals) > 1 and not problem.is_vector:
            yield Chart("The rules compared", partial(_rivals, found.rivals, grid))
    count = 0 if found.x is None or found.fit is None else min(len(found.x), _MOST_DRAWN)
    if count and estimator.rule == "ml":
        first = found.fit if count == 1 else estimator.fit(found.x[:1])  # type: ignore[attr-defined]
        for name in problem.labels[:_MOST_DRAWN]:
            caption = "The shading is the 95% interval" + ", for the first observation" * (len(found.x) > 1) + "."
            yield Chart(f"Profile likelihood of {name}", partial(first.plot, name=name), caption)
    for row in range(count * (estimator.rule != "ml")):
        title = f"Posterior at {', '.join(problem.observed)} = {observe(problem, found.x).value(row)}"
        is_scalar = isinstance(found.fit._route, ScalarRoute) and not problem.is_vector
        caption = "The shading is the central 95% interval." if is_scalar else "Each component on its own."
        yield Chart(
            title if problem.observed else "Distribution",
            partial(_posterior, estimator, found, row, is_scalar),
            caption,
        )
    errors = {rival.rule: np.sum(mse) for rival, mse in found.rivals.items() if _is_finite(mse)}
    if len(errors) > 1:
        caption = "Summed over the targets." * problem.is_vector
        yield Chart("Mean squared error by rule", partial(_errors, errors, estimator.rule), caption)
    elif (own := found.of(estimator)) and all(_is_finite(own.to_dict()[name] or 0) for name in ("mse", "crb")):
        yield Chart("Mean squared error", own.plot)


def _is_finite(values: Any) -> bool:
    return all(isinstance(value, int | float) for value in (values if isinstance(values, list) else [values]))


def _grid(estimator: Estimator) -> Array | None:
    """Likely values of the observation, if it is one real number that the model can draw."""
    problem = estimator._problem
    if not problem.observed or problem.has_complex_target:
        return None
    try:
        data = observe(problem, estimator.model.sample(2000))
    except EstimoError:  # a parameter has no value, or the record no length
        return None
    if not data.is_scalar or data.rows.dtype.kind == "c":
        return None
    levels = special.ndtr(np.linspace(-2.6, 2.6, 161))
    return np.unique(np.quantile(data.rows[:, 0], levels, method="nearest"))


def _affordable(estimator: Estimator, grid: Array) -> Array:
    """Fewer points where each takes a search or a simulation."""
    is_slow = estimator.method == "montecarlo" or estimator.rule == "ml"
    return grid[np.unique(np.linspace(0, len(grid) - 1, 25).astype(int))] if is_slow else grid


def _curve(estimator: Estimator, grid: Array, found: Solution, ax: Any) -> None:
    estimator.plot(ax, grid)
    if estimator._problem.is_vector:
        return
    if estimator.rule != "ml":
        low, high = estimator.model.posterior(grid).interval().T
        if ax.lines[0].get_linestyle() == "None":
            ax.vlines(grid, low, high, alpha=0.2, linewidth=4, label="95% of the posterior")
        else:
            band(ax, grid, low, high, label="95% of the posterior")
    if found.x is not None and (near := found.x[np.abs(found.x - grid.mean()) <= np.ptp(grid)]).size:
        ax.plot(near, estimator(near), "o", color="C1", markersize=6, label="observed")
    ax.legend()


def _rivals(rivals: Mapping[Estimator, Any], grid: Array, ax: Any) -> None:
    for place, rival in enumerate(rivals):
        try:
            line = rival.plot(ax, _affordable(rival, grid)).lines[-1]
        except EstimoError:
            ax.plot([], [], " ", label=f"{rival.rule}: not defined throughout")
            continue
        if line.get_linestyle() == "None":
            line.set(marker="os^vx+"[place], fillstyle="none")
        else:
            line.set_linestyle(["-", "--", "-.", ":", (0, (6, 4)), (0, (1, 3))][place])
    ax.legend()


def _posterior(estimator: Estimator, found: Solution, row: int, is_scalar: bool, ax: Any) -> None:
    posterior = estimator.model.posterior(found.x[row])
    posterior.plot(ax)
    ax.set_ylim(0, 1.06 * ax.dataLim.y1)
    if not is_scalar:
        return
    ax.lines[0].set_label("_")
    ax.axvspan(*posterior.interval(), alpha=0.13, linewidth=0)
    ax.axvline(np.ravel(estimator(found.x[row]))[0], color="C1", label=f"{estimator.rule} estimate")
    ax.legend()


def _errors(errors: Mapping[str, float], chosen: str, ax: Any) -> None:
    colours = ["C0" if rule == chosen else "#b4bdc8" for rule in errors]
    bars = axes(ax, "mean squared error", "").barh(list(errors), list(errors.values()), 0.6, color=colours)
    ax.bar_label(bars, fmt="%.4g", padding=3)
    ax.margins(x=0.15)
    ax.invert_yaxis()

"""What all estimators share."""

from abc import abstractmethod
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.costs import Cost
from estimo.engines.batches import observe
from estimo.engines.problems.base import Observations
from estimo.errors import NoClosedForm
from estimo.lazy import sympy
from estimo.model import Model, problem_of
from estimo.results import Result, Table, axes, literal_legend, trace

if TYPE_CHECKING:
    from estimo.estimate.formulas import Derived

_MOST_DRAWN = 10


class Estimator(Result):
    """A function from observations to estimates: call it as `est(x)`.

    A scalar observation maps an array of any shape to the same shape. A vector observation or target lies on the last
    axis, and leading axes are a batch. A mapping from the observed names to arrays, such as a sample, also serves.
    """

    def __init__(self, model: Model, rule: str, cost: Cost | None, method: str) -> None:
        self._model, self._problem, self._rule, self._cost, self._method = model, problem_of(model), rule, cost, method
        if method == "exact":
            self._derived()

    def __call__(self, x: Any) -> Any:
        """Raises DataError for an observation that the model rules out, and NoEstimate if there is no optimum."""
        data = observe(self._problem, x)
        if self._method == "exact" and (closed := self._derived().closed):
            return closed.apply(data, self._estimate)
        return self._estimate(data)

    @abstractmethod
    def _estimate(self, data: Observations) -> Any: ...

    def _rebuilt(self, model: Model) -> "Estimator":
        """The estimator by the same rule under another model."""
        from estimo import estimate

        return (
            estimate.bayes(model, self._cost or "") if self._rule == "bayes" else getattr(estimate, self._rule)(model)
        )

    @property
    def model(self) -> Model:
        """The model under which it was derived."""
        return self._model

    @property
    def rule(self) -> str:
        """The name of the call that made it, such as "mmse"."""
        return self._rule

    @property
    def cost(self) -> Cost | None:
        """The cost that it minimises, if there is one."""
        return self._cost

    @property
    def method(self) -> str:
        """The route by which estimates are computed."""
        return self._method

    @cached_property
    def _derivation(self) -> "Derived | NoClosedForm":
        from estimo.estimate.formulas import derive  # it loads SymPy

        try:
            return derive(self)
        except NoClosedForm as refusal:
            return NoClosedForm(*refusal.args)  # without the frames of its traceback

    def _derived(self) -> "Derived":
        if isinstance(found := self._derivation, NoClosedForm):
            raise NoClosedForm(*found.args)
        return found

    @property
    def formula(self) -> Any:
        """The closed form as a SymPy expression, or None if none is found within the time limit.

        It holds wherever the estimate exists. For a vector target it is a column matrix.
        """
        return None if isinstance(found := self._derivation, NoClosedForm) else found.formula

    @property
    def latex(self) -> str | None:
        """`formula` as LaTeX without dollar signs, or None if there is no closed form."""
        return None if self.formula is None else sympy.latex(self.formula)

    def _roles(self) -> dict[str, Any]:
        names = {"target": self._problem.target, "observed": list(self._problem.observed)}
        return {"rule": self._rule, "cost": self._cost and self._cost.label, **names, "method": self._method}

    def to_dict(self) -> dict[str, Any]:
        return self._roles() | {"formula": None if self.formula is None else str(self.formula), "latex": self.latex}

    def _equations(self) -> list[str]:
        if self.formula is None:
            return []
        parts = self.formula if self._problem.is_vector else [self.formula]
        return [f"estimate of {label} = {part}" for label, part in zip(self._problem.labels, parts, strict=True)]

    def _title(self) -> str:
        has_own_cost = self._rule in ("bayes", "constrained")
        kind = self._rule.title() if has_own_cost else self._rule.upper()
        cost, given = f" under the cost {self._cost}" * has_own_cost, ", ".join(self._problem.observed)
        return f"{kind} estimator{cost} of {self._problem.target} from {given or 'no observation'}, by {self._method}"

    def _table(self) -> Table:
        return Table(self._title(), (), (), self._equations())

    def plot(self, ax: Any = None, x: Any = None) -> Any:
        """Draw the estimate against one real observation, over x or else over what the model makes likely.

        From other observations, estimates are drawn against the truth in random trials, or else for each of x in turn.
        """
        problem, draws = self._problem, self._model.sample(400) if x is None else {}
        given = draws if x is None else x
        data, truths = observe(problem, given), None
        if data.is_scalar and data.rows.dtype.kind != "c":
            points, across = np.sort(data.rows[:, 0]), problem.observed[0]
            given = points = points[4:-4] if x is None else points
            is_joint = problem.is_vector or problem.has_complex_target
            style = "o" if (not np.any(points % 1) if is_joint else problem.breaks() is None) else "-"
        else:
            across, style = "observation", "."
            points, names = np.arange(len(data.rows)), dict.fromkeys(name.split("[")[0] for name in problem.labels)
            if names.keys() <= draws.keys():
                truths, across = np.column_stack([draws[name] for name in names]), f"true {problem.target}"
        estimates = np.reshape(self(given), (len(points), len(problem.labels)))
        ax, lines = axes(ax, across, f"estimate of {problem.target}"), []
        parts: dict[str, Any] = {"Re ": np.real, "Im ": np.imag} if estimates.dtype.kind == "c" else {"": np.real}
        for (place, label), (word, part) in product(enumerate(problem.labels[:_MOST_DRAWN]), parts.items()):
            name = word + label if word or problem.is_vector else self._rule
            along = points if truths is None else part(truths[:, place])
            lines += trace(ax, along, part(estimates[:, place]), style, label=name)
        if lines[1:]:
            literal_legend(ax, lines, [line.get_label() for line in lines])
        return ax

"""One face for the estimators that can be assessed: ours, formulas and functions."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from estimo.engines.expectation.experiment import Experiment, TextExperiment, constants_of, is_parameter, with_constants
from estimo.engines.gaussian.problem import GaussianProblem
from estimo.engines.problems.text import TextProblem
from estimo.errors import EstimoError, ModelError, listing
from estimo.estimate.estimator import Estimator
from estimo.inputs import Array, as_double
from estimo.model import Model, problem_of
from estimo.models import calculus
from estimo.models.estimators import formula_text, read_estimators, require_elements
from estimo.models.expression import INDEX, Expr, apply, nodes, substitute
from estimo.models.joint import require_values
from estimo.models.language import read_model
from estimo.models.programs import Program

_SHIFT_COSTS = ("squared", "absolute", "pinball", "linex", "huber", "hit_or_miss")
_FEWEST_SORTED = 64
_CONVENTION = (
    "An estimator function takes a batch of observations, with the elements of a vector on the last axis, and returns "
    "an estimate for each, as lambda x: x.mean(axis=-1) does. The components of a vector target go on the last axis."
)


@dataclass(frozen=True)
class Candidate:
    label: str
    apply: Callable[[Array], Array]
    """From rows of observations to rows of estimates."""
    is_linear: bool = False
    """Whether it is known to be a constant plus a linear function."""
    accuracy: float = 1e-15
    """Of each estimate, relative to the larger of its size and the spread of its error."""
    is_formula: bool = False
    is_random: bool = False
    conditions: Callable[[Array], Array] | None = None
    """From rows of observations to the truth of each condition in its formula."""


def candidate_of(est: Any, experiment: Experiment, example: Array) -> Candidate:
    """`example` holds some rows of observations."""
    if isinstance(est, Estimator):
        return _ours(informed(est, experiment.at), experiment)
    if (text := formula_text(est)) is not None:
        return _formula(text, experiment)
    if not callable(est):
        raise ModelError(f"An estimator is one from es.estimate, a formula or a function, not {type(est).__name__}.")
    if str(getattr(est, "__module__", "")).startswith("estimo.estimate"):
        raise ModelError(f"Build the estimator first, as in es.estimate.{est.__name__}(model).")
    return _function(est, experiment, example)


def label_of(est: Any) -> str:
    if isinstance(est, Estimator):
        return f"{est.rule} under {est.cost}" if est.rule == "bayes" else est.rule
    return formula_text(est) or getattr(est, "__name__", "function").replace("<lambda>", "function")


def informed(est: Estimator, at: Mapping[str, Any]) -> Estimator:
    """With the true values for the parameters that its model leaves as symbols. Maximum likelihood estimates them."""
    own = problem_of(est.model)
    if est.rule == "ml" or not isinstance(own, TextProblem):
        return est
    known = {name: value for name, value in at.items() if name in own.spec.members and is_parameter(own.spec, name)}
    known = {name: value for name, value in known.items() if name not in (*own.target_names, *own.observed)}
    if not known:
        return est
    return est._rebuilt(Model(own.spec.text, own.target_names, own.observed, constants_of(own.spec) | known))


def read_formulas(text: str, problem: TextProblem, labels: Sequence[str]) -> list[Expr]:
    """One for each of the labels of a target."""
    parts = read_estimators(text, problem.spec, problem.observed)
    if cheats := [name for name in problem.target_names if any(name in part.symbols for part in parts)]:
        raise ModelError(f"The estimator {text} uses the target {cheats[0]}. Write it in {listing(problem.observed)}.")
    if len(parts) != len(labels):
        raise ModelError(
            f"One formula is needed for each of {listing(labels)}, in a list if several, not {len(parts)}."
        )
    return parts


def _ours(est: Estimator, experiment: Experiment) -> Candidate:
    problem, own = experiment.problem, est.model
    if own.observed != problem.observed and set(own.observed) == set(problem.observed):
        raise ModelError(f"The estimator observes {listing(own.observed)}, but the model has them in another order.")

    def apply(rows: Array) -> Array:
        x, places = _distinct(rows)
        try:
            found = np.reshape(est(x[:, 0] if experiment.is_scalar else x), (len(x), -1))[places]
        except EstimoError as error:
            reason = re.sub(r" at index \d+", "", str(error))
            raise type(error)(
                f"The estimator fails on data that the model can give, so it has no average. {reason}"
            ) from None
        if found.shape[1] != len(problem.labels):
            raise ModelError(f"The estimator is for {own.target}, but the model's target is {problem.target}.")
        return found

    shifts = est.cost is None or est.cost.kind in _SHIFT_COSTS
    is_linear = est.rule == "lmmse" or (est.method == "gaussian" and shifts and est.rule != "constrained")
    return Candidate(label_of(est), apply, is_linear, 1e-13 if is_linear else 1e-9)


def _distinct(x: Array) -> tuple[Array, Array | slice]:
    """Short records of counts repeat. This gives each once, and the place among them of every row."""
    if len(x) < _FEWEST_SORTED or x.shape[1] < 2 or x.dtype.kind == "c" or (x[0] % 1).any():
        return x, slice(None)
    base = np.ptp(x) + 1
    if not (x.shape[1] * np.log2(base) < 53 and np.array_equal(x, np.rint(x))):
        return x, slice(None)
    codes = np.einsum("ij,j", x - x.min(), np.cumprod([1, *[base] * (x.shape[1] - 1)]))
    _, first, places = np.unique(codes, return_index=True, return_inverse=True)
    return x[first], places


def _formula(text: str, experiment: Experiment) -> Candidate:
    problem = experiment.problem
    if not isinstance(problem, TextProblem):  # its observation is x, or the record x[k]
        is_complex = isinstance(problem, GaussianProblem) and problem.has_complex_target
        law = "ComplexNormal(s, var=1)" if is_complex else "Normal(s, 1)"
        problem = TextProblem(read_model(f"x{'[k]' * (not experiment.is_scalar)} ~ {law}", {}), ["s"], None)
    values = {}
    if isinstance(experiment, TextExperiment):
        spec, values = problem.spec, experiment.values
        lists = {name: value for name, value in experiment.at.items() if name + INDEX in spec.groups}
        spec = replace(with_constants(spec, lists) if lists else spec, lengths=experiment.lengths)
        problem = TextProblem(spec, problem.target_names, problem.observed)
    parts = [substitute(part, values) for part in read_formulas(text, problem, experiment.problem.labels)]
    require_values(problem.spec, {name for part in parts for name in part.symbols} - {*problem.variables})
    for part in parts:
        require_elements(part, problem.scope(np.empty((0, experiment.width))).lengths)

    def run(program: Program, x: Array) -> Array:
        scope = replace(problem.scope(x), in_order=True)
        columns = [np.broadcast_to(np.reshape(column, -1), len(x)) for column in program(scope)]
        return columns[0][:, None] if len(columns) == 1 else np.column_stack(columns)

    is_linear, tests = all(calculus.is_linear(part, problem.variables) for part in parts), _conditions(parts)
    conditions = partial(run, Program(tests)) if tests else None
    return Candidate(text, partial(run, Program(parts)), is_linear, is_formula=True, conditions=conditions)


def _conditions(formulas: Sequence[Expr]) -> list[Expr]:
    """Their comparisons, and the sign of what is inside each abs in those."""
    tests = [node for node in nodes(formulas) if node.op in ("lt", "le") and not node.indexed]
    inside = (node.args[0] for node in nodes(tests) if node.op == "abs" and not node.indexed)
    return tests + [apply("re", part) < 0 for part in inside]


def _function(function: Callable[[Any], Any], experiment: Experiment, example: Array) -> Candidate:
    shape = (len(experiment.problem.labels),) * experiment.problem.is_vector

    def call(x: Array, batch: tuple[int, ...]) -> Array:
        try:
            found = np.asarray(function(x.copy()))
        except Exception as error:
            raise ModelError(f"The estimator raised {type(error).__name__}: {error}. {_CONVENTION}") from error
        if found.shape not in {batch + shape, batch + (shape or (1,))} or found.dtype.kind not in "biufc":
            raise ModelError(f"{_CONVENTION} For shape {x.shape} it gave {found.dtype} of shape {found.shape}.")
        return as_double(found).reshape(*batch, -1)

    def at_once(x: Array) -> Array:
        return call(x[:, 0] if experiment.is_scalar else x, (len(x),))

    def one_by_one(x: Array) -> Array:
        return np.array([call(row, ()) for row in (x[:, 0] if experiment.is_scalar else x)])

    label = label_of(function)
    # A function for one observation, such as np.mean, may accept a batch and then mix its rows.
    count = next(size for size in (7, 11, 13) if size not in (*shape, example.shape[1]))
    trial = np.resize(example, (count, example.shape[1]))
    with suppress(ModelError):
        whole = at_once(trial)
        if not _agree(whole, at_once(trial)):
            return Candidate(label, at_once, is_random=True)
        if _agree(whole[4:1:-1], at_once(trial[4:1:-1])):
            return Candidate(label, at_once)
    return Candidate(label, one_by_one, is_random=not _agree(one_by_one(trial), one_by_one(trial)))


def _agree(some: Array, others: Array) -> bool:
    spread = np.nan_to_num(np.abs(some - some[0]), posinf=0).max()
    return np.allclose(some, others, rtol=1e-13, atol=1e-6 * spread, equal_nan=True)

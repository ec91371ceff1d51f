"""estimo solve."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import estimo as es
from estimo.cli.arguments import At, Constants, Observed, constant, model_text, observations
from estimo.cli.output import Outputs, print_json
from estimo.cli.scheduler import Scheduler, cluster_client
from estimo.errors import ModelError

if TYPE_CHECKING:
    from estimo.report import Page
    from estimo.results import Table

EXAMPLES = """\b
Examples:
  estimo solve "p(s, x) = 1/x for 0 < s < x < 1"
  estimo solve "s ~ Laplace(0, 1); x ~ Normal(s, 1)" --at 1 --at 800
  estimo solve "x[k] ~ Normal(m, var=v)" --target m --target v --at 0.55,0.68,0.27,0.58
  estimo solve model.txt --cost "pinball(0.9)" --at 2 --json"""

_NO_FORMULA = "No closed form was found."


class Rule(StrEnum):
    MMSE = "mmse"
    MAD = "mad"
    MAP = "map"
    ML = "ml"
    LMMSE = "lmmse"
    BAYES = "bayes"
    CONSTRAINED = "constrained"


def solve(
    model: Annotated[str, Argument(help="A model file, or the text of a model.")],
    at: At = None,
    target: Annotated[
        list[str] | None, Option(metavar="NAME", help="What to estimate. Repeat it for several. Default: s.")
    ] = None,
    rule: Annotated[Rule | None, Option(help="Default: mmse if the target has a prior, and else ml.")] = None,
    cost: Annotated[
        str | None, Option(metavar="TEXT", help='A listed cost, such as "huber(1)", or a formula in s and est.')
    ] = None,
    form: Annotated[
        str | None, Option(metavar="TEXT", help='Find the best estimator of a form, such as "w*x^2".')
    ] = None,
    observed: Observed = None,
    const: Constants = None,
    true: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Assess at this true value of a parameter or target.")
    ] = None,
    length: Annotated[
        int | None, Option(metavar="N", min=1, help="Assess on records of this length. Default: that of --at.")
    ] = None,
    latex: Annotated[bool, Option("--latex", help="Print the formula as LaTeX too.")] = False,
    brief: Annotated[bool, Option("--brief", help="Only the estimates, which is much quicker.")] = False,
    scheduler: Scheduler = None,
    *,
    outputs: Outputs,
) -> None:
    """Find the best estimator under a model: its formula, its estimates, and how good it is."""
    from estimo.engines.batches import without_loading
    from estimo.model import problem_of
    from estimo.results import plain

    if brief and scheduler:
        raise ModelError("--scheduler serves the assessment, which --brief leaves out. Give one of them.")
    outputs.check([model])
    targets = [name for names in target or ["s"] for name in names.split(",")]
    stated = es.Model(
        model_text(model), targets, observed or None, dict(constant(text, "--const") for text in const or ())
    )
    estimator = _estimator(stated, rule, cost, form, length)
    problem: Any = problem_of(stated)
    x = observations(problem, at or [""]) if at or not stated.observed else None
    truth = dict(constant(text, "--true") for text in true or ())
    with without_loading(not outputs.save):
        result, estimates, fit = _estimates(estimator, x)
    result, lines = (estimator._roles() if brief else estimator.to_dict()) | result, [estimator._title()]
    if not brief:
        lines += (
            (estimator._equations() + [estimator.latex] * latex) if estimator.formula is not None else [_NO_FORMULA]
        )
    # Each part is shown when it is ready, since the later ones can take seconds.
    if not outputs.as_json:
        print(estimates._replace(title="\n".join(lines)).text(), flush=True)
    parts = []
    if not brief:
        from estimo.cli import solution

        with cluster_client(scheduler) as client, without_loading(problem.is_scalar):
            setting = solution.Setting(truth, length or _length(stated, x), _fitted(stated, result), client)
            for part in solution.parts(estimator, setting, x, result.get("estimate")):
                parts.append(part)
                result |= part.data
                if part.table.title and not outputs.as_json:
                    print("\n" + part.table.text(), flush=True)

    def page() -> "Page":
        from estimo.report.solving import Solution, solve_page

        assessed = [pair for part in parts for pair in part.assessed]
        found = Solution(x, estimates, fit, [part.table for part in parts], assessed)
        return solve_page(estimator, found, brief=brief)

    if outputs.as_json:
        print_json(plain(result))
    outputs.write(estimator, page)


def _estimator(model: "es.Model", rule: Rule | None, cost: str | None, form: str | None, n: int | None) -> Any:
    from estimo.model import problem_of

    implied = Rule.CONSTRAINED if form is not None else Rule.BAYES if cost is not None else None
    if rule not in (None, implied) and (implied or rule in (Rule.BAYES, Rule.CONSTRAINED)):
        raise ModelError(
            "--cost goes with --rule bayes, and --form with --rule constrained. Give either without --rule."
        )
    if form is not None:
        return es.estimate.constrained(model, form, cost or "squared", n=n)
    if cost is not None:
        return es.estimate.bayes(model, cost)
    if rule is None:
        problem: Any = problem_of(model)
        rule = Rule.MMSE if any(map(problem.spec.is_random, problem.targets)) else Rule.ML
    return es.estimate.lmmse(model, n=n) if rule is Rule.LMMSE else getattr(es.estimate, rule)(model)


def _estimates(estimator: Any, x: Any) -> tuple[dict[str, Any], "Table", Any]:
    """With the spread of the posterior, or that of the fit by maximum likelihood, which itself comes last."""
    from estimo.model import problem_of
    from estimo.posterior import SPREAD_COLUMNS, summary_rows
    from estimo.results import Table

    if x is None:
        return {}, Table("", (), (), ["Give observations with --at to see estimates."]), None
    model, first = estimator.model, [", ".join(estimator.model.observed), "estimate"]
    if estimator.rule == "ml":
        fit, problem = estimator.fit(x), problem_of(model)
        result = {"at": x, "estimate": fit.params if problem.is_vector else fit.params[..., 0]}
        spread = {"std": fit.stderr, "interval": fit.conf_int()}
        rows = summary_rows(problem, problem.arrange(x), spread, result["estimate"])
        result |= fit.to_dict() | {"params": fit.params, "others": dict(fit.others)} | {"conf_int": spread["interval"]}
        return result, Table("", [*first, "stderr", *SPREAD_COLUMNS[1:]], rows, fit.notes), fit
    result, posterior = {"at": x, "estimate": estimator(x)}, model.posterior(x)
    summaries = posterior._summaries()
    result["posterior"] = posterior._about() | summaries
    columns = [result["estimate"]]
    if estimator.method == "montecarlo" and hasattr(estimator, "error"):
        result["estimate_error"] = estimator.error(x)
        first, columns = [*first, "±"], [*columns, result["estimate_error"]]
    rows = summary_rows(problem_of(model), posterior._data, summaries, *columns)
    return result, Table("", [*first, *SPREAD_COLUMNS], rows), posterior


def _fitted(model: "es.Model", result: dict[str, Any]) -> dict[str, Any]:
    """The maximum-likelihood values of the parameters at the first observation."""
    from estimo.model import problem_of

    if result["rule"] != "ml" or "params" not in result:
        return {}
    problem: Any = problem_of(model)
    values = dict(zip(result["names"], result["params"][0], strict=True))
    values |= {name: column[0] for name, column in result["others"].items()}
    return {name: value for name, value in values.items() if not problem.spec.is_random(name)}


def _length(model: "es.Model", x: Any) -> int | None:
    from estimo.model import problem_of

    problem: Any = problem_of(model)
    return None if x is None else problem.free_length(problem.scope(problem.arrange(x).rows))

"""estimo detect."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import estimo as es
from estimo.cli.arguments import At, Constants, Observed, constant, entries, matrix, model_text, numbers, observations
from estimo.cli.output import Outputs, print_json
from estimo.errors import ModelError

if TYPE_CHECKING:
    from estimo.report import Page

EXAMPLES = """\b
Examples:
  estimo detect "x ~ Normal(0, 1)" "x ~ Normal(3, 1)" --pfa 1e-3
  estimo detect "x ~ Poisson(2)" "x ~ Poisson(8)" --priors 0.9,0.1 --at 5
  estimo detect "x ~ Exponential(rate=2)" "x ~ Exponential(rate=1)" --costs "0,3;1,0" --formulas
  estimo detect "x[k] ~ Normal(0, 1)" "x[k] ~ Normal(0, 2)" --length 16 --rule minimax --json"""


class Rule(StrEnum):
    MAP = "map"
    ML = "ml"
    BAYES = "bayes"
    MINIMAX = "minimax"
    NEYMAN_PEARSON = "neyman_pearson"


def detect(
    hypotheses: Annotated[list[str], Argument(help="Two or more, each a model file or the text of a model.")],
    pfa: Annotated[float | None, Option(metavar="P", help="Detect the most at this false-alarm probability.")] = None,
    priors: Annotated[
        str | None, Option(metavar="P0,P1,...", help="The probability of each hypothesis. Default: equal.")
    ] = None,
    costs: Annotated[
        str | None,
        Option(metavar="TEXT", help='A row for each decision, as in "0,3;1,0". An entry may be a formula in x.'),
    ] = None,
    rule: Annotated[
        Rule | None, Option(help="Default: neyman_pearson with --pfa, bayes with --costs, and else map.")
    ] = None,
    decide: Annotated[str | None, Option(metavar="TEXT", help='Assess a rule of your own, such as "x > 0.5".')] = None,
    at: At = None,
    observed: Observed = None,
    const: Constants = None,
    length: Annotated[int | None, Option(metavar="N", min=1, help="The length of a record that states none.")] = None,
    formulas: Annotated[bool, Option("--formulas", help="Look for closed forms too.")] = False,
    *,
    outputs: Outputs,
) -> None:
    """Find the best decision among hypotheses: the rule in words, and how often it errs."""
    from estimo.hypotheses import rivals_of
    from estimo.results import Table, plain, show

    outputs.check(hypotheses)
    stated = es.Hypotheses(
        [model_text(text) for text in hypotheses],
        None if priors is None else [_prior(text) for text in entries(priors)],
        observed=observed or None,
        constants=dict(constant(text, "--const") for text in const or ()),
        n=length,
    )
    detector = _detector(stated, rule, pfa, None if costs is None else matrix(costs), decide)
    result, parts, table = detector.to_dict(), [repr(detector)], None
    if formulas:
        result["formulas"] = {name: str(formula) for name, formula in detector.formulas.items()}
        lines = [f"{name} = {formula}" for name, formula in result["formulas"].items()]
        parts.append("\n".join(lines or ["No closed form was found."]))
    if at:
        x = observations(rivals_of(stated).space, at)
        decisions, posterior = detector(x, seed=0), detector.posterior(x)
        result |= {"x": x, "decisions": decisions, "probability": detector.probability(x), "posterior": posterior}
        header = [", ".join(stated.observed), "decision", *(f"P({h} | x)" for h in range(len(stated)))]
        odds = detector._odds(rivals_of(stated).observe(x))
        words = [" or ".join(f"{d}" + f" ({show(p)})" * bool(p < 1) for d, p in enumerate(own) if p) for own in odds]
        table = Table("Decisions", header, list(zip(at, words, *posterior.T, strict=True)))
        parts.append(table.text())

    def page() -> "Page":
        from estimo.report import detect_page

        return detect_page(detector, detector.formulas if formulas else None, table)

    if outputs.as_json:
        print_json(plain(result))
    else:
        print("\n\n".join(parts))
    outputs.write(detector, page)


def _detector(stated: "es.Hypotheses", rule: Rule | None, pfa: float | None, costs: Any, own: str | None) -> Any:
    if own is not None:
        if rule or pfa is not None:
            raise ModelError("--decide gives the rule itself, so leave out --rule and --pfa.")
        return es.detect.evaluate(stated, own, costs)
    rule = rule or (Rule.NEYMAN_PEARSON if pfa is not None else Rule.MAP if costs is None else Rule.BAYES)
    if (pfa is not None) != (rule is Rule.NEYMAN_PEARSON):
        raise ModelError("--pfa goes with --rule neyman_pearson, which needs it. Give --pfa without --rule.")
    if rule in (Rule.BAYES, Rule.MINIMAX):
        return getattr(es.detect, rule)(stated, costs)
    if costs is not None:
        raise ModelError("--costs goes with --rule bayes or minimax, and not with --pfa, map or ml.")
    return getattr(es.detect, rule)(stated, *[pfa] * (pfa is not None))


def _prior(text: str) -> float:
    top, _, bottom = text.partition("/")
    values = numbers(f"{top},{bottom or 1}", "--priors")
    return values[0] / values[1] if values[1] else float("nan")

"""The exact law of a log-likelihood ratio that is a sum over independent elements."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from estimo.engines.decision.atoms import AtomJudge, Atoms, TooMany
from estimo.engines.decision.judges import Judge
from estimo.engines.decision.line import LineJudge
from estimo.engines.decision.modes import NormalTerms
from estimo.engines.decision.quadratic import FormJudge
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sources import Part
from estimo.engines.decision.text import ElementSource
from estimo.inputs import Array
from estimo.models.distributions import Named
from estimo.models.expression import INDEX, Expr, number, substitute, symbol
from estimo.models.programs import evaluate

Pairs = list[tuple[Part, Part]]
_MOST_KINDS, _FLOORS = 128, (0.0, 1e-40, 1e-22)
# Laws under which some function of x is a gamma variable: what else that function holds, its shape and log rate.
_GAMMAS: dict[str, Callable[..., tuple[Any, Any, Any]]] = {
    "Exponential": lambda rate: (0, 1, np.log(rate)),
    "Gamma": lambda shape, rate: (0, shape, np.log(rate)),
    "Rayleigh": lambda scale: (0, 1, -2 * np.log(scale)),
    "Weibull": lambda shape, scale: (shape, 1, -shape * np.log(scale)),
    "Laplace": lambda loc, scale: (loc, 1, -np.log(scale)),
    "Pareto": lambda shape, scale: (scale, 1, np.log(shape)),
}
# Laws of counts whose total, over n alike, is all that matters.
_TOTALS: dict[str, Callable[..., Named]] = {
    "Poisson": lambda n, mean: Named("Poisson", (n * mean,)),
    "Bernoulli": lambda n, p: Named("Binomial", (number(n), p)),
    "Binomial": lambda n, trials, p: Named("Binomial", (n * trials, p)),
}


def paired_parts(rivals: Rivals, first: int = 0, second: int = 1) -> Pairs | None:
    mine, theirs = (rivals.stated[place].parts() for place in (first, second))
    if not mine or not theirs or [(p.size, p.discrete) for p in mine] != [(p.size, p.discrete) for p in theirs]:
        return None
    return list(zip(mine, theirs, strict=True))


def exact_judge(rivals: Rivals) -> Judge | None:
    if (pairs := paired_parts(rivals)) is None:
        return None
    pairs = [(first, second) for first, second in pairs if first.log is not second.log] or pairs
    try:
        return _by_gammas(rivals, pairs) or _by_listing(rivals, pairs)
    except TooMany:
        return None


def _arguments(part: Part) -> list[Array]:
    assert part.law
    index = np.arange(part.size, dtype=float)
    return [evaluate(value, **{INDEX: index}) + 0 * index for value in part.law.values]


def _by_gammas(rivals: Rivals, pairs: Pairs) -> Judge | None:
    normals, gammas, origin = [np.empty((2, 0))], [np.empty((2, 4, 0))], 0.0
    for first, second in pairs:
        if not (first.law and second.law):
            return None
        names = {first.law.name, second.law.name}
        if names in ({"Normal"}, {"LogNormal"}):
            (mean, sd), (other_mean, other_sd) = _arguments(first), _arguments(second)
            normals.append(np.array([(other_mean - mean) / sd, other_sd / sd]))
            continue
        if not names <= _GAMMAS.keys() or (len(names) > 1 and names != {"Exponential", "Gamma"}):
            return None
        mine, theirs = (
            np.broadcast_arrays(*_GAMMAS[law.name](*_arguments(part)))
            for law, part in ((first.law, first), (second.law, second))
        )
        if not np.array_equal(mine[:2], theirs[:2]):
            return None
        shape, gain = mine[1], theirs[2] - mine[2]
        gammas.append(np.array([[w / 2, 2 * shape, 0 * w, 0 * w] for w in (-np.expm1(gain), np.expm1(-gain))]))
        origin += float(shape @ gain)
    judge = FormJudge(rivals, NormalTerms(*np.hstack(normals)), np.concatenate(gammas, axis=2), origin)
    return judge if judge.forms[0].sd else None


def _by_listing(rivals: Rivals, pairs: Pairs) -> Judge:
    kinds: Counter[tuple[Expr, Expr, bool]] = Counter()
    for first, second in pairs:
        if "k" in first.log.symbols | second.log.symbols:
            for k in range(first.size):
                mine, theirs = (substitute(part.log, {"k": number(k)}) for part in (first, second))
                kinds[mine, theirs, first.discrete] += 1
                if len(kinds) > _MOST_KINDS:
                    raise TooMany
        elif totals := _totals(first, second):
            kinds[*totals, True] += 1
        else:
            kinds[first.log, second.log, first.discrete] += first.size
    laws = [
        (LineJudge(Rivals([ElementSource(log, discrete) for log in logs])).atoms(), count)
        for (*logs, discrete), count in kinds.items()
    ]
    for floor in _FLOORS:
        with suppress(TooMany):
            atoms = reduce(
                add, (Atoms.of(law.levels, law.mass, law.slack, floor).repeated(count) for law, count in laws)
            )
            atoms.slack *= 1 + np.log2(rivals.width)  # the elements are summed afresh for each observation
            return AtomJudge(rivals, atoms)
    raise TooMany


def _totals(first: Part, second: Part) -> tuple[Expr, Expr] | None:
    mine, theirs = first.law, second.law
    if not (mine and theirs and mine.name == theirs.name in _TOTALS and mine.values[:-1] == theirs.values[:-1]):
        return None
    a, b = (_TOTALS[law.name](first.size, *law.values).log_density(symbol("x"), True) for law in (mine, theirs))
    return a, b

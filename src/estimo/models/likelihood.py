"""The likelihood: the density of the observations given the targets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from estimo.inputs import Array
from estimo.models.calculus import solve
from estimo.models.distributions import Categorical, Mixture
from estimo.models.expression import INDEX, ONE, Expr, guard, is_complex, nodes, substitute, symbol, terms_of, total
from estimo.models.joint import joint
from estimo.models.specification import Factor, Specification, shown


@dataclass(frozen=True)
class Likelihood:
    log: Expr
    """It is minus infinity outside the support of a random target."""
    unknowns: tuple[str, ...]
    """The targets, and then the other parameters that have no value."""
    discrete: frozenset[str]
    complex_symbols: frozenset[str] = frozenset()
    values: Mapping[str, Array] = field(default_factory=dict)
    """The values of each discrete target that the log density knows by their places 0, 1, ..."""


def likelihood(spec: Specification, targets: Sequence[str], observed: Sequence[str], plain: bool = False) -> Likelihood:
    for given in (variable for variable in observed if not spec.is_random(variable)):
        hint = f"Give the distribution of {shown(given)}, as in p({shown(given)} | {targets[0]}) = ..."
        raise spec.places[given].error(f"the model gives no likelihood of {shown(given)}", hint)
    random = [target for target in targets if spec.is_random(target)]
    priors = [factor for factor in spec.factors if not set(factor.variables).isdisjoint(random)]
    values: Mapping[str, Array] = {}
    latent = spec.kinds.keys() - set(targets)
    if set(random) <= spec.kinds.keys() and all(latent.isdisjoint([*f.variables, *f.parents]) for f in priors):
        rest = replace(spec, factors=[factor for factor in spec.factors if factor not in priors])
        log = joint(rest, (), observed, plain=plain).log_density
        support = [term for factor in priors for term in _support(factor, plain)]
        # A limit that has no value bounds nothing in numbers, and stays a symbol in a formula.
        log += total(term for term in support if term.symbols <= {*targets} or (plain and term.symbols & {*targets}))
        discrete = frozenset(target for target in random if spec.kinds[target] == "integer")
    else:
        both, prior = joint(spec, random, observed, plain=plain), joint(spec, random, (), plain=plain)
        ratio = (-term for term in terms_of(prior.log_density) if term.op not in ("guard", "peak"))
        log, discrete, values = total([both.log_density, *ratio]), both.discrete, both.values
    log += total(_validity(spec, log.symbols - {*observed, INDEX}))
    for target in (target for target in targets if target in spec.definitions and target not in random):
        log = _reparametrised(spec, log, target, targets)
    others = sorted(log.symbols - {*targets, *observed, INDEX}, key=lambda name: spec.places[name])
    complex_symbols = (
        name for name in [*targets, *observed] if is_complex(spec.expression(name), spec.complex_symbols)
    )
    return Likelihood(log, (*targets, *others), discrete, frozenset(complex_symbols), values)


def _support(prior: Factor, plain: bool) -> list[Expr]:
    """Terms that confine a log density to where a prior has mass."""
    terms = terms_of(prior.log_density(observed=False, plain=plain))
    pieces = [term for term in terms if term.op != "guard" and any(node.op == "guard" for node in nodes([term]))]
    return [term for term in terms if term.op == "guard"] + [guard(piece > -inf) for piece in pieces]


def _validity(spec: Specification, unknowns: frozenset[str]) -> Iterator[Expr]:
    """Guards on the arguments of a mixture's components. Without them, one that is not valid would just drop out."""
    for factor in spec.factors:
        law = factor.source
        choice = law.choice if isinstance(law, Mixture) else law
        if isinstance(choice, Categorical) and factor.parents & unknowns:
            free = [p for p in choice.probabilities if not p.is_number]
            if free and all(p.op == "symbol" and p.value in unknowns - {*spec.kinds} for p in free):
                hint = "Write the last one as 1 minus the others, as in [p, 1 - p]."
                raise factor.place.error("these probabilities need not sum to 1", hint)
        for part in law.components if isinstance(law, Mixture) else ():
            yield from (guard(rule) for rule, _ in part.requirements() if rule is not ONE and rule.symbols <= unknowns)


def _reparametrised(spec: Specification, log: Expr, target: str, targets: Sequence[str]) -> Expr:
    """The log density with a target that is a function of parameters in the place of one of them."""
    function, conditions = spec.definitions[target], {node for node in nodes([log]) if node.op == "guard"}
    for name in sorted(function.symbols & log.symbols - {*targets}, key=lambda name: spec.places[name]):
        roots, unsolved = solve(function, name, symbol(target))
        is_positive = not conditions.isdisjoint([guard(symbol(name) > 0), guard(symbol(name) >= 0)])
        if not unsolved and (
            len(roots) == 1 or (len(roots) == 2 and roots[1].value is -roots[0].value and is_positive)
        ):
            return substitute(log, {name: roots[0].value}) + guard(roots[0].condition)
    hint = "Estimate the parameters in it: the same function of their estimates is its maximum-likelihood estimate."
    raise spec.places[target].error(f"{target} cannot stand in for one of the parameters that it is made of", hint)

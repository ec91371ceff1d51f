"""The likelihood: the density of the observations given the targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from estimo.models.expression import INDEX, Expr, guard, is_complex, nodes, terms_of, total
from estimo.models.joint import joint
from estimo.models.leibniz import full_derivative
from estimo.models.specification import Factor, Specification, shown


@dataclass(frozen=True)
class Likelihood:
    log: Expr
    """It is minus infinity outside the support of a random target."""
    unknowns: tuple[str, ...]
    """The targets, and then the other parameters that have no value."""
    discrete: frozenset[str]
    complex_symbols: frozenset[str] = frozenset()

    def derivative(self, *names: str) -> Expr | None:
        """The exact derivative of `log` by each of these real unknowns in turn, or None if there is no rule for it."""
        slope: Expr | None = self.log
        for name in names:
            slope = slope and full_derivative(slope, name, self.complex_symbols)
        return slope


def likelihood(spec: Specification, targets: Sequence[str], observed: Sequence[str], plain: bool = False) -> Likelihood:
    for given in (variable for variable in observed if not spec.is_random(variable)):
        hint = f"Give the distribution of {shown(given)}, as in p({shown(given)} | {targets[0]}) = ..."
        raise spec.places[given].error(f"the model gives no likelihood of {shown(given)}", hint)
    random = [target for target in targets if spec.is_random(target)]
    priors = [factor for factor in spec.factors if not set(factor.variables).isdisjoint(random)]
    latent = spec.kinds.keys() - set(targets)
    if set(random) <= spec.kinds.keys() and all(latent.isdisjoint([*f.variables, *f.parents]) for f in priors):
        rest = replace(spec, factors=[factor for factor in spec.factors if factor not in priors])
        log = joint(rest, (), observed, plain=plain).log_density
        log += total(term for factor in priors for term in _support(factor, plain) if term.symbols <= set(targets))
        discrete = frozenset(target for target in random if spec.kinds[target] == "integer")
    else:
        both, prior = joint(spec, random, observed, plain=plain), joint(spec, random, (), plain=plain)
        ratio = (-term for term in terms_of(prior.log_density) if term.op not in ("guard", "peak"))
        log, discrete = total([both.log_density, *ratio]), both.discrete
    others = sorted(log.symbols - {*targets, *observed, INDEX}, key=lambda name: spec.places[name])
    complex_symbols = (
        name for name in [*targets, *observed] if is_complex(spec.expression(name), spec.complex_symbols)
    )
    return Likelihood(log, (*targets, *others), discrete, frozenset(complex_symbols))


def _support(prior: Factor, plain: bool) -> list[Expr]:
    """Terms that confine a log density to where a prior has mass."""
    terms = terms_of(prior.log_density(observed=False, plain=plain))
    pieces = [term for term in terms if term.op != "guard" and any(node.op == "guard" for node in nodes([term]))]
    return [term for term in terms if term.op == "guard"] + [guard(piece > -inf) for piece in pieces]

"""Reading the distribution to the right of a `~`."""

import ast
from collections.abc import Sequence
from math import inf

from estimo.errors import suggest
from estimo.models.distributions import (
    COMPOUNDS,
    Categorical,
    Law,
    Mixture,
    Named,
    normal_chain,
)
from estimo.models.expression import ZERO, Expr, nodes, symbol
from estimo.models.families import FAMILIES, Requirement
from estimo.models.formulas import MOST_NODES, Formula

MOST_COMPONENTS = 32
_SHORT_NAMES = dict.fromkeys(["N", "G", "Gauss", "Gaussian"], "Normal")
_SHORT_NAMES |= {"U": "Uniform", "Exp": "Exponential", "t": "StudentT", "CN": "ComplexNormal", "Bin": "Binomial"}


def read_laws(formula: Formula, names: Sequence[str]) -> dict[str, Law]:
    """The law of each variable that a statement declares. A vector x has the variables x[0], x[1], ..."""
    node = formula.tree
    if _family(formula, node) != "MultivariateNormal":
        if len(names) > 1:
            raise formula.place(node).error("this distribution is for one variable", "Give each its own statement.")
        return {names[0]: _read_law(formula, node)}
    arguments = _arguments(formula, node)
    mean = _scalars(formula, arguments["mean"])
    if len(mean) > MOST_COMPONENTS:
        hint = "For independent observations, write a record: x[k] ~ Normal(...)."
        raise formula.place(node).error(f"there are more than {MOST_COMPONENTS} components", hint)
    if len(names) not in (1, len(mean)):
        problem = f"there are {len(names)} variables and {len(mean)} means"
        raise formula.place(arguments["mean"]).error(problem, "Give one mean for each.")
    components = [f"{names[0]}[{i}]" for i in range(len(mean))] if len(names) == 1 else list(names)
    cov = _covariance(formula, arguments["cov"], len(mean))
    laws = normal_chain([symbol(name) for name in components], mean, cov)
    if any(argument.size > MOST_NODES for law in laws for argument in law.arguments()):
        raise formula.place(node).error("this covariance is too large to hold symbols", "Use numbers in it.")
    return dict(zip(components, laws, strict=True))


def _read_law(formula: Formula, node: ast.expr) -> Law:
    name, arguments = _family(formula, node), _arguments(formula, node)
    if name == "Categorical":
        return Categorical(_scalars(formula, arguments["p"]))
    if name == "Mixture":
        weights, listed = _scalars(formula, arguments["weights"]), arguments["components"]
        if not isinstance(listed, ast.List) or len(listed.elts) != len(weights):
            hint = "For example: Mixture([0.3, 0.7], [Normal(0, 1), Normal(5, 2)])."
            raise formula.place(listed).error(f"a list of {len(weights)} distributions is needed here", hint)
        components = tuple(_read_law(formula, component) for component in listed.elts)
        if len({component.kind for component in components}) > 1:
            hint = "Mix continuous with continuous, or discrete with discrete. A narrow Normal can stand for a point."
            raise formula.place(listed).error("these distributions are of different kinds", hint)
        return Mixture(Categorical(weights), components)
    if name not in FAMILIES:
        raise formula.place(node).error(f"{name} cannot be part of a mixture", "Mix distributions of one variable.")
    family = FAMILIES[name]
    values = {key: _finite(formula, formula.scalar(argument), argument) for key, argument in arguments.items()}
    given: list[Requirement] = []
    if family.alternative and family.alternative[0] in values:
        keyword, parameter, convert = family.alternative
        given.append((values[keyword] > 0, f"{keyword} must be positive"))
        values[parameter] = convert(values[keyword])
    for key, argument in arguments.items():
        if (name, key) != ("ComplexNormal", "mean"):
            formula.require_real(values[key], argument)
    return Named(name, tuple(values[key] for key in family.parameters), tuple(given))


def _family(formula: Formula, node: ast.expr) -> str:
    token = formula.token(node)
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        hint = "Write one such as Normal(0, 1). For a function of other variables, use = in place of ~."
        raise formula.place(node).error("a distribution is needed here", hint)
    if token.text not in FAMILIES and token.text not in COMPOUNDS:
        meant = _SHORT_NAMES.get(token.text, token.text)
        raise token.place.error(f"unknown distribution {token.text}", suggest(meant, [*FAMILIES, *COMPOUNDS]))
    return token.text


def _arguments(formula: Formula, node: ast.expr) -> dict[str, ast.expr]:
    """The arguments of a distribution under the names that they were given or stand at."""
    assert isinstance(node, ast.Call)
    name = formula.token(node).text
    family = FAMILIES.get(name)
    parameters = family.parameters if family else COMPOUNDS[name]
    by_name = family.keyword_only if family else ()
    stand_ins = dict([family.alternative[:2]]) if family and family.alternative else {}
    forms = [[key + "=..." * (key in by_name) for key in parameters]]
    forms += [[f"{new}=..." if key.startswith(old) else key for key in forms[0]] for new, old in stand_ins.items()]
    usage = "Write " + " or ".join(f"{name}({', '.join(form)})" for form in forms) + "."
    arguments = dict(zip((key for key in parameters if key not in by_name), node.args, strict=False))
    if len(arguments) < len(node.args):
        needs_name = len(node.args) <= len(parameters)
        problem = "textbooks differ on what this argument means, so name it" if needs_name else "too many arguments"
        raise formula.place(node.args[len(arguments)]).error(problem, usage)
    for keyword in node.keywords:
        key = formula.token(keyword).text
        if key not in parameters and key not in stand_ins:
            raise formula.token(keyword).place.error(f"{name} has no parameter {key}", usage)
        if stand_ins.get(key, key) in {stand_ins.get(other, other) for other in arguments}:
            raise formula.place(keyword).error("this parameter is given twice", usage)
        arguments[key] = keyword.value
    if absent := [key for key in parameters if key not in {stand_ins.get(other, other) for other in arguments}]:
        raise formula.place(node).error(f"{name} lacks its {absent[0]}", usage)
    return arguments


def _finite(formula: Formula, value: Expr, node: ast.expr) -> Expr:
    if any(part.is_number and abs(part.value) == inf for part in nodes([value])):
        hint = "A distribution needs a finite total. For a flat prior, give Uniform wide but finite limits."
        raise formula.place(node).error("an argument cannot be infinite", hint)
    return value


def _scalars(formula: Formula, node: ast.expr, value: object = None) -> tuple[Expr, ...]:
    entries = formula.entries(formula.value(node) if value is None else value, node)  # type: ignore[arg-type]
    if not all(isinstance(entry, Expr) for entry in entries):
        raise formula.place(node).error("a flat list is needed here", "Write it as [a, b].")
    return tuple(_finite(formula, formula.require_real(e, node), node) for e in entries if isinstance(e, Expr))


def _covariance(formula: Formula, node: ast.expr, size: int) -> list[tuple[Expr, ...]]:
    """A matrix, from itself, its diagonal or one variance."""
    value = formula.value(node)
    entries = [value] * size if isinstance(value, Expr) else formula.entries(value, node)
    if isinstance(entries[0], Expr):
        diagonal = _scalars(formula, node, entries)
        rows = [tuple(entry if i == j else ZERO for j in range(size)) for i, entry in enumerate(diagonal)]
    else:
        rows = [_scalars(formula, node, row) for row in entries]
    if len(rows) != size or any(len(row) != size for row in rows):
        raise formula.place(node).error(f"cov must be {size} by {size}", "Give a matrix, its diagonal or one variance.")
    return rows

"""The Fisher information of model text, as the sum over the independent parts of its observations."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from estimo.assessment.blocks import Block
from estimo.assessment.regularity import beyond_reach, irregular, variable_of
from estimo.engines.expectation.charts import is_discrete
from estimo.engines.expectation.experiment import TextExperiment, with_constants
from estimo.inputs import Array
from estimo.models.expression import INDEX, ZERO, Expr, nodes, substitute, symbol, terms_of, total
from estimo.models.families import Kind
from estimo.models.likelihood import likelihood


class Scores:
    """The slopes of the log likelihood by the real unknowns. A complex unknown counts as two, "re a" and "im a".

    The `random` variables count as unknowns, and the others are integrated out.
    """

    def __init__(self, experiment: TextExperiment, random: Sequence[str]) -> None:
        problem, spec, at = experiment.problem, experiment.problem.spec, experiment.at
        if known := {name: at[name] for name in at if name not in spec.members or name + INDEX in spec.groups}:
            spec = with_constants(spec, known)
        found = likelihood(spec, random, problem.variables)
        self._experiment, self._spec, self._random, self._log = experiment, spec, random, found.log
        truths = [spec.expression(name) for name in problem.targets]
        names = dict.fromkeys([*(name for truth in truths for name in sorted(truth.symbols)), *found.unknowns])
        whole = {name for node in nodes([found.log]) if node.op == "whole" for name in node.symbols}
        for name in (name for name in names if name in found.discrete or name in whole):
            raise irregular(name, "it takes only whole values, so the likelihood has no slope in it")
        self.parts = {
            name: symbol(f"re {name}") + 1j * symbol(f"im {name}")
            for name in names
            if name in spec.complex_symbols or isinstance(experiment.values.get(name, ZERO).value, complex)
        }
        self.unknowns = [part for n in names for part in ([f"re {n}", f"im {n}"] if n in self.parts else [n])]
        self.truths = [substitute(truth, self.parts) for truth in truths]

    @cached_property
    def _blocks(self) -> list[Block]:
        spec, blocks = self._spec, []
        for observed in _independent(self._log, self._experiment.problem.variables):
            terms = _of_one_element(likelihood(spec, self._random, observed).log)
            log = substitute(total(t for t in terms if t.op != "guard" or t.symbols & {*observed}), self.parts)
            length = self._experiment.lengths[spec.groups[observed[0]]] if observed[0] in spec.groups else 1
            if not log.symbols.isdisjoint(self.unknowns):
                kinds = {name: self._kind(name) for name in observed}
                blocks.append(Block(log, kinds, spec.angles, self.unknowns, length))
        return blocks

    def _kind(self, variable: str) -> Kind:
        if self._experiment.problem.is_complex(variable):
            return "complex"
        return "integer" if is_discrete(self._spec, variable) else "real"

    def depend_on(self, name: str) -> bool:
        """Whether the information may change with an unknown."""
        return any(variable_of(part) == name for block in self._blocks for part in block.inputs)

    def point(self, values: Mapping[str, Any], names: Sequence[str] = ()) -> dict[str, Array]:
        """Values of the unknowns as real ones: of all, or of those with these names."""
        found = {name: np.ravel(values[variable_of(name)]) for name in names or self.unknowns}
        return {name: (value.imag if name.startswith("im ") else value.real) * 1.0 for name, value in found.items()}

    def roots(self, point: Mapping[str, Array]) -> Array:
        """For each of some points a matrix R, with a column for each unknown, such that R'R is the information."""
        count, size = max(map(len, point.values())), len(self.unknowns)
        point = {name: np.broadcast_to(value, count) for name, value in point.items()}
        root = np.zeros((count, size, size))
        for block in self._blocks:
            for run, rows in block.roots(point, count):
                root[run] = np.linalg.qr(np.concatenate([root[run], rows], axis=1), mode="r")
        return root


def _of_one_element(log: Expr) -> list[Expr]:
    return [part for term in terms_of(log) for part in (terms_of(term.args[0]) if term.op == "sum" else [term])]


def _independent(log: Expr, observed: Sequence[str]) -> list[list[str]]:
    """Groups of observed variables, or of elements of records, that are independent of each other."""
    terms = _of_one_element(log)
    groups, bodies = linked_groups(terms, observed), [n.value.body for n in nodes([log]) if n.op == "integral"]
    if any(node.op == "sum" for node in nodes([*terms, *bodies])) or any(
        len({name.endswith(INDEX) for name in group}) > 1 for group in groups
    ):
        raise beyond_reach("the elements of the record share a random variable, so they are not independent")
    return groups


def linked_groups(terms: Sequence[Expr], names: Sequence[str]) -> list[list[str]]:
    """The names in groups, such that no term holds names of two."""
    groups = [{name} for name in names]
    for term in terms:
        linked = [group for group in groups if group & term.symbols]
        groups = [group for group in groups if group not in linked] + [set().union(*linked)] * bool(linked)
    return [[name for name in names if name in group] for group in groups]

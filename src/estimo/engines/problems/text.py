"""A model that was given as text."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo.engines.expectation.generator import InOrder
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.quadrature.density import Density
from estimo.engines.sampling import draw_all
from estimo.engines.symbolic import Plan, SymbolicDensity, plan_for
from estimo.errors import DataError, ModelError, listing, suggest
from estimo.inputs import Array, as_double, as_numbers
from estimo.models.expression import INDEX, Expr, is_complex, log_integral
from estimo.models.joint import Joint, joint, require_values
from estimo.models.programs import Scope
from estimo.models.roles import choose_observed
from estimo.models.specification import Specification, shown

if TYPE_CHECKING:
    from estimo.engines.tapes import Tape


class TextProblem(Problem):
    is_transparent = True

    def __init__(self, spec: Specification, targets: Sequence[str], observed: Sequence[str] | None) -> None:
        self.spec, self.target_names, self.target = spec, tuple(targets), ", ".join(targets)
        self.observed = choose_observed(spec, targets, observed)
        self.variables = [variable for name in self.observed for variable in spec.members[name]]
        self.is_scalar = len(self.variables) == 1 and self.variables[0] not in spec.groups
        self._layouts: dict[int, dict[str, slice]] = {}
        self._tapes: dict[int, Tape | None] = {}

    @cached_property
    def targets(self) -> tuple[str, ...]:
        """The variables that the target stands for."""
        members = self.spec.members
        if absent := [name for name in self.target_names if name not in members]:
            raise ModelError(
                f"The model has no {absent[0]} to estimate. Name the target. {suggest(absent[0], members)}"
            )
        targets = tuple(variable for name in self.target_names for variable in members[name])
        for record in (target for target in targets if target in self.spec.groups):
            raise self.spec.places[record].error(
                f"the target {shown(record)} is a record", "Estimate single variables, or a MultivariateNormal."
            )
        return targets

    @property
    def labels(self) -> tuple[str, ...]:
        return self.targets

    @property
    def is_vector(self) -> bool:
        return self.targets != self.target_names[:1]

    @property
    def has_record(self) -> bool:
        return any(name in self.spec.groups for name in self.variables)

    @property
    def has_complex_target(self) -> bool:
        return any(map(self.is_complex, self.targets))

    @cached_property
    def joint(self) -> Joint:
        """The density of the targets and the observations, in which every parameter has a value."""
        self.require_posterior()
        found = joint(self.spec, self.targets, self.variables)
        self.require_values(found.log_density)
        return found

    def require_values(self, expr: Expr) -> None:
        require_values(self.spec, expr.symbols - {*self.variables, *self.targets})

    def require_posterior(self) -> None:
        for target in (target for target in self.targets if not self.spec.is_random(target)):
            hint = f"A Bayes estimate needs a prior. Add one, as in {target} ~ Normal(0, 10), or use ml."
            raise self.spec.places[target].error(f"the target {target} has no distribution", hint)

    def prior(self) -> "TextProblem":
        return TextProblem(self.spec, self.target_names, ())

    def require_evidence(self) -> None:
        if given := [variable for variable in self.variables if not self.spec.is_random(variable)]:
            hint = f"The evidence needs the joint density. Add the distribution of {shown(given[0])}."
            raise self.spec.places[given[0]].error(f"the model is conditional on {shown(given[0])}", hint)

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        return draw_all(self.spec, count, InOrder(rng.bit_generator), length)

    def arrange(self, x: Any) -> Observations:
        array = self._by_name(x) if isinstance(x, Mapping) else as_double(as_numbers(x, "The observation"))
        if not self.variables and array.shape[-1:] != (0,):
            raise ModelError(
                "The model observes nothing. Add an observation, such as x ~ Normal(s, 1), or pass observed=."
            )
        data = Observations.of(array if self.is_scalar else np.atleast_1d(array), self.is_scalar)
        columns = self._columns(data.rows.shape[1])
        for variable in columns if array.dtype.kind == "c" else ():
            if not self.is_complex(variable) and data.rows[:, columns[variable]].imag.any():
                raise DataError(f"The observation of {shown(variable)} is complex, but the model makes it real.")
        return data

    def _by_name(self, values: Mapping[str, Any]) -> Array:
        if absent := [name for name in self.observed if name not in values]:
            raise DataError(f"The observation lacks {absent[0]}. It needs {listing(self.observed)}.")
        arrays = [as_double(as_numbers(values[name], name)) for name in self.observed]
        if self.is_scalar or not arrays:
            return arrays[0] if arrays else np.empty(0)
        is_single = [self.spec.members[name] == (name,) for name in self.observed]
        arrays = [
            array[..., None] if single else np.atleast_1d(array)
            for array, single in zip(arrays, is_single, strict=True)
        ]
        try:
            batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        except ValueError:
            raise DataError(f"The batches of {listing(self.observed)} differ in shape.") from None
        columns = self._columns(sum(array.shape[-1] for array in arrays))
        for name, array in zip(self.observed, arrays, strict=True):
            if array.shape[-1] != sum(columns[part].stop - columns[part].start for part in self.spec.members[name]):
                raise DataError(
                    f"{name} has {array.shape[-1]} values, which does not fit the model or the other records."
                )
        return np.concatenate([np.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays], axis=-1)

    def is_complex(self, variable: str) -> bool:
        return is_complex(self.spec.expression(variable), self.spec.complex_symbols)

    def _columns(self, width: int) -> dict[str, slice]:
        if width not in self._layouts:
            self._layouts[width] = self._layout(width)
        return self._layouts[width]

    def _layout(self, width: int) -> dict[str, slice]:
        """Where each observed variable lies in a row. Records of no stated length share what is left equally."""
        spec = self.spec
        sizes = [spec.lengths.get(spec.groups[name]) if name in spec.groups else 1 for name in self.variables]
        free = [name for name, size in zip(self.variables, sizes, strict=True) if size is None]
        if len({spec.groups[name] for name in free}) > 1:
            hint = "Only one length can be read from the data. State the others, as in for k < 10."
            raise spec.places[free[-1]].error("two unrelated records have no length", hint)
        stated = sum(filter(None, sizes))
        length, spare = divmod(width - stated, len(free)) if free else (1, width - stated)
        if spare or length < 1:
            parts = (
                f"{shown(name)} ({size or 'n'})" if name in spec.groups else name
                for name, size in zip(self.variables, sizes, strict=True)
            )
            raise DataError(
                f"An observation has {width} values on its last axis, but must hold {listing(parts)}, in that order."
            )
        if free and length > (longest := spec.longest.get(spec.groups[free[0]], length)):
            raise DataError(f"{shown(free[0])} has {length} values, but a list that it uses serves only {longest}.")
        stops = accumulate(size or length for size in sizes)
        return {
            name: slice(stop - (size or length), stop)
            for name, size, stop in zip(self.variables, sizes, stops, strict=True)
        }

    def scope(self, rows: Array) -> Scope:
        """Some observations as the values of their symbols."""
        values, records, lengths = {}, {}, dict(self.spec.lengths)
        for variable, columns in self._columns(rows.shape[1]).items():
            part = rows[:, columns] if rows.dtype.kind != "c" or self.is_complex(variable) else rows[:, columns].real
            if variable.endswith(INDEX):
                records[variable], lengths[self.spec.groups[variable]] = part, part.shape[1]
            else:
                values[variable] = part[:, 0]
        return Scope(values, np.arange(len(rows)), records, lengths)

    def free_length(self, scope: Scope) -> int | None:
        """That of the observed records, if the model leaves it to the data."""
        return next((length for group, length in scope.lengths.items() if group not in self.spec.lengths), None)

    @property
    def _plan(self) -> Plan:
        found, (target,) = self.joint, self.targets
        return plan_for(found.log_density, target, target in found.discrete)

    def density(self, rows: Array, is_scalar: bool) -> Density:
        return SymbolicDensity(self._plan, self.scope(rows), self.joint.values.get(self.targets[0]))

    def tape(self, rows: Array) -> "Tape | None":
        if rows.dtype.kind == "c" or not self.variables:  # a prior is asked too seldom to pay for loading the kernel
            return None
        if (width := rows.shape[1]) not in self._tapes:
            columns = {variable: place.start for variable, place in self._columns(width).items()}
            self._tapes[width] = self._plan.tape(columns, self.scope(rows[:0]).lengths)
        return self._tapes[width]

    def __getstate__(self) -> dict[str, Any]:
        """A tape holds addresses, which mean nothing in another process."""
        return vars(self) | {"_tapes": {}}

    def breaks(self) -> Array | None:
        (variable,), spec = self.variables, self.spec
        if all(spec.kinds.get(name) == "integer" for name in spec.expression(variable).symbols):
            return None
        return self.breaks_of(self.joint.log_density, self.targets[0], bool(self.joint.discrete))

    def breaks_of(self, log: Expr, unknown: str, is_discrete: bool) -> Array | None:
        """The values of the one observation at which a density may change form, once the unknown is integrated out."""
        plan = plan_for(log_integral(log, unknown, is_discrete), self.variables[0], False)
        return plan.places(Scope({}, np.zeros(1, np.intp), {}, self.spec.lengths))

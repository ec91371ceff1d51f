"""Targets and observations as sums of uncorrelated sources of unit variance, and the matrices that follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.gaussian.affine import CONSTANT, Form
from estimo.engines.gaussian.algebra import difference, lengths, or_one
from estimo.engines.gaussian.conditional import DEPENDENT, Composite, Conditional, condition
from estimo.engines.gaussian.covariance import Blocks, Diagonal
from estimo.inputs import Array
from estimo.models.expression import INDEX


class Output(NamedTuple):
    """A target or an observed variable. A source whose name ends in "[k]" is another one for each element."""

    form: Form
    size: int = 1
    is_record: bool = False

    def matrix(self, sources: Sequence[str], dtype: Any) -> Array:
        matrix: Array = np.zeros((len(sources), self.size), dtype)
        for row, source in zip(matrix, sources, strict=True):
            row[:] = self.form.get(source, 0)
        return matrix.T

    def part(self, take: Callable[[Any], Any]) -> "Output":
        return self._replace(form={source: take(coefficient) for source, coefficient in self.form.items()})


@dataclass
class System:
    targets: Sequence[Output]
    observed: Sequence[Output]
    precision: float = DEPENDENT
    """Of the coefficients."""

    @property
    def outputs(self) -> list[Output]:
        return [*self.targets, *self.observed]

    @property
    def dtype(self) -> type:
        is_complex = any(np.iscomplexobj(part) for output in self.outputs for part in output.form.values())
        return complex if is_complex else float

    def conditional(self) -> Conditional:
        """The best estimator that is linear in x. Sources that reach the target or a whole record are solved for."""
        common = [*self.targets, *(output for output in self.observed if output.is_record)]
        shared = [CONSTANT, *sorted({s for output in common for s in output.form if s and not s.endswith(INDEX)})]
        dtype, size = self.dtype, len(self.targets)
        matrix = np.vstack([output.matrix(shared, dtype) for output in self.outputs])
        noise = self._noise(sorted({source for output in self.observed for source in output.form} - set(shared)), dtype)
        mean, design = matrix[:, 0].copy(), noise.split(matrix[size:, 1:])
        return condition(mean[:size], matrix[:size, 1:], mean[size:], design, noise, self.precision)

    def _noise(self, sources: list[str], dtype: type) -> Blocks | Diagonal:
        """Gram-Schmidt on the observed variables, for all elements at once."""
        steps, sd, start = [], [np.empty(0)], 0
        earlier: list[tuple[set[str], slice, Array, Array]] = []
        for output in self.observed:
            run, reached = slice(start, start := start + output.size), output.form.keys() & set(sources)
            noise = output.matrix(sources, dtype)
            for others, other, direction, unit in earlier:
                if others & reached:
                    overlap = (noise * direction.conj()).sum(axis=1)
                    noise, reached = difference(noise, overlap[:, None] * direction, roundings=256), reached | others
                    steps.append((run, other, overlap / unit))
            sd.append(lengths(noise))
            earlier.append((reached, run, noise / or_one(sd[-1])[:, None], or_one(sd[-1])))
        return Blocks(steps, np.concatenate(sd)) if steps else Diagonal(np.concatenate(sd))

    def composite(self, complex_targets: Sequence[bool], complex_observed: Sequence[bool]) -> Composite:
        """The posterior where the sources are real and normal. It uses the conjugate of x too, where that helps."""

        def halves(outputs: Sequence[Output], is_complex: Sequence[bool]) -> list[Output]:
            imaginary = [output.part(np.imag) for output, has in zip(outputs, is_complex, strict=True) if has]
            return [output.part(np.real) for output in outputs] + imaginary

        real = replace(
            self, targets=halves(self.targets, complex_targets), observed=halves(self.observed, complex_observed)
        )
        columns = np.repeat(np.array(complex_observed, bool), [output.size for output in self.observed])
        return Composite(real.conditional(), np.array(complex_targets), columns)

    def factor(self) -> Array:
        """A row for each target and each observed value: its mean, and then its coefficient on every source."""
        outputs, dtype = self.outputs, self.dtype
        sources = sorted({source for output in outputs for source in output.form})
        columns = []
        for source in sources:
            parts = [output.matrix([source], dtype) for output in outputs]
            if source.endswith(INDEX):
                width = next(output.size for output in outputs if source in output.form)
                parts = [part * np.eye(len(part), width) for part in parts]
            columns.append(np.vstack(parts))
        return np.hstack(columns)

"""A Gaussian model that was given in numbers."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from estimo.engines.gaussian.algebra import dense
from estimo.engines.gaussian.covariance import Diagonal
from estimo.engines.gaussian.inputs import Shapes
from estimo.engines.gaussian.models import Joint, Linear
from estimo.engines.problems.base import Observations, Problem
from estimo.engines.problems.text import TextProblem
from estimo.engines.quadrature.density import Density
from estimo.engines.sampling import MOST_VALUES
from estimo.engines.symbolic import Plan, SymbolicDensity
from estimo.errors import DataError, ModelError
from estimo.inputs import Array, as_double, as_numbers
from estimo.models.distributions import Named
from estimo.models.expression import INDEX, ONE, Expr, Table, apply, number, symbol
from estimo.models.language import read_model
from estimo.models.programs import Scope


class GaussianProblem(Problem):
    is_transparent = True

    def __init__(self, model: Joint | Linear, shapes: Shapes) -> None:
        self.model, self.shapes = model, shapes
        self.observed = ("x",) if len(model.mean_x) else ()

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"s[{i}]" for i in range(*self.shapes.s)) if self.shapes.s else ("s",)

    @property
    def is_vector(self) -> bool:
        return bool(self.shapes.s)

    @property
    def has_complex_target(self) -> bool:
        return self.model.mean_s.dtype.kind == "c"

    def arrange(self, x: Any) -> Observations:
        if (is_named := isinstance(x, Mapping)) and "x" not in x:
            raise DataError("The observation lacks x.")
        array = as_double(as_numbers(x["x"] if is_named else x, "The observation"))
        if array.dtype.kind == "c" and not self.has_complex_target:
            if array.imag.any():
                raise DataError(
                    "The observation is complex, but the model is real. To make it complex, give mean_s=0j."
                )
            array = array.real
        data = Observations.of(array[None] if self.shapes.x and not array.ndim else array, not self.shapes.x)
        if data.rows.shape[1] != (count := len(self.model.mean_x)):
            hint = " Transpose it." * (array.ndim == 2 and len(array) == count)
            raise DataError(
                f"An observation has {data.rows.shape[1]} values on its last axis, but must have {count}.{hint}"
            )
        return data

    def sample(self, count: int, rng: np.random.Generator, length: int | None) -> dict[str, Array]:
        if count * (size := len(self.model.mean_s) + len(self.model.mean_x)) > MOST_VALUES:
            raise DataError(
                f"{count:,} draws of {size:,} values exceed the limit of {MOST_VALUES:,}. Draw them in parts."
            )
        s, x = self.model.draw(count, rng)
        return {"s": s.reshape(count, *self.shapes.s), "x": x.reshape(count, *self.shapes.x)}

    def prior(self) -> "GaussianProblem":
        mean_s = self.model.mean_s
        none, design = mean_s[:0], np.empty((0, len(mean_s)), mean_s.dtype)
        unobserved = Linear(mean_s, self.model.prior, none, design, Diagonal(np.empty(0)), none)
        return GaussianProblem(unobserved, Shapes(self.shapes.s, (0,)))

    def as_text(self) -> TextProblem | None:
        """The same model in the language, if it is real, has a density and is small enough to integrate over."""
        if self.has_complex_target or len(self.model.mean_s) + len(self.model.mean_x) > 3:
            return None
        model = self.model.linear
        if model.noise.rank < len(model.mean_x) or model.prior.rank < len(model.mean_s):
            return None

        def law(name: str, means: list[str], root: Array) -> str:
            return f"{name} ~ MultivariateNormal([{', '.join(means)}], {(dense(root) @ dense(root).T).tolist()})"

        rows = zip(model.offset.tolist(), model.noise.join(model.design).tolist(), strict=True)
        means = [" + ".join([repr(level), *(f"{h!r}*s[{j}]" for j, h in enumerate(row))]) for level, row in rows]
        lines = law("s", list(map(repr, model.mean_s.tolist())), model.prior.root), law("x", means, model.noise.root)
        return TextProblem(read_model("\n".join(lines), {}), ["s"], ["x"])

    @cached_property
    def _plan(self) -> Plan:
        """The prior times the likelihood of the whitened observations, with no conditioning done."""
        model, s = self.model.linear, symbol("s")
        if model.noise.rank < len(model.design) or not model.prior.rank:
            raise ModelError('Quadrature needs a density, which a variance of 0 rules out. Use method="gaussian".')
        log = Named("Normal", (number(model.mean_s[0]), number(model.prior.sd[0]))).log_density(s, observed=False)
        if self.observed:
            slope = apply("take", symbol(INDEX), value=Table(model.design[:, 0]))
            element = Named("Normal", (slope * s, ONE)).log_density(symbol("x" + INDEX), observed=True)
            log += Expr("sum", (element,), "x") - model.noise.log_det
        return Plan(log, "s", discrete=False)

    def density(self, rows: Array, is_scalar: bool) -> Density:
        plan, model = self._plan, self.model.linear
        white = model.noise.split((rows - model.offset).T).T
        return SymbolicDensity(plan, Scope({}, np.arange(len(rows)), {"x" + INDEX: white}, {"x": rows.shape[1]}))

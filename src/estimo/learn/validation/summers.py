"""The learners that need no more of their rows than sums which merge."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from estimo.errors import EstimoError
from estimo.kernels.gram import SHIFT
from estimo.learn.regression import fit_totals, is_penalised
from estimo.learn.streamed import Reading, reading_of, sum_blocks
from estimo.learn.terms import as_bases
from estimo.learn.validation.refitting import Options
from estimo.lstsq.blocks import Block, Blocks
from estimo.lstsq.summing import Missing


class Summer:
    """For candidates whose `options` differ in nothing that the sums depend on."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def summed(self, blocks: Blocks, missing: Missing = "raise") -> Any:
        """The sums of a fresh fit to these rows."""
        raise NotImplementedError

    def common(self, blocks: Blocks) -> Callable[[Block], Any] | None:
        """A way to sum some of these rows that serves every fold, if there is one."""
        raise NotImplementedError

    def serves(self, sums: Any) -> bool:
        """Whether such sums give what a fresh fit would."""
        return True

    def model(self, sums: Any, options: Options) -> Any:
        raise NotImplementedError


class Regressions(Summer):
    def _arguments(self, blocks: Blocks, missing: Missing) -> tuple[Any, ...]:
        get = self._options.get
        penalised = is_penalised(get("ridge", 0.0), get("prior_mean"), get("prior_cov"))
        return blocks.beside(self._noise), get("intercept", True), get("basis"), missing, penalised

    @property
    def _noise(self) -> Block:
        """That which is the same for all rows."""
        return {name: value for name in ("weights", "noise_sd") if (value := self._options.get(name)) is not None}

    def summed(self, blocks: Blocks, missing: Missing = "raise") -> Any:
        return sum_blocks(*self._arguments(blocks, missing))

    def reading(self, blocks: Blocks) -> Reading | None:
        with suppress(EstimoError):
            if not any(basis.adapts for basis in as_bases(self._options.get("basis"))):
                return reading_of(*self._arguments(blocks, "raise"))._replace(noise=self._noise)
        return None

    def common(self, blocks: Blocks) -> Callable[[Block], Any] | None:
        reading = self.reading(blocks)
        return reading.totals if reading else None

    def serves(self, sums: Any) -> bool:
        """A category that the rows lack would be no term of a fresh fit."""
        return not sums.design.levels or bool(np.logical_or(sums.gram.sums[0].diagonal(), sums.gram.frame[SHIFT]).all())

    def model(self, sums: Any, options: Options) -> Any:
        return fit_totals(sums, float(options.get("ridge", 0.0)), options.get("prior_mean"), options.get("prior_cov"))


class Classifications(Summer):
    def summed(self, blocks: Blocks, missing: Missing = "raise") -> Any:
        return blocks.total(self.common(blocks))

    def common(self, blocks: Blocks) -> Callable[[Block], Any]:
        from estimo.learn.class_sums import sum_labelled

        return partial(sum_labelled, diagonal=bool(self._options.get("diagonal")))

    def model(self, sums: Any, options: Options) -> Any:
        from estimo.learn.discriminant import classifier_of, read_shape

        shape = read_shape(**{name: value for name, value in options.items() if name != "priors"})
        return classifier_of(sums, shape, options.get("priors"))

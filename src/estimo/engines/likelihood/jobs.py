"""What the ways of maximising take, and what they ask of the smaller problems that they leave."""

from typing import NamedTuple, Protocol

from estimo.engines.likelihood.surface import Summits
from estimo.engines.likelihood.tape import Data
from estimo.inputs import Array
from estimo.models.programs import Scope


class Job(NamedTuple):
    """Data sets, with a row of bounds and of starting values for each. NaN in `start` means no value."""

    data: Data
    low: Array
    high: Array
    start: Array
    search: bool = True

    def part(self, rows: Array) -> "Job":
        return Job(Data(self.data.scope.columns(rows)), self.low[rows], self.high[rows], self.start[rows], self.search)


class Solver(Protocol):
    is_tame: bool

    def solve(self, scope: Scope, start: Array | None = None, search: bool = True) -> Summits: ...

    def covariance(self, scope: Scope, point: Array) -> Array: ...

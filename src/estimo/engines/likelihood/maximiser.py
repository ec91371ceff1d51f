"""Maximising a log density over several unknowns, for a batch of data sets.

maximiser = maximiser_for(log, ("a", "b"))
found = maximiser.solve(scope)  # .point has a row for each column of the scope; see .outcome
cov = maximiser.covariance(scope, found.point)  # the inverse of minus the Hessian
"""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from estimo.engines.jumps import stepping
from estimo.engines.likelihood import scalar, spread
from estimo.engines.likelihood.centring import Centred, centred
from estimo.engines.likelihood.climb import climb
from estimo.engines.likelihood.concavity import is_concave_when_scaled
from estimo.engines.likelihood.enumeration import Enumeration, thresholds
from estimo.engines.likelihood.forms import Piece, angle_of, joined
from estimo.engines.likelihood.general import General
from estimo.engines.likelihood.jobs import Job
from estimo.engines.likelihood.labels import Swap, put_in_order, swaps_of
from estimo.engines.likelihood.rearranging import with_log1p, without_gaussian_integrals
from estimo.engines.likelihood.region import Region
from estimo.engines.likelihood.separation import separate_block
from estimo.engines.likelihood.stages import Stages
from estimo.engines.likelihood.surface import Outcome, Summits
from estimo.engines.likelihood.symmetry import wrapped
from estimo.engines.likelihood.tape import Data
from estimo.engines.symbolic import SymbolicDensity, plan_for
from estimo.inputs import Array
from estimo.models.expression import ZERO, Expr, guard, nodes, symbol, terms_of, total
from estimo.models.operations import STEPS, TRUTHS
from estimo.models.programs import Scope
from estimo.parallel import share

_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**21, 2**14
_FEW = 256
"""Up to this many data sets, one unknown gets the exhaustive search even where a scan is far quicker."""
_PEAKY = STEPS | TRUTHS | {"logsum", "log1p", "sinc", "integral", "min", "max"}


class Maximiser:
    """`is_tame` promises that there is one peak at most. `hints` are expressions that are 0 near it."""

    def __init__(
        self,
        log: Expr,
        unknowns: tuple[str, ...],
        discrete: frozenset[str] = frozenset(),
        complex_symbols: frozenset[str] = frozenset(),
        is_tame: bool = False,
        hints: tuple[Expr, ...] = (),
    ) -> None:
        self.unknowns, self.is_tame = unknowns, is_tame
        self._complex, self._hints = complex_symbols, hints
        with np.errstate(all="ignore"):
            self.log = with_log1p(without_gaussian_integrals(log))
            self.region = Region(self.log, unknowns)
        self.discrete = frozenset(discrete | self.region.integers).intersection(unknowns)
        self._jumping = stepping(self.region.body).intersection(unknowns)
        self._recipe = log, unknowns, discrete, complex_symbols, is_tame, hints

    def __reduce__(self) -> Any:
        return Maximiser, self._recipe

    def given(self, name: str) -> "Maximiser":
        """The same problem once the scope gives this unknown a value."""
        others = tuple(other for other in self.unknowns if other != name)
        return maximiser_for(self.log, others, self.discrete, self._complex, self.is_tame, self._hints)

    def solve(self, scope: Scope, start: Array | None = None, search: bool = True, hasty: bool = False) -> Summits:
        """The global maximum, or without `search` the one that a climb reaches. NaN in `start` means no value.

        Of equal maxima, that of the start wins. If `hasty`, the data sets after one that has none may be left undone.
        """
        count, size = len(scope.origin), len(self.unknowns)
        starts = np.empty((count, size))
        starts[:] = np.nan if start is None else start
        run = max(1, min(_ROWS_AT_ONCE, _VALUES_AT_ONCE // max(sum(scope.lengths.values()), 1)))

        def work(first: int, last: int) -> None:
            for part in (slice(begin, min(begin + run, last)) for begin in range(first, last, run)):
                result[part] = found = self._solve(scope.columns(part), starts[part], search)
                if hasty and not found.is_found.all():
                    break

        with np.errstate(all="ignore"):
            if 0 < count <= min(run, 4 * _FEW):
                return self._solve(scope, starts, search)
            result = Summits.at(starts)
            if hasty and count > 4 * _FEW:  # a fault takes long to diagnose, and a common one shows among the first
                work(0, 32)
                if not result.is_found[:32].all():
                    return result
            share(work, count, run)
        return result

    def covariance(self, scope: Scope, point: Array) -> Array:
        """NaN for each unknown in which a point is not a smooth summit. The others are taken with those held."""
        cov = np.full((*point.shape, point.shape[1]), np.nan)
        run = max(1, _VALUES_AT_ONCE // max(sum(scope.lengths.values()), 64))
        with np.errstate(all="ignore"):
            for part in (slice(first, first + run) for first in range(0, len(point) * bool(self.unknowns), run)):
                cov[part] = self._covariance(Data(scope.columns(part) if len(point) > run else scope), point[part])
        return cov

    @cached_property
    def scalar_log(self) -> Expr:
        """The log density of a single unknown, confined to one copy of what repeats."""
        (name,), (period,), log = self.unknowns, self.region.periods, self.log
        if period and not self.region.bounds:
            log += guard((symbol(name) >= -period / 2) & (symbol(name) <= period / 2))
        return log + (guard(symbol(name) > 0) if self.region.is_scale[0] else ZERO)

    def density(self, scope: Scope) -> SymbolicDensity:
        return SymbolicDensity(plan_for(self.scalar_log, self.unknowns[0], bool(self.discrete)), scope)

    @cached_property
    def _general(self) -> General:
        return General(self.region, self._hints, self._complex, self.is_tame)

    @cached_property
    def _swaps(self) -> list[Swap]:
        return [] if self.is_tame else swaps_of(self.region.body, self.unknowns)

    @cached_property
    def _enumeration(self) -> Enumeration | None:
        for place, name in enumerate(self.unknowns):
            tape = thresholds(self.region, name) if name in self._jumping - self.discrete else None
            if tape or name in self.discrete:
                return Enumeration(name, place, tape, self.given(name))
        return None

    @cached_property
    def _stages(self) -> Stages | None:
        if self._enumeration or not (block := separate_block(self.region, self._complex)):
            return None
        names = tuple(name for name in self.unknowns if name not in block.names)
        # A lone noise level is in the weight and in the density's constant, and has one best value.
        uses = [term for term in terms_of(block.remainder) if term.op != "guard" and term.symbols & {*names}]
        is_tame = self.is_tame or (len(names) == 1 and len(uses) <= 2)
        rest = maximiser_for(block.remainder, names, frozenset(), self._complex, is_tame, (block.hint,))
        return Stages(block, self.region, rest, rest.region, self._complex)

    @cached_property
    def _centred(self) -> tuple["Maximiser", Centred] | None:
        if not (found := centred(self.log, self.region, self.discrete)):
            return None
        return maximiser_for(found.log, *self._recipe[1:]), found

    @cached_property
    def _surrogate(self) -> "Maximiser | None":
        """Least squares on what the peaks of a record measure. Its optimum is a start for a curve under any noise."""
        pieces = [
            Piece(-(expr.args[0].args[0] ** 2), group)
            for expr, group in self.region.terms
            if group and expr.op == "peak" and expr.args[0].op == "div"
            if any(term.indexed and term.symbols.isdisjoint(self.unknowns) for term in terms_of(expr.args[0].args[0]))
        ]
        names = tuple(name for name in self.unknowns if any(name in piece.expr.symbols for piece in pieces))
        if not names or self._stages or self._general.landscape.has_integrals:
            return None
        confines = total(term for term in terms_of(self.region.guards(names)) if term.op == "guard")
        found = maximiser_for(joined(pieces) + confines, names, frozenset(), self._complex)
        return found if found._stages else None

    def _solve(self, scope: Scope, start: Array, search: bool) -> Summits:
        data = Data(scope)
        low, high = self.region.limits(data)
        if self._centred:
            inner, centring = self._centred
            result = inner._solve(scope, self._inward(data, start), search)
            point = centring.outward.table(data, np.arange(data.count), result.point)
            result.point = wrapped(point, start, low, high, self.region.periods)
            return result
        if not (is_possible := self.region.allows(data, low, high)).all():
            result = Summits.at(start, Outcome.IMPOSSIBLE)
            if is_possible.any():
                result[is_possible] = self._solve(scope.columns(is_possible), start[is_possible], search)
            return result
        job, methods = Job(data, low, high, start, search), self._methods(data.count, bool(scope.records))
        result = next(methods)(job)
        while (left := (result.outcome == Outcome.UNSETTLED).nonzero()[0]).size and (method := next(methods, None)):
            result[left] = method(job.part(left))
        if self._swaps:
            put_in_order(self._swaps, self._general.terrain(job), result, job)
        return result

    def _inward(self, data: Data, point: Array) -> Array:
        """The point in the centred problem, whose phases keep their digits near 0."""
        assert self._centred
        inner, centring = self._centred
        moved = centring.inward.table(data, np.arange(data.count), point)
        return wrapped(moved, 0 * moved, *inner.region.limits(data), inner.region.periods)

    def _methods(self, count: int, has_records: bool) -> Iterator[Callable[[Job], Summits]]:
        """Each takes on the data sets that those before it left unsettled."""
        if not self.unknowns:
            yield self._general.evaluate
            return
        stages, is_scalar = self._stages, len(self.unknowns) == 1
        goes_first = stages and (stages.is_direct or not is_scalar or (count > _FEW and not self._jumping))
        if is_scalar and count <= _FEW and not has_records:  # too little work to be worth compiling a climb
            yield self._exhaustively
        if stages and goes_first:
            yield stages.solve
        elif self._has_one_peak and not self._enumeration and not (is_scalar and self._general.smoothing.has_kinks):
            yield self._general.direct
        elif is_scalar and count > _FEW and self._is_plain and not self._general.smoothing.has_kinks:
            yield self._as_piloted
        if is_scalar:
            yield self._exhaustively
        if stages and not goes_first:
            yield stages.solve
        yield self._enumeration.solve if self._enumeration else self._by_search

    @cached_property
    def _is_plain(self) -> bool:
        """Whether the form has none of the parts that make peaks of their own."""
        moving = (node for node in nodes([self.region.body]) if not node.symbols.isdisjoint(self.unknowns))
        return not (self.discrete or any(node.op in _PEAKY or angle_of(node) for node in moving))

    @cached_property
    def _has_one_peak(self) -> bool:
        is_eligible = len(self.unknowns) > 1 and not (self.discrete or self._complex)
        return self.is_tame or (is_eligible and is_concave_when_scaled(self.region))

    def _as_piloted(self, job: Job) -> Summits:
        """One climb for each data set, if that matches the exhaustive search on some of them."""
        some = job.part(np.linspace(0, job.data.count - 1, _FEW // 2).astype(np.intp))
        pilots, climbs = self._exhaustively(some), self._general.direct(some)
        is_same = (pilots.outcome == Outcome.FOUND) & (climbs.height >= pilots.height - 30 * climbs.noise - 1e-10)
        is_trusted = climbs.is_found.mean() > 0.5 and is_same[climbs.is_found].all()
        return self._general.direct(job) if is_trusted else self._exhaustively(job)

    def _exhaustively(self, job: Job) -> Summits:
        data, terrain = job.data, self._general.terrain(job)
        result = scalar.summits(lambda run: self.density(data.scope.columns(run)), data.count, data.longest)
        # At a jump, the height is that of the higher side.
        nudges = np.array([0] if self.discrete else [0, -4, 4]) * np.spacing(result.point)
        pool = np.clip(result.point + nudges, job.low, job.high)
        result.height = terrain.scan(np.arange(data.count), pool[..., None]).max(axis=1)
        result.outcome[result.is_found & (result.height == -np.inf)] = Outcome.UNSETTLED
        result.noise = 1e-15 * np.abs(np.nan_to_num(result.height, posinf=0, neginf=0))
        if (result.outcome == Outcome.NOT_UNIQUE).any():
            result = self._general.as_written(terrain, job, result)
        if (rows := np.flatnonzero(~np.isnan(job.start[:, 0]) & result.is_found)).size and not self.discrete:
            own = climb(terrain, rows, job.start[rows])
            is_kept = own.is_found & ((own.height >= result.height[rows] - 30 * own.noise) | (not job.search))
            is_kept &= ((own.point >= job.low[rows]) & (own.point <= job.high[rows]))[:, 0]
            result[rows[is_kept]] = own[is_kept]
        return result

    def _by_search(self, job: Job) -> Summits:
        starts, is_blank = [job.start], np.isnan(job.start).all()
        if job.search and not is_blank:
            starts.append(job.start * np.nan)
        if (fitter := self._surrogate) and (job.search or is_blank):
            places = [self.unknowns.index(name) for name in fitter.unknowns]
            starts.append(job.start * np.nan)
            starts[-1][:, places] = fitter.solve(job.data.scope, job.start[:, places], job.search).point
        return self._general.thorough(job, starts)

    def _covariance(self, data: Data, point: Array) -> Array:
        if self._enumeration:
            return self._enumeration.covariance(data, point)
        low, high = self.region.limits(data)
        if self._centred:
            inner, centring = self._centred
            point = self._inward(data, point)
            cov = inner._covariance(data, point)
            back = centring.slopes.table(data, np.arange(data.count), point).reshape(cov.shape)
            return np.where(np.isnan(cov), np.nan, back @ np.nan_to_num(cov) @ back.swapaxes(1, 2))
        job = Job(data, low, high, point)
        if not self._stages:
            return spread.covariance(self._general.terrain(job), np.arange(data.count), point)
        cov, rows = self._stages.covariance(job)
        if rows.size:
            cov[rows] = spread.covariance(self._general.terrain(job), rows, point[rows])
        return cov


maximiser_for = lru_cache(maxsize=128)(Maximiser)

"""The route for nearest neighbours: one search serves every k, and in leave-one-out every row."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from estimo.errors import EstimoError
from estimo.inputs import Array
from estimo.kernels.nearest import UNDECIDED, elect
from estimo.learn.validation.data import take
from estimo.learn.validation.refitting import Refits, answers
from estimo.learn.validation.scoring import Judge, Tally
from estimo.learn.voting import Ballot, Voters


class Searches(Refits):
    """Candidates that differ in k alone. What is refused here is refitted, to learn why."""

    def run(self, tally: Tally) -> None:
        data, folds, options = tally.data, tally.folds, next(iter(self.candidates.values())) | {"k": 1}
        # A standardisation would have seen the row that is left out.
        if folds.leaves_one_out and folds.trains is None and not options.get("standardize"):
            self._leave_one_out(tally, self.learner(data.X, data.y, **options)._voters)
            return
        for fold, test in enumerate(folds.tests):
            X, y, _ = data.part(folds.train(fold))
            ks, found = self._possible(tally, fold, len(X)), None
            with suppress(EstimoError):
                found = answers(self.learner(X, y, **options), take(data.X, test), tally.judge, k=list(ks.values()))
            if found is None:
                self.refit(tally, fold, ks)
            else:
                tally.record(list(ks), fold, found)

    def _possible(self, tally: Tally, fold: int, rows: int) -> dict[int, int]:
        """The k of each candidate that is still in the running."""
        self.refit(tally, fold, [place for place, options in self.candidates.items() if options["k"] > rows])
        return {place: options["k"] for place, options in self.candidates.items() if place not in tally.refusals}

    def _leave_one_out(self, tally: Tally, voters: Voters) -> None:
        if not (ks := self._possible(tally, 0, tally.data.rows - 1)):
            return
        judge, places, values = tally.judge, np.array(list(ks)), voters.values
        like = np.empty((0, values.max() + 1)) if judge.wants_probabilities else values
        others = _Others(
            voters.points, values, self.candidates[places[0]].get("weights") == "distance", np.ones(len(values))
        )
        found = others.poll(voters.points.x, list(ks.values()), lambda ballot: _count(ballot, judge), like)
        tally.record(places, 0, found)
        if found.dtype.kind == "i":
            # The last resort for a tied vote depends on which rows are left.
            for row in np.flatnonzero((found == UNDECIDED).any(axis=0)).tolist():
                self.refit(tally, row, places[found[:, row] == UNDECIDED].tolist())


def _count(ballot: Ballot, judge: Judge) -> Array:
    if judge.data.classes is None:
        return np.einsum("qj,qj...->q...", ballot.shares, ballot.values[ballot.points])
    votes = np.zeros((len(ballot.shares), len(judge.data.classes)))
    winners = np.empty(0 if judge.wants_probabilities else len(votes), np.intp)
    elect(ballot.squares, ballot.points, ballot.sizes, ballot.shares, ballot.values, votes, winners)
    return np.minimum(votes, 1) if judge.wants_probabilities else winners


class _Others(Voters):
    """Voters who are asked about themselves, and have no vote on that."""

    def poll(self, queries: Array, ks: Sequence[int], count: Callable[[Ballot], Array], like: Array) -> Array:
        """Repeated rows are not pooled, since each must leave out its own value."""
        out = np.empty((len(ks), len(queries), *like.shape[1:]), like.dtype)
        rows, spare = np.arange(len(queries)), 1
        while len(rows):
            rows, spare = self._round(queries[rows], rows, ks, spare, count, out), 8 * spare
        return out

    def _in_runs(self, queries: Array, rows: Array, k: int, room: int, width: int, use: Callable[..., None]) -> None:
        def without_own(queries: Array, rows: Array, squares: Array, points: Array) -> None:
            is_own = points == rows[:, None]
            is_own[:, -1] = True  # in case its copies took every place
            is_other = np.arange(points.shape[1]) != is_own.argmax(axis=1)[:, None]
            use(queries, rows, *(part[is_other].reshape(len(rows), -1) for part in (squares, points)))

        super()._in_runs(queries, rows, k + 1, min(room + 1, len(self.values)), width, without_own)

"""What the routes for several unknowns share."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from estimo.engines.problems.base import Observations
from estimo.engines.routes.base import Query, Route, pair_points, pair_with_rows
from estimo.engines.rules import LOG_EVIDENCE, Rule
from estimo.engines.vector.nested import log_joint
from estimo.engines.vector.normaliser import log_normaliser
from estimo.engines.vector.unknowns import unknowns_of
from estimo.inputs import Array
from estimo.models.operations import OPERATIONS


class Frozen(NamedTuple):
    """Some observations as the key of a cache, so that a posterior's summaries share their work."""

    content: bytes
    dtype: str
    length: int
    is_scalar: bool

    @classmethod
    def of(cls, data: Observations, rows: slice) -> "Frozen":
        return cls(data.rows[rows].tobytes(), data.rows.dtype.str, len(data.rows[rows]), data.is_scalar)

    def thawed(self) -> Observations:
        flat = np.frombuffer(self.content, self.dtype)
        return Observations(flat.reshape(self.length, len(flat) // self.length), (self.length,), self.is_scalar)


def one_row(data: Observations, row: int) -> Observations:
    return Observations(data.rows[row : row + 1], (1,), data.is_scalar)


class SeveralUnknowns(Route):
    """Subclasses answer for the real parts of the target, with a row for each observation."""

    @abstractmethod
    def _answers(self, data: Observations, rule: Rule) -> Array:
        """There is one column for the evidence, which lacks the normaliser."""

    @abstractmethod
    def _covariances(self, data: Observations) -> Array: ...

    @abstractmethod
    def _marginal(self, data: Observations, part: int, what: Query, rows: Array, arguments: Array) -> Array:
        """The quantiles or the cdf of one part, for pairs of a row and an argument."""

    def _log_joint(self, data: Observations, rows: Array, places: list[Array]) -> Array:
        return log_joint(unknowns_of(self.problem), data, rows, places)

    def _shaped(self, parts: Array, data: Observations, rule: Rule, are_sizes: bool) -> Array:
        components, parts = unknowns_of(self.problem).components, parts.reshape(*data.shape, parts.shape[-1])
        if rule.kind in ("log_mass", "log_evidence"):
            return parts[..., 0][()]
        return components.join_sizes(parts) if are_sizes else components.join(parts)

    def apply(self, data: Observations, rule: Rule) -> Array:
        with np.errstate(all="ignore"):
            missing = log_normaliser(unknowns_of(self.problem), data)[:, None] if rule.kind == "log_evidence" else 0.0
            return self._shaped(self._answers(data, rule) + missing, data, rule, are_sizes=rule.kind == "sd")

    def covariance(self, data: Observations) -> Array:
        if not self.problem.is_vector:
            return super().covariance(data)
        mix = unknowns_of(self.problem).components.mix
        with np.errstate(all="ignore"):
            return (mix @ self._covariances(data) @ mix.conj().T).reshape(*data.shape, len(mix), len(mix))

    def query(self, data: Observations, what: Query, argument: Array) -> Array:
        unknowns = unknowns_of(self.problem)
        if what == "quantile":
            rows, levels = pair_with_rows(data, argument, "q")
            columns = [levels.ravel()] * len(unknowns.parts)
        else:
            rows, points = pair_points(data, argument, self.problem.is_vector)
            columns = list(unknowns.components.split(points).reshape(rows.size, len(unknowns.parts)).T)
        with np.errstate(all="ignore"):
            if what == "pdf":
                return self._pdf(data, rows.ravel(), columns).reshape(rows.shape)[()]
            found = [self._marginal(data, part, what, rows.ravel(), column) for part, column in enumerate(columns)]
            return unknowns.components.join(np.stack(found, axis=-1).reshape(*rows.shape, len(found)))

    def _pdf(self, data: Observations, rows: Array, columns: list[Array]) -> Array:
        unknowns, possible = unknowns_of(self.problem), np.isfinite(columns).all(axis=0)
        for part, name in enumerate(unknowns.parts):
            if name in unknowns.values:
                matches = OPERATIONS["close"](columns[part], unknowns.values[name][:, None])
                columns[part], possible = matches.argmax(axis=0) * 1.0, possible & matches.any(axis=0)
            elif name in unknowns.discrete:
                possible &= columns[part] % 1 == 0
        log = np.full(len(rows), -np.inf)
        log[possible] = self._log_joint(data, rows[possible], [column[possible] for column in columns])
        return np.exp(log - self._answers(data, LOG_EVIDENCE)[rows, 0])

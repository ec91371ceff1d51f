"""Picking the judge."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.decision.atoms import AtomJudge, Atoms, TooMany
from estimo.engines.decision.judges import Judge
from estimo.engines.decision.line import LineJudge
from estimo.engines.decision.modes import share_support
from estimo.engines.decision.plane import PlaneJudge, plane_logs
from estimo.engines.decision.quadratic import GaussianJudge
from estimo.engines.decision.rings import ring_judge
from estimo.engines.decision.rivals import Rivals
from estimo.engines.decision.sampling import SampleJudge
from estimo.engines.decision.sums import exact_judge
from estimo.engines.routes.base import check_method
from estimo.errors import ModelError
from estimo.inputs import whole_number


class Means(NamedTuple):
    """How the user asks for error probabilities to be found."""

    method: str | None = None
    trials: int | None = None
    seed: Any = 0

    def checked(self) -> "Means":
        check_method(self.method)
        return self if self.trials is None else self._replace(trials=whole_number(self.trials, "trials", 1000, 10**8))


def gaussian_judge(rivals: Rivals) -> Judge | None:
    if not (rivals.is_gaussian and rivals.count == 2):
        return None
    if share_support(*rivals.gaussians) and rivals.gaussians[0].cov.rank:
        return GaussianJudge(rivals)
    if share_support(*rivals.gaussians):
        return AtomJudge(rivals, Atoms(np.zeros(1), np.ones((2, 1)), 0.0))
    return AtomJudge(rivals, Atoms(np.array([-np.inf, np.inf]), np.eye(2), 0.0))


def choose_judge(rivals: Rivals, means: Means, by_ratio: bool, is_repeated: bool = False) -> Judge:
    """`by_ratio` says that the rule and its costs depend on nothing but the likelihood ratio of two hypotheses.

    A judge that `is_repeated` must be quick, since it is asked about very many rules.
    """
    method = means.method
    if by_ratio and method in (None, "gaussian", "exact") and (judge := gaussian_judge(rivals)):
        return judge
    if rivals.is_line and method in (None, "quadrature"):
        with suppress(TooMany):
            return LineJudge(rivals)
    if by_ratio and method in (None, "exact") and (judge := exact_judge(rivals)):
        return judge
    if by_ratio and method in (None, "quadrature") and (judge := ring_judge(rivals)):
        return judge
    if method in (None, "quadrature") and not (is_repeated or rivals.depth) and (logs := plane_logs(rivals)):
        return PlaneJudge(rivals, logs, means.trials, means.seed)
    if method in (None, "montecarlo"):
        return SampleJudge(rivals, means.trials, means.seed)
    raise ModelError(f'The method "{method}" is not available for these hypotheses and this rule. Leave it out.')

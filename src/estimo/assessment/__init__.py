"""How good an estimator is, and how good any could be."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.assessment.bounds import bayesian_bound, crb, fisher_information
    from estimo.assessment.evaluation import assess
    from estimo.assessment.figures import Assessment
    from estimo.assessment.sweeps import Sweep, sweep

__all__ = ["Assessment", "Sweep", "assess", "bayesian_bound", "crb", "fisher_information", "sweep"]

__getattr__ = exports(
    __name__,
    dict.fromkeys(["bayesian_bound", "crb", "fisher_information"], "bounds")
    | {"assess": "evaluation", "Assessment": "figures", "Sweep": "sweeps", "sweep": "sweeps"},
)

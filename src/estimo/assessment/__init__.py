"""How good an estimator is, and how good any could be."""

from estimo.assessment.bounds import bayesian_bound, crb, fisher_information
from estimo.assessment.evaluation import assess
from estimo.assessment.figures import Assessment
from estimo.assessment.sweeps import Sweep, sweep

__all__ = ["Assessment", "Sweep", "assess", "bayesian_bound", "crb", "fisher_information", "sweep"]

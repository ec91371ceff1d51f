"""The best estimator from a model or from data, and how far to trust it."""

from typing import TYPE_CHECKING

from estimo import forks  # noqa: F401 (it notes which process this is)
from estimo.errors import DataError, EstimoError, ModelError, NoClosedForm, NoEstimate, NotUniqueWarning, PrecisionError
from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo import costs, detect, estimate, filters, learn, lstsq, report, sysid
    from estimo.assessment import assess, bayesian_bound, crb, fisher_information, sweep
    from estimo.gaussian import Gaussian, Moments
    from estimo.hypotheses import Hypotheses
    from estimo.io import read
    from estimo.model import Model
    from estimo.posterior import Posterior
    from estimo.saving import load, save

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "EstimoError",
    "Gaussian",
    "Hypotheses",
    "Model",
    "ModelError",
    "Moments",
    "NoClosedForm",
    "NoEstimate",
    "NotUniqueWarning",
    "Posterior",
    "PrecisionError",
    "assess",
    "bayesian_bound",
    "costs",
    "crb",
    "detect",
    "estimate",
    "filters",
    "fisher_information",
    "learn",
    "load",
    "lstsq",
    "read",
    "report",
    "save",
    "sweep",
    "sysid",
]

# Everything loads on first use, which keeps `import estimo` and `--help` quick.
__getattr__ = exports(
    __name__,
    {name: name for name in ("costs", "detect", "estimate", "filters", "learn", "lstsq", "report", "sysid")}
    | dict.fromkeys(["load", "save"], "saving")
    | dict.fromkeys(["Gaussian", "Moments"], "gaussian")
    | dict.fromkeys(["assess", "bayesian_bound", "crb", "fisher_information", "sweep"], "assessment")
    | {"Hypotheses": "hypotheses", "Model": "model", "Posterior": "posterior", "read": "io"},
)


def __dir__() -> list[str]:
    return __all__

"""The best estimator from a model or from data, and how far to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from estimo.errors import DataError, EstimoError, ModelError, NoEstimate, NotUniqueWarning, PrecisionError

if TYPE_CHECKING:
    from estimo import costs, estimate, learn, lstsq
    from estimo.io import read
    from estimo.model import Model
    from estimo.posterior import Posterior

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "EstimoError",
    "Model",
    "ModelError",
    "NoEstimate",
    "NotUniqueWarning",
    "Posterior",
    "PrecisionError",
    "costs",
    "estimate",
    "learn",
    "lstsq",
    "read",
]

_HOMES = {"Model": "model", "Posterior": "posterior", "read": "io"}


def __getattr__(name: str) -> Any:
    # Everything loads on first use, which keeps `import estimo` and `--help` quick.
    if name not in __all__:
        raise AttributeError(f"module 'estimo' has no attribute {name!r}")
    module = import_module(f"estimo.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

"""Modules that are slow to import and that many calls never need."""

from importlib import import_module
from typing import Any


class LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


special = LazyModule("scipy.special")
narwhals = LazyModule("narwhals.stable.v2")
pyplot = LazyModule("matplotlib.pyplot")
elementwise = LazyModule("scipy.optimize.elementwise")

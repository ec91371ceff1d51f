"""Modules that are slow to import and that many calls never need."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from itertools import accumulate
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached(Generic[T]):
    """`functools.cached_property` without the lock that, before Python 3.12, makes instances wait for each other."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class LazyModule:
    """Stands for a module, and imports it when an attribute is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        # Packages first: to wait for one while holding the lock of its module can deadlock with another thread.
        *_, module = map(import_module, accumulate(self._name.split("."), "{}.{}".format))
        value = getattr(module, attribute)
        setattr(self, attribute, value)
        return value


def imported(name: str) -> Any:
    """The module if it is in use, or None. Unlike `sys.modules`, this waits while another thread imports it."""
    return import_module(name) if sys.modules.get(name) else None


def exports(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A package's `__getattr__`, which imports each name from its module when it is first used."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name]}")
        value = module if homes[name] == name else getattr(module, name)
        setattr(sys.modules[package], name, value)
        return value

    return load


special = LazyModule("scipy.special")
narwhals = LazyModule("narwhals.stable.v2")
pyplot = LazyModule("matplotlib.pyplot")
elementwise = LazyModule("scipy.optimize.elementwise")
linalg = LazyModule("scipy.linalg")
optimize = LazyModule("scipy.optimize")
sympy = LazyModule("sympy")

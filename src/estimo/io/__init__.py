"""Reading data files, and writing files whole or not at all."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.io.sources import read

__all__ = ["read"]
__getattr__ = exports(__name__, {"read": "sources"})

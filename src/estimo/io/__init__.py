"""Reading data files."""

from estimo.io.tables import read

__all__ = ["read"]

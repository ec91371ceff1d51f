"""Keeping results in files of plain data. docs/saving.md describes the format."""

from typing import TYPE_CHECKING

from estimo.lazy import exports

if TYPE_CHECKING:
    from estimo.saving.files import load, save

__all__ = ["load", "save"]

__getattr__ = exports(__name__, {"load": "files", "save": "files"})

"""Keeping results in files of plain data. docs/saving.md describes the format."""

from estimo.saving.files import load, save

__all__ = ["load", "save"]

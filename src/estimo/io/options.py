"""What the user says of a file, where the file does not make it plain."""

import re
from codecs import lookup
from contextvars import ContextVar
from typing import Annotated, NamedTuple

from estimo.errors import DataError

_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";", "point": "."}
IN_PYTHON = ContextVar("in_python", default=False)
"""Whether messages are for a caller of `es.read`. All other reading is a command's, on whichever worker."""


def option(name: str, value: object = None) -> str:
    """An option as the user would write it: a keyword or a flag."""
    if IN_PYTHON.get():
        return f"{name}=" + ("" if value is None else repr(value))
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {value}" if re.fullmatch(r"\w[\w,-]*", str(value)) else f"{flag} '{value}'"


class Options(NamedTuple):
    """The keywords of `es.read` and the commands' options, each with the placeholder and the text of its help."""

    separator: Annotated[str | None, "MARK", "Between cells: a character, tab or space."] = None
    decimal: Annotated[str | None, "MARK", "The decimal mark: . or ,"] = None
    thousands: Annotated[str | None, "MARK", "The mark between groups of three digits."] = None
    header: Annotated[bool | None, "", "Whether the table starts with the names of its columns."] = None
    skip: Annotated[int | None, "N", "The lines above the table."] = None
    footer: Annotated[int | None, "N", "The lines under the table."] = None
    sheet: Annotated[str | None, "NAME", "The sheet of a workbook."] = None
    variable: Annotated[str | None, "NAMES", "The arrays to take from a MAT or .npz file: u,y."] = None
    encoding: Annotated[str | None, "NAME", "Such as cp1252 or utf-16. Default: UTF-8."] = None
    time_format: Annotated[str | None, "FORMAT", "Of timestamps, such as '%d/%m/%Y %H:%M'."] = None

    def checked(self) -> "Options":
        """The same with each mark as a character. A thousands mark implies the other as the decimal one."""
        separator, decimal, thousands = (mark and _SPELT_OUT.get(mark.lower(), mark) for mark in self[:3])
        if separator is not None and (len(separator.encode()) != 1 or separator.isalnum() or separator in '"\r\n'):
            raise _refusal("separator", "one character such as ; or else tab or space", separator)
        if decimal not in (None, ".", ","):
            raise _refusal("decimal", "a point or a comma", decimal)
        if thousands not in (None, ".", ",", " ", "'") or (thousands and thousands == decimal):
            raise _refusal("thousands", "a comma, point, space or apostrophe that is not the decimal mark", thousands)
        if min(self.skip or 0, self.footer or 0) < 0:
            raise DataError(f"{option('skip')} and {option('footer')} count lines, so they cannot be negative.")
        try:
            encoding = self.encoding and lookup(self.encoding).name
            "".encode(encoding or "utf-8")  # refuses codecs that are not for text
        except (LookupError, ValueError):
            raise _refusal("encoding", "a name such as cp1252 or utf-16", self.encoding) from None
        return self._replace(
            separator=separator,
            decimal=decimal or {".": ",", ",": "."}.get(thousands or ""),
            thousands=thousands,
            encoding=None if encoding in ("", "utf-8", "utf-8-sig") else encoding,
        )


def _refusal(name: str, wanted: str, given: object) -> DataError:
    return DataError(f"{option(name)} takes {wanted}, not {given!r}.")

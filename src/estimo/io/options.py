"""What the user says of a file, where the file does not make it plain."""

from codecs import lookup
from typing import NamedTuple

from estimo.errors import DataError

_SPELT_OUT = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " ", "comma": ",", "semicolon": ";", "point": "."}


class Options(NamedTuple):
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    header: bool | None = None
    skip: int | None = None
    footer: int | None = None
    sheet: str | None = None
    variable: str | None = None
    encoding: str | None = None
    time_format: str | None = None

    def checked(self) -> "Options":
        """The same with each mark as a character. A thousands mark implies the other as the decimal one."""
        separator, decimal, thousands = (mark and _SPELT_OUT.get(mark.lower(), mark) for mark in self[:3])
        if separator is not None and (len(separator.encode()) != 1 or separator.isalnum() or separator in '"\r\n'):
            raise DataError(f"--separator takes one character such as ; or else tab or space, not {separator!r}.")
        if decimal not in (None, ".", ","):
            raise DataError(f"--decimal takes . or , and not {decimal!r}.")
        if thousands not in (None, ".", ",", " ", "'") or (thousands and thousands == decimal):
            raise DataError("--thousands takes a comma, a point, a space or an apostrophe, and not the decimal mark.")
        if min(self.skip or 0, self.footer or 0) < 0:
            raise DataError("--skip and --footer count lines, so they cannot be negative.")
        try:
            encoding = self.encoding and lookup(self.encoding).name
            "".encode(encoding or "utf-8")  # refuses codecs that are not for text
        except (LookupError, ValueError):
            raise DataError(f"--encoding takes a name such as cp1252 or utf-16, not {self.encoding!r}.") from None
        return self._replace(
            separator=separator,
            decimal=decimal or {".": ",", ",": "."}.get(thousands or ""),
            thousands=thousands,
            encoding=None if encoding in ("", "utf-8", "utf-8-sig") else encoding,
        )

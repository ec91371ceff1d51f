"""Text tables of any length, cut into pieces at the ends of rows."""

from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import polars as pl

from estimo.errors import DataError
from estimo.io import layout, records
from estimo.io.cells import Cells, Passed
from estimo.io.columns import survey
from estimo.io.content import GZIP, Content, decoded, occurrences
from estimo.io.footers import count_footer, cut_footer, filled_size, last_lines
from estimo.io.options import Options, option
from estimo.io.summaries import blocks_end_with_sums, ends_with_sums, stands_out
from estimo.io.tables import File, Piece
from estimo.io.writing import failing_as

SAMPLE = 2**18
# The longest quoted cell that may hold a line break, and the least that is left for the last piece.
MARGIN = 2**16
_BLOCK, _GLANCE, _DOS_END = 2**23, 50, b"\x1a"
_MOST_PADDING = 2**25
"""The blank rows at the end that stay in one piece with the last filled ones."""


@dataclass
class TextPiece(Piece):
    """Some lines: a range of the file at `path`, or else the `data` themselves, under `lines_before` others."""

    form: records.Format
    size: int
    is_first: bool
    is_last: bool
    footer: int = 0
    path: str = ""
    start: int = 0
    data: bytes = b""
    lines_before: int = 0
    row_noun: str = "line"
    parsed: dict[str, pl.Series] | None = None

    def __post_init__(self) -> None:
        self.name, self.columns = self.form.name, [column for column in self.form.columns if column.name]

    def read(self, most: int | None = None) -> bytes:
        """The text, or at least the last `most` bytes of it."""
        data, size = self.data, min(most or self.size, self.size)
        if self.path:
            with failing_as("read", self.name), open(self.path, "rb") as file:
                file.seek(self.start + self.size - size)
                if len(data := file.read(size)) < size:
                    raise DataError(f"{self.name} became shorter while it was read.")
        return data.removesuffix(_DOS_END) if self.is_last else data

    def _count_lines_before(self) -> int:
        if not self.path:
            return self.lines_before
        with failing_as("read", self.name), open(self.path, "rb") as file:
            blocks = (file.read(min(_BLOCK, self.start - done)) for done in range(0, self.start, _BLOCK))
            return sum(occurrences(b"\n", block) for block in blocks)

    def cells(self, names: Sequence[str], as_text: bool = False) -> Cells:
        if self.parsed and not as_text:
            return Cells({name: self.parsed[name] for name in names}, lambda row: self.lines_before + row + 1)
        data, footer = cut_footer(self.read(), self.form.separator, self.footer)
        span = records.Span(cache(self._count_lines_before), self.is_first, self.is_last)
        cells = records.cut(data, self.form, names, span, as_text)
        return cells._replace(passed=cells.passed + Passed(footer=footer))


class TextFile(File):
    """A file of text, or else the `text` that stands for a sheet of it."""

    def __init__(self, content: Content, options: Options, signal: bool, text: bytes | None = None) -> None:
        self._content, self._options, self._text = content, options, text
        self._row_noun = "line" if text is None else "row"
        self._has_bare_returns = False
        head, is_whole = self._head()
        if b"\r" in head.rstrip() and b"\n" not in head:
            self._has_bare_returns = True
            head, is_whole = self._head()
        start_text = decoded(head.removeprefix(BOM_UTF8), content.name)
        if b"\0" in head[:1024]:
            advice = f"If it is UTF-16, pass {option('encoding', 'utf-16-le')}."
            raise DataError(f"{content.name} is not a table in UTF-8 text. {advice}")
        found = layout.find(start_text, content.name, options)
        body = b"".join(head.removeprefix(BOM_UTF8).split(b"\n", found.start)[found.start :])
        self._start, self._lines_before, self.notes = len(head) - len(body), found.start, found.notes
        body = body.removesuffix(_DOS_END)
        self._body, self._tail_size, self._footer = body if is_whole else None, len(head), options.footer
        form = records.Format(
            content.name, found.separator, found.columns, found.heads, found.width, signal, found.is_double_spaced
        )
        sample = body if is_whole else body[: _end_of_row(body, len(body) - min(MARGIN, len(body) // 4))]
        self._form = self._surveyed(form, sample, is_whole)
        self.columns = [column for column in self._form.columns if column.name]

    def _blocks(self, size: int) -> Iterator[tuple[bytes, int]]:
        blocks = self._content.text(size, self._options.encoding) if self._text is None else [(self._text, 0)]
        return ((block.replace(b"\r", b"\n") if self._has_bare_returns else block, end) for block, end in blocks)

    def _head(self) -> tuple[bytes, bool]:
        """Enough whole lines to judge the file by, and whether they are all of it."""
        head = b""
        for block, _ in self._blocks(SAMPLE):
            if len(head) >= SAMPLE and occurrences(b"\n", head) > 20 + (self._options.skip or 0):
                return head[: head.rfind(b"\n") + 1], False
            if len(head) > 2**24 and b"\n" not in head:
                if b"\r" in head:
                    return head, False
                raise DataError(f"{self._content.name} is not a table: its first line is longer than 16 MB.")
            head += block
        return head, True

    def _surveyed(self, form: records.Format, sample: bytes, is_whole: bool) -> records.Format:
        """The format with what each column holds."""
        names, options = [column.name for column in form.columns], self._options
        whole, footer = sample, options.footer if is_whole else 0
        if footer is None:
            footer = count_footer(whole, form, lambda count: cut_footer(whole, form.separator, count)[:1], options)
        sample = cut_footer(whole, form.separator, footer)[0]
        as_text = form.separator == ";" or bool(options.decimal or options.time_format)
        span = records.Span(lambda: self._lines_before, is_sample=True)
        cells = records.cut(sample, form._replace(signal=False), names, span, as_text)
        samples = list(cells.columns.values())

        def place(row: int) -> str:
            return f"In {form.name}, {self._row_noun} {cells.line(row)}"

        columns = survey(form.columns, samples, options, form.separator, place)
        pairs = list(zip(columns, samples, strict=True))
        is_final = (
            all(c.kind == "text" for c, s in pairs if s.dtype != pl.Float64) and columns[0].kind == form.columns[0].kind
        )
        is_regular = cells.passed == Passed() and not footer and any(s.dtype == pl.Float64 for s in samples)
        self._parsed = cells.columns if is_whole and is_final and is_regular else None
        values = (column.convert(cells) if cells.dtype == pl.String else cells for column, cells in pairs)
        if is_whole and options.footer is None and ends_with_sums(values):
            raise _unlabelled_sums(place(len(samples[0]) - 1))
        # Separators at the ends of the lines make no columns.
        columns = [c if (c.is_named and form.heads) or s.count() else c._replace(name="") for c, s in pairs]
        if not any(column.name for column in columns):
            raise DataError(f"{form.name} is empty.")
        return form._replace(columns=columns)

    def pieces(self, size: int) -> Iterator[Piece]:
        for piece in self._cut(size):
            if piece.is_last and not piece.parsed:
                piece.footer = self._footer = self._judged_end(piece) if self._footer is None else self._footer
            yield piece

    def _judged_end(self, last: TextPiece) -> int:
        """The lines under the table. The rows above are gone through only if those may be their summary."""
        form, tail = self._form, last.read(self._tail_size)
        tail = last.read() if self._ends_blank(tail) else tail

        def above(count: int) -> Iterator[bytes]:
            return (cut_footer(piece.read(), form.separator, count * piece.is_last)[0] for piece in self._cut(_BLOCK))

        try:
            count = count_footer(tail, form, above)
            rows = (cells for *_, cells in islice(last_lines(tail, form.separator), count, count + _GLANCE))
            is_sum = (
                self._body is None
                and stands_out(rows, form)
                and blocks_end_with_sums(above(count), cut_footer(last.read(), form.separator, count)[0], form)
            )
        except DataError:
            for piece in self._cut(_BLOCK):  # which, unlike a block, knows the number of the line at fault
                piece.cells([], as_text=True)
            raise
        if is_sum:
            line = self._lines_before + sum(occurrences(b"\n", block) for block in above(count + 1)) + 1
            raise _unlabelled_sums(f"In {form.name}, line {line}")
        return count

    def _ends_blank(self, data: bytes) -> bool:
        return not filled_size(data[-MARGIN:], self._form.separator)

    def _cut(self, size: int) -> Iterator[TextPiece]:
        content = self._content
        if self._body is not None:
            yield self._piece(
                content.size, True, True, data=self._body, lines_before=self._lines_before, parsed=self._parsed
            )
        elif content.is_copy or content.magic.startswith(GZIP) or self._options.encoding or self._has_bare_returns:
            yield from self._streamed(size)
        else:
            yield from self._ranges(size)

    def _piece(self, size: int, is_first: bool, is_last: bool, **where: Any) -> TextPiece:
        return TextPiece(self._form, size, is_first, is_last, row_noun=self._row_noun, **where)

    def _ranges(self, size: int) -> Iterator[TextPiece]:
        start, total = self._start, self._content.size
        with self._content.opened() as file:
            for filled in range(total, max(total - _MOST_PADDING, 0), -MARGIN):
                file.seek(max(filled - MARGIN, 0))
                if not self._ends_blank(file.read(MARGIN)):
                    break
            while start < total:
                end = total
                if start + size + 2 * MARGIN < filled:
                    file.seek(near := max(start, start + size - MARGIN))
                    window = file.read(start + size + MARGIN - near)
                    if b'"' in window:  # only those from the start of a row tell what is inside quotes
                        file.seek(near := start)
                        window = file.read(size + MARGIN)
                    if not (end := _end_of_row(window, start + size - near)):
                        end = len(window) + len(file.readline())
                    end += near
                yield self._piece(end - start, start == self._start, end >= total, path=self._content.path, start=start)
                start = end

    def _streamed(self, size: int) -> Iterator[TextPiece]:
        data, skip, lines, done = b"", self._start, self._lines_before, 0
        for block, reached in self._blocks(size):
            data, skip = data + block[skip:], max(skip - len(block), 0)
            least = _MOST_PADDING if self._ends_blank(data) else 2 * MARGIN
            if len(data) > least and (end := _end_of_row(data, len(data) - 2 * MARGIN)) and end < len(data):
                yield self._piece(
                    reached - done, lines == self._lines_before, False, data=data[:end], lines_before=lines
                )
                data, lines, done = data[end:], lines + occurrences(b"\n", data, end), reached
        yield self._piece(self._content.size - done, lines == self._lines_before, True, data=data, lines_before=lines)


def _unlabelled_sums(place: str) -> DataError:
    advice = f"Pass {option('footer', 1)} if it is a total, or {option('footer', 0)} if it is data."
    return DataError(f"{place} is the sum of those above it. {advice}")


def _end_of_row(data: bytes, least: int) -> int:
    """The first end of a line after `least` that is outside quotes, or 0 if there is no end of a line."""
    first = end = data.find(b"\n", max(least, 0)) + 1
    quotes = occurrences(b'"', data, end) if b'"' in data else 0
    while quotes % 2 and (later := data.find(b"\n", end) + 1):
        quotes, end = quotes + data.count(b'"', end, later), later
    end = first if quotes % 2 else end  # a quote that is never closed is a character like any other
    while end and data.startswith((b"\n", b"\r\n"), end):  # Polars measures the width on a piece's first line
        end = data.index(b"\n", end) + 1
    return end

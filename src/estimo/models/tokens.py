"""Cutting model text into statements and tokens that remember where they stood."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from estimo.errors import ModelError

MOST_CHARACTERS = 20_000
MOST_DEPTH = 100
_SPELLINGS = {"^": "**", "∝": "propto", "π": "pi", "∞": "inf", "≤": "<=", "≥": ">=", "≠": "!="}
_SPELLINGS |= {"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "·": "*", "\N{TILDE OPERATOR}": "~"}
_RAISED = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_CLOSERS = {"(": ")", "[": "]"}
_TOKEN = re.compile(
    r"""(?P<space>\s+|\#.*)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?:j(?!\w))?)
    |(?P<power>⁻?[⁰¹²³⁴-⁹]+)
    |(?P<name>[^\W\d⁰¹²³⁴-⁹][^\W⁰¹²³⁴-⁹]*)
    |(?P<sign>\*\*|[<>=!]=|[-+*/%^<>=~|,;()\[\]∝∞≤≥≠·\u2212\u00d7\u223c])""",
    re.VERBOSE,
)


class Place(NamedTuple):
    """A stretch of one line of the text."""

    number: int
    line: str
    start: int
    stop: int

    def error(self, problem: str, hint: str) -> ModelError:
        """An error that shows the line with a caret under this stretch."""
        left = max(0, self.start - 60)
        shown = "".join(c if c.isprintable() else " " for c in self.line[left : left + 120])
        caret = " " * (self.start - left) + "^" * max(1, min(self.stop, left + 120) - self.start)
        return ModelError(f"line {self.number}: {problem}\n    {shown}\n    {caret}\nhint: {hint}")

    def through(self, last: "Place") -> "Place":
        return self._replace(stop=last.stop if last.number == self.number else len(self.line))


class Token(NamedTuple):
    kind: str
    text: str
    place: Place
    depth: int
    """The number of brackets around it. A bracket itself counts as outside."""


def place_of(tokens: Sequence[Token]) -> Place:
    return tokens[0].place.through(tokens[-1].place)


def find(tokens: Sequence[Token], *texts: str) -> int | None:
    """The position of the first of these tokens that is not inside brackets."""
    depth = tokens[0].depth if tokens else 0
    return next((i for i, token in enumerate(tokens) if token.text in texts and token.depth == depth), None)


def statements(text: str) -> Iterator[list[Token]]:
    """The tokens of each statement. A statement ends at `;` or with its line, unless a bracket is open."""
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"The text is over the limit of {MOST_CHARACTERS:,} characters. Pass long lists as constants.")
    current: list[Token] = []
    unclosed: list[Token] = []
    for number, line in enumerate(text.splitlines(), start=1):
        for kind, word, place in _words(number, line):
            if word in _CLOSERS.values() and (not unclosed or _CLOSERS[unclosed.pop().text] != word):
                raise place.error(f"this {word} closes nothing", "Check that the brackets pair up.")
            if word == ";" and not unclosed:
                yield from [current] if current else []
                current = []
                continue
            current.append(Token(kind, word, place, len(unclosed)))
            if word in _CLOSERS:
                unclosed.append(current[-1])
                if len(unclosed) > MOST_DEPTH:
                    raise too_deep(place)
        if current and not unclosed:
            yield current
            current = []
    if unclosed:
        raise unclosed[-1].place.error("this bracket is never closed", f"Add the {_CLOSERS[unclosed[-1].text]}.")


def too_deep(place: Place) -> ModelError:
    return place.error(f"the expression is nested more than {MOST_DEPTH} deep", "Write it in a simpler form.")


def _words(number: int, line: str) -> Iterator[tuple[str, str, Place]]:
    position = 0
    while position < len(line):
        match = _TOKEN.match(line, position)
        if not match:
            place = Place(number, line, position, position + 1)
            raise place.error(f"{line[position]!r} has no meaning here", "Use names, numbers, + - * / ^ and brackets.")
        place, position = Place(number, line, *match.span()), match.end()
        if match.lastgroup == "power":
            yield "sign", "**", place
            yield "number", match[0].translate(str.maketrans(_RAISED, "-0123456789")), place
        elif match.lastgroup != "space":
            word = _SPELLINGS.get(match[0], match[0])
            yield "name" if word.isalpha() else str(match.lastgroup), word, place

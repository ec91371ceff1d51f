"""Taking a statement apart: what it declares, its right-hand side and its conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from estimo.models.formulas import BUILT_IN, KEYWORDS
from estimo.models.tokens import Place, Token, find, place_of

_FORMS = "Write s ~ Normal(0, 1), x = s + r, p(x | s) = ... for ..., or an assumption such as v > 0."


@dataclass(frozen=True)
class Statement:
    form: Literal["law", "definition", "density", "assumption"]
    place: Place
    body: Sequence[Token]
    conditions: Sequence[Token] = ()
    declared: tuple[Token, ...] = ()
    given: tuple[Token, ...] = ()
    index: str | None = None
    """The letter that indexes what it declares, if that is a record."""
    discrete: bool = False
    proportional: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(token.text for token in self.declared)

    @property
    def mentions(self) -> list[str]:
        """The names to its right that are neither functions nor keywords of a call."""
        found = [token.text for token in self.given]
        for tokens in (self.body, self.conditions):
            following = [*tokens[1:], None]
            for token, after in zip(tokens, following, strict=False):
                is_label = after and (after.text == "(" or (after.text == "=" and after.depth > 0))
                found += [token.text] if token.kind == "name" and not is_label and token.text != self.index else []
        return found


def split(tokens: Sequence[Token]) -> Statement:
    place, conditions = place_of(tokens), tokens[:0]
    if second := [token for token in tokens if token.text == "~"][1:]:
        raise second[0].place.error("a second statement has begun here", "End the first with ; or a new line.")
    if (cut := find(tokens, "for")) is not None:
        tokens, conditions = _around(tokens, cut, "for")
    cut = find(tokens, "~", "=", "propto")
    if cut is None:
        if conditions or find(tokens, "<", "<=", ">", ">=", "!=") is None:
            raise place.error("this is not a statement", _FORMS)
        return Statement("assumption", place, tokens)
    sign = tokens[cut].text
    head, body = _around(tokens, cut, sign)
    if sign != "~" and len(head) > 3 and head[0].text in ("p", "P") and (head[1].text, head[-1].text) == ("(", ")"):
        bar = find(head[2:-1], "|")
        left, right = (head[2:-1], head[:0]) if bar is None else _around(head[2:-1], bar, "|")
        declared, index = _variables(left, alike=True)
        given = _variables(right, alike=False)[0] if right else ()
        return Statement("density", place, body, conditions, declared, given, index, head[0].text == "P", sign != "=")
    if sign == "propto":
        raise place_of(head).error("only a density can be proportional to something", "Write p(s) propto ...")
    if len(head) > 2 and head[0].text in "([" and all(token.depth for token in head[1:-1]):
        head = head[1:-1]
    declared, index = _variables(head, alike=True)
    if conditions and not index:
        hint = f"Only a record or a density takes it. To truncate, write p({declared[0].text}) propto ... for ..."
        raise place_of(conditions).error("`for` has no meaning here", hint)
    if sign == "=" and len(declared) > 1:
        raise place_of(head).error("only one name can be defined here", "Give each its own statement.")
    return Statement("law" if sign == "~" else "definition", place, body, conditions, declared, index=index)


def _around(tokens: Sequence[Token], cut: int, word: str) -> tuple[Sequence[Token], Sequence[Token]]:
    if not 0 < cut < len(tokens) - 1:
        raise tokens[cut].place.error(f"something is missing {'after' if cut else 'before'} {word}", _FORMS)
    return tokens[:cut], tokens[cut + 1 :]


def _variables(tokens: Sequence[Token], alike: bool) -> tuple[tuple[Token, ...], str | None]:
    """The names in a list such as `s, x` or `x[k]`, and their index."""
    parts = []
    while (comma := find(tokens, ",")) is not None:
        part, tokens = _around(tokens, comma, "the comma")
        parts.append(part)
    parts.append(tokens)
    for part in parts:
        shape = [token.kind if token.kind == "name" else token.text for token in part]
        if shape not in (["name"], ["name", "[", "name", "]"]):
            hint = "Write a name such as x, a record such as x[k], or a density such as p(x | s)."
            raise place_of(part).error("this is not the name of a variable", hint)
        if reserved := [token for token in part if token.text in (*KEYWORDS, *BUILT_IN)]:
            raise reserved[0].place.error(f"{reserved[0].text} is a reserved word", "Choose another name.")
    indices = [part[2].text if len(part) > 1 else None for part in parts]
    names = [part[0].text for part in parts]
    if alike and (len(set(indices)) > 1 or len(set(names)) < len(names)):
        hint = "List each variable once, and index all of them or none."
        raise parts[0][0].place.through(parts[-1][-1].place).error("these cannot share a statement", hint)
    return tuple(part[0] for part in parts), indices[0]

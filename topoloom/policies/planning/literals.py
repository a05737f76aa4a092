"""A reader for lists and objects as models write them: JSON, Python, or something between.

It forgives any kind of quote, quotes inside a string, bare words, comments and trailing commas.
Unlike a JSON repairer it never completes a value that was cut off, since half a plan must not
run; and unlike `ast.literal_eval` it leaves LaTeX alone. It reads each character once.
"""

import json
import re
from typing import Any

from topoloom.errors import PlanError
from topoloom.nodes import as_json

MAX_DEPTH = 16

_GAP = re.compile(r"(?:\s|(?:#|//)[^\n]*+)*+")
_WORD = re.compile(r"[\w.+-]++")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{0,14}[1-9])?")
_CONSTANTS = {"null": None, "none": None, "true": True, "false": False}
_QUOTE = re.compile("\"\"\"|'''|[\"'“”‘’]")
# A quote ends its string only where the structure goes on after it.
_STRINGS = {
    opening: re.compile(rf"((?:\\.|(?!{end}).)*+){end}", re.DOTALL)
    for opening, closing in {
        '"""': '"""',
        "'''": "'''",
        '"': '"',
        "'": "'",
        "“": '[“”"]',
        "”": '[“”"]',
        "‘": "[‘’']",
        "’": "[‘’']",
    }.items()
    for end in [rf"{closing}(?=\s*+(?:[,:\]}}#]|//|\Z))"]
}
# LaTeX commands that would otherwise read as a newline, a tab or a carriage return.
_LATEX = (
    r"(?:n(?:abla|eq|eg|ot|otin|mid|u|leq|geq)|r(?:ho|ight\w*+|angle|floor|ceil|m)"
    r"|t(?:imes|heta|anh?|au|ext(?:bf|it|rm|tt)?|o|op|ilde|frac|riangle))(?![a-zA-Z])"
)
_ESCAPE = re.compile(rf"""(?:\\u[0-9a-fA-F]{{4}})++|\\(?!{_LATEX})[\\"'/nrt]""")


class LiteralError(PlanError):
    """A value cannot be read. `position` is how far the reader came."""

    def __init__(self, text: str, position: int, expected: str) -> None:
        super().__init__(
            f"Expected {expected} at {text[position : position + 40]!r}. Fix the syntax there."
            if position < len(text)
            else "The reply was cut off inside a quote or bracket. Write it whole, and shorter."
        )
        self.position = position


def read_literal(text: str, start: int, _depth: int = 0) -> tuple[Any, int]:
    """The value at `start`, and the position after it. 1.50 stays text, to keep its zero."""
    at = _skip(text, start)
    if text.startswith(("[", "{"), at):
        if _depth >= MAX_DEPTH:
            raise LiteralError(text, at, f"at most {MAX_DEPTH} levels of nesting")
        return _read_members(text, at, _depth + 1)
    if quote := _QUOTE.match(text, at):
        if not (string := _STRINGS[quote[0]].match(text, quote.end())):
            raise LiteralError(text, len(text), "a closing quote")
        return as_json(_ESCAPE.sub(_unescape, string[1])), string.end()
    if word := _WORD.match(text, at):
        value = json.loads(word[0]) if _NUMBER.fullmatch(word[0]) else word[0]
        return _CONSTANTS.get(word[0].lower(), value), word.end()
    raise LiteralError(text, at, "a value")


def whole_number(value: object) -> int | None:
    """A value as a count or a position, or None if it is not one."""
    text = str(value).strip()
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _read_members(text: str, start: int, depth: int) -> tuple[Any, int]:
    closing = "]" if text[start] == "[" else "}"
    members: list[Any] = []
    at = _skip(text, start + 1)
    while not text.startswith(closing, at):
        member, at = read_literal(text, at, depth)
        at = _skip(text, at)
        if closing == "}":
            if isinstance(member, list | dict) or not text.startswith(":", at):
                raise LiteralError(text, at, "a key and a colon")
            value, at = read_literal(text, at + 1, depth)
            member, at = (str(member), value), _skip(text, at)
        members.append(member)
        if text.startswith(",", at):
            at = _skip(text, at + 1)
        elif not text.startswith(closing, at):
            raise LiteralError(text, at, f"a comma or {closing}")
    return (members if closing == "]" else dict(members)), at + 1


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _unescape(escape: re.Match[str]) -> str:
    return "'" if escape[0] == "\\'" else str(json.loads(f'"{escape[0]}"'))

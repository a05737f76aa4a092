"""Finding the JSON in a reply, which may be bare, fenced, amid prose or slightly broken."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import json_repair
from pydantic import TypeAdapter, ValidationError

from topoloom.nodes import as_json

# Repair is slow on long text, and is meant for a stray comma in a short reply.
MAX_REPAIR_LENGTH = 20_000
MAX_CANDIDATES = 8

_WHOLLY_FENCED = re.compile(r"(`{3,}+)(?:json5?|JSON|[\w+-]*+(?=\s*\n))?(.*)\1", re.DOTALL)
# JSON has no line break inside a string, so none of its own lines can pass for a fence.
_FENCED = re.compile(r"```[\w+-]*+[ \t]*+\r?\n(.*?)\n[ \t]*+```", re.DOTALL)
_BRACKETS = re.compile(r"""\\.|["\[\]{}]""")


def validate(text: str, output: TypeAdapter[Any]) -> Any:
    """The value of `output`'s type that a reply holds.

    Raises:
        ValidationError: The complaint about the likeliest reading.
    """
    complaints: list[ValidationError] = []

    def fitting(values: Iterable[Any]) -> Iterator[Any]:
        for value in values:
            try:
                yield output.validate_json(json.dumps(as_json(value)))
            except ValidationError as error:
                complaints.append(error)

    whole = [*whole_value(text)]
    for value in fitting(whole or _fenced_values(text)):
        return value
    try:
        return output.validate_python(text)
    except ValidationError as as_text:
        for value in fitting(() if whole else _bracketed_values(text)):
            return value
        raise (complaints or [as_text])[0] from None


def whole_value(text: str) -> Iterator[Any]:
    """The value, if the text is JSON and nothing else, with or without a fence."""
    fenced = _WHOLLY_FENCED.fullmatch(text := text.strip())
    return _parsed(fenced[2] if fenced else text)


def _fenced_values(text: str) -> Iterator[Any]:
    for block in _FENCED.findall(text)[::-1][:MAX_CANDIDATES]:
        yield from _parsed(block)


def _bracketed_values(text: str) -> Iterator[Any]:
    spans = sorted(_bracketed(text), key=len, reverse=True)[:MAX_CANDIDATES]
    # A stray bracket in the prose would hide an object from `_bracketed`.
    if -1 < (start := text.find("{")) < (end := text.rfind("}")):
        spans.append(text[start : end + 1])
    for span in spans:
        if values := [*_parsed(span)]:
            yield from values
        elif len(span) <= MAX_REPAIR_LENGTH:
            yield from _parsed(str(json_repair.repair_json(span)))


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost stretch in brackets. One that is never closed runs to the end."""
    depth, start, quoted = 0, 0, False
    for mark in _BRACKETS.finditer(text):
        if mark[0] == '"':
            quoted = bool(depth) and not quoted
        elif mark[0] in "[{" and not quoted:
            start, depth = (start if depth else mark.start()), depth + 1
        elif mark[0] in "]}" and depth and not quoted and not (depth := depth - 1):
            yield text[start : mark.end()]
    if depth:
        yield text[start:]


def _parsed(text: str) -> Iterator[Any]:
    with suppress(ValueError, RecursionError):
        yield json.loads(text, strict=False)

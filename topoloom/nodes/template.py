"""Instruction templates.

`{input}`, `{context}`, `{item}`, `{feedback}` and `{errors}` are built in; `{name}` is the result
of a step that this one needs; `{name.key}` and `{name[0]}` look inside it; `{{` and `}}` are
braces. Values are inserted in one pass and only their JSON form is looked into, so a result is
never read as a template.
"""

import re
from collections.abc import Container, Iterator, Mapping
from typing import Any

from topoloom.errors import InputError
from topoloom.nodes.base import as_text
from topoloom.nodes.fields import FieldPath, look_up

BUILT_IN_FIELDS = ("input", "context", "item", "feedback")
# Unlike those, this one gives way to a step of its name.
ERRORS = "errors"

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_INDEX = re.compile(r"\[(-?[0-9]+)\]")


def literal(text: str) -> str:
    """The template that renders as exactly `text`. Use it on anything that a model wrote."""
    return text.replace("{", "{{").replace("}", "}}")


def fields(template: str) -> list[str]:
    """The fields of a template, as written."""
    return [field for field, _ in _parts(template) if field is not None]


def _parts(template: str) -> Iterator[tuple[str | None, str]]:
    """Each field as (its name, as written), and each stretch of text as (None, the text)."""
    # For each open brace, whether it was doubled. One that was not is closed by a single brace, so
    # that the `}}` at the end of nested JSON stays two.
    doubled: list[bool] = []
    at = 0
    while token := _TOKEN.search(template, at):
        yield None, template[at : token.start()]
        at = token.end()
        if token[1] is not None:
            yield token[1], token[0]
            continue
        yield None, token[0][0]
        if token[0][0] == "{":
            doubled.append(token[0] == "{{")
        elif doubled and not doubled.pop():
            at = token.start() + 1
    yield None, template[at:]


def split_field(field: str, names: Container[str]) -> tuple[str, FieldPath]:
    """A field's name and the keys after it. A name may itself hold dots and brackets."""
    if field in names:
        return field, ()
    first, *keys = field.split(".")
    parts = [first, *keys] if first in names else _INDEX.sub(r".\1", field).split(".")
    length = next((n for n in range(1, len(parts) + 1) if ".".join(parts[:n]) in names), 1)
    path = [key for part in parts[length:] for key in _INDEX.sub(r".\1", part).split(".")]
    return ".".join(parts[:length]), tuple(path)


def render(template: str, values: Mapping[str, Any]) -> str:
    """Fill a template from JSON-shaped values."""
    parts = _parts(template)
    return "".join(text if field is None else _value(field, values) for field, text in parts)


def _value(field: str, values: Mapping[str, Any]) -> str:
    name, path = split_field(field, values)
    try:
        value = look_up(name, values[name], path)
    except InputError as error:
        raise InputError(f"{{{field}}} is not there: {error}") from None
    return "" if value is None else as_text(value)

"""Uno's tags. They look like XML, but models write them too loosely for an XML parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.sax import saxutils

from topoloom.errors import PlanError

_TAG = re.compile(
    r"<(/?)(plan|subtask|route|verify|obs|final_answer)(?=[\s/>])([^<>]*+)>", re.IGNORECASE
)
_ATTRIBUTE = re.compile(
    r"""\b(\w++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|[“”]([^“”]*+)[“”]|([^\s"']++))"""
)
# A tag with none of these attributes is prose about a tag, or code such as <Route path="/">.
_OURS = re.compile(r"\b(?:round|id|depends_on|subtask|model|skill|status|target)\s*+=", re.I)
_MARKUP = re.compile(r"<(?![ =])|&(?=(?:amp|lt|gt|quot|apos);)")
_QUOTES = {"&quot;": '"', "&apos;": "'"}


@dataclass(frozen=True)
class Element:
    """A tag with its text. A `plan` has none: its subtasks follow it."""

    name: str
    attributes: dict[str, str]
    text: str = ""


def elements(text: str) -> Iterator[Element]:
    """The elements of a reply, up to any `obs`: only the engine may report a result."""
    opened: re.Match[str] | None = None
    for tag in _TAG.finditer(text):
        closes, name, has_attributes = bool(tag[1]), tag[2].lower(), _OURS.search(tag[3])
        if opened and closes and name == opened[2].lower():
            yield _element(opened, text[opened.end() : tag.start()])
            opened = None
        elif opened and opened[2].lower() != "final_answer":
            if has_attributes:
                raise PlanError(f"{opened[0]:.80} is not closed. End it with </{opened[2]}>.")
        elif closes or not (has_attributes or name in ("plan", "final_answer")):
            continue
        elif name == "obs":
            return
        elif name == "plan" or tag[3].endswith("/"):
            yield _element(tag, "")
            opened = None if has_attributes else opened
        else:
            opened = tag
    if opened:
        raise PlanError(f"The reply was cut off inside <{opened[2]}>. Write it whole, and shorter.")


def opening(name: str, **attributes: object) -> str:
    """An opening tag."""
    pairs = (f' {key}="{quoted(str(value))}"' for key, value in attributes.items())
    return f"<{name}{''.join(pairs)}>"


def element(name: str, text: str, **attributes: object) -> str:
    """A whole element, whose text cannot pass for a tag."""
    text = _MARKUP.sub(lambda markup: saxutils.escape(markup[0]), text)
    return f"{opening(name, **attributes)}{text}</{name}>"


def quoted(value: str) -> str:
    """A value as it stands between an attribute's quotes."""
    return saxutils.escape(value, {'"': "&quot;"})


def _element(tag: re.Match[str], text: str) -> Element:
    attributes = {
        key.lower(): saxutils.unescape("".join(values), _QUOTES)
        for key, *values in _ATTRIBUTE.findall(tag[3].removesuffix("/"))
    }
    return Element(tag[2].lower(), attributes, saxutils.unescape(text.strip(), _QUOTES))

"""Pieces of llguidance grammars. Every piece is bounded, so every reply ends."""

import json
from collections.abc import Iterable, Sequence


def token(text: str) -> str:
    """Exactly this text."""
    return json.dumps(text, ensure_ascii=False)


def one_of(options: Iterable[str]) -> str:
    """Any one of these expressions."""
    return f"({' | '.join(options)})"


def line(max_chars: int, *, without: str = "") -> str:
    """Text on one line that is not blank and opens no tag. Use it inside a terminal."""
    banned = rf"\x00-\x1f\x7f<{without}"
    return rf"/[^\s{banned}]([^{banned}]|<[ =]){{0,{max_chars - 1}}}/"


def some_of(options: Sequence[str], separator: str) -> str:
    """Any of these texts, or none, each at most once and in this order."""
    runs = (
        " ".join([token(first), *(f"{token(separator + later)}?" for later in options[at + 1 :])])
        for at, first in enumerate(options)
    )
    return f"{one_of(runs)}?" if options else ""


def rules(definitions: dict[str, str]) -> str:
    """A grammar from each rule's name and expression."""
    return "".join(f"{name}: {expression}\n" for name, expression in definitions.items())

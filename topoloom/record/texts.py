"""Storing a long text once, though many prompts hold it.

In packed data, each place where the text stood has its name between two `MARK`s.
"""

from collections.abc import Callable, Mapping
from typing import Any

# A Unicode noncharacter, which text is not meant to hold. Data that holds it is never packed.
MARK = "\uffff"
# A shorter text is not worth a name.
MIN_LENGTH = 2_000


def pack(data: Any, names: Mapping[str, str]) -> tuple[Any, set[str]]:
    """JSON-shaped data with each text in `names` replaced by its name, and the texts replaced."""
    longest_first = sorted(names, key=len, reverse=True)
    replaced: set[str] = set()

    def shorten(string: str) -> str:
        for text in longest_first if len(string) >= MIN_LENGTH else ():
            if text in string:
                replaced.add(text)
                string = string.replace(text, f"{MARK}{names[text]}{MARK}")
        return string

    return _map_strings(data, shorten), replaced


def unpack(data: Any, texts: Mapping[str, str]) -> Any:
    """The data as it was before `pack`. `texts` has each text by its name.

    Raises:
        ValueError: It names a text that is not in `texts`.
    """

    def restore(string: str) -> str:
        parts = string.split(MARK)
        if not texts.keys() >= set(parts[1::2]):
            raise ValueError("a shared text is missing")
        parts[1::2] = [texts[name] for name in parts[1::2]]
        return "".join(parts)

    return _map_strings(data, restore)


def _map_strings(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, list):
        return [_map_strings(member, change) for member in data]
    if isinstance(data, dict):
        return {key: _map_strings(member, change) for key, member in data.items()}
    return change(data) if isinstance(data, str) else data

"""Entries as the lines of JSON that a store keeps.

A long text that entries repeat, such as the context in each prompt, has one `text` line. Each entry
that holds it is then a `packed` line, with the text's name in its place.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pydantic import TypeAdapter, ValidationError

from topoloom.engine.journal.entries import FORMAT_VERSION, Entry
from topoloom.errors import StoreError, first_problem
from topoloom.nodes.base import MAX_DIGITS, digest
from topoloom.record import texts
from topoloom.versions import check_version

_ENTRY: TypeAdapter[Entry] = TypeAdapter(Entry)


class Codec:
    """Reads and writes one journal, and remembers the texts that it has a line for."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def encode(self, entry: Entry, repeated: Callable[[Entry], Iterable[str]]) -> str:
        """The entry's line, below any that it needs. `repeated` gives texts that it may hold."""
        line = entry.model_dump_json()
        if len(line) < texts.MIN_LENGTH or texts.MARK in line:
            return line
        long = [text for text in repeated(entry) if len(text) >= texts.MIN_LENGTH]
        names = {text: self._names.get(text) or digest(text) for text in long}
        data, replaced = texts.pack(json.loads(line), names) if names else (None, ())
        if not replaced:
            return line
        new = [text for text in replaced if text not in self._names]
        self._names |= {text: names[text] for text in new}
        lines = [_line("text", name=names[text], text=text) for text in new]
        return "\n".join([*lines, _line("packed", entry=data)])

    def decode(self, lines: Iterable[str]) -> Iterator[Entry]:
        """The entries in these lines, which go on from those that were decoded before."""
        for line in (line for together in lines for line in together.split("\n")):
            try:
                data = _parsed(line)
                version = data.get("format_version")
                check_version(version, FORMAT_VERSION, "The stored run", StoreError)
                if data["kind"] == "text":
                    self._texts[data["name"]] = data["text"]
                    self._names[data["text"]] = data["name"]
                    continue
                if data["kind"] == "packed":
                    data = texts.unpack(data["entry"], self._texts)
                entry = _ENTRY.validate_python(data)
            except (ValueError, LookupError, AttributeError, RecursionError) as error:
                why = first_problem(error) if isinstance(error, ValidationError) else repr(error)
                raise StoreError(
                    f"The stored run is damaged ({why:.200}). Use another run_id."
                ) from error
            yield entry


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError:  # version 1 stored integers that are too long for Python to read
        return json.loads(
            line, parse_int=lambda text: text if len(text) > MAX_DIGITS else int(text)
        )


def _line(kind: str, **fields: object) -> str:
    data = {"kind": kind, "format_version": FORMAT_VERSION, **fields}
    return json.dumps(data, ensure_ascii=False)

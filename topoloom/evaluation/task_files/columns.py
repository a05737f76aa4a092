"""A file's own names for a task's fields, as `--columns` gives them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from topoloom.errors import InputError, suggest

Row = tuple[int, dict[str, Any]]

MAX_ROW_CHARACTERS = 16 * 2**20

FIELDS = ("id", "question", "answer", "answers", "answer_index", "context", "choices", "split")
_ANSWERS = {"answer", "answers", "answer_index"}
_ABSENT = object()


class Numeral(str):
    """A number as it was typed: 1.50 is not 1.5, and a long id loses no digits."""


@dataclass(frozen=True)
class Columns:
    """Where each field is found.

    Attributes:
        sources: For a field, the keys that it is made from. A dot goes into an object or a list.
        rows: The key of a JSON object that holds the rows, or the name of a workbook's sheet.
    """

    sources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    rows: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, str] | str | None) -> Self:
        """From a mapping, or from text such as `question=input,choices=a+b+c`."""
        if isinstance(given, str):
            pairs = [part.partition("=")[::2] for part in given.split(",") if part.strip()]
        else:
            pairs = [*(given or {}).items()]
        named: dict[str, str] = {}
        for name, source in ((as_key(name), as_key(str(source))) for name, source in pairs):
            if name not in (*FIELDS, "rows"):
                raise InputError(
                    f"The columns name {name!r:.60}, which is no field of a task. Put our name "
                    f"first, as in question=input. {suggest(name, [*FIELDS, 'rows'])}"
                )
            if not source or name in named:
                raise InputError(f"The columns must name {name!r} once, as in {name}=NAME.")
            named[name] = source
        rows = named.pop("rows", None)
        return cls({name: tuple(map(as_key, s.split("+"))) for name, s in named.items()}, rows)

    @property
    def question(self) -> str:
        """The key by which a row, or a table's header, is known."""
        return self.sources.get("question", ("question",))[0]

    @property
    def are_positions(self) -> bool:
        """Whether columns are given by number, from 1, for a table with no header."""
        keys = [key for keys in self.sources.values() for key in keys]
        return "question" in self.sources and all(key.isdecimal() for key in keys)

    def known(self, keys: Iterable[str]) -> int:
        """How many of these keys will be read."""
        return len({*keys} & {*FIELDS, *(key for keys in self.sources.values() for key in keys)})

    def renamed(self, row: dict[str, Any], place: str) -> dict[str, Any]:
        """The row with each mapped field under our name. `place` begins any error."""
        if not self.sources:
            return row
        # A key that is mapped to one field is not also read as another.
        replaced = {key for keys in self.sources.values() for key in keys}
        replaced |= _ANSWERS if _ANSWERS & self.sources.keys() else set()
        renamed = {key: value for key, value in row.items() if key not in replaced}
        for name, keys in self.sources.items():
            values = [_at(row, key) for key in keys]
            if _ABSENT in values:
                missing = keys[values.index(_ABSENT)]
                raise InputError(
                    f"{place}: there is no {missing!r:.80} to read as {name!r}. "
                    f"{suggest(missing, paths_in(row))}"
                )
            filled = [value for value in values if value not in (None, "")]
            # An empty option keeps its place, or the letters after it would move.
            last = max((at for at, value in enumerate(values) if value in filled), default=-1)
            several = values[: last + 1] if name == "choices" else filled
            renamed[name] = values[0] if len(keys) == 1 else several
        return renamed


def as_key(name: str) -> str:
    return name.lstrip("\ufeff").strip().lower()


def keyed(place: str, names: Iterable[str]) -> list[str]:
    """The names as keys. Two that differ only in case or spacing are refused."""
    keys, seen = [as_key(name) for name in names], set()
    for key in filter(None, keys):
        if key in seen:
            raise InputError(f"{place}: {key!r:.80} appears twice. Keep one.")
        seen.add(key)
    return keys


def paths_in(row: Mapping[str, Any]) -> list[str]:
    """The keys that have a value, with those of an object in place of its own."""
    return [
        f"{key}.{as_key(inner)}" if inner else key
        for key, value in row.items()
        if key and value
        for inner in (value if isinstance(value, dict) else [""])
    ]


def _at(row: dict[str, Any], path: str) -> Any:
    if path in row:
        return row[path]
    value: Any = row
    for step in path.split("."):
        if isinstance(value, dict):
            value = next((each for key, each in value.items() if as_key(key) == step), _ABSENT)
        elif isinstance(value, list) and step.isdecimal() and int(step[:9]) < len(value):
            value = value[int(step)]
        else:
            return _ABSENT
    return value

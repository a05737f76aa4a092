"""Rows from JSON lines, from a JSON array, or from an object that holds an array."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from topoloom.errors import InputError, suggest
from topoloom.evaluation.task_files.columns import MAX_ROW_CHARACTERS, Columns, Numeral, Row, keyed
from topoloom.files import MAX_FILE_BYTES, PathLike

_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")
_SPLITS = {"train", "dev", "test", "validation"}

# NaN is how pandas and Python write a missing value.
_decoder = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral, parse_constant=lambda _: None)
parse_json = _decoder.decode


def object_rows(
    path: PathLike, head: list[str], rest: Iterable[str], columns: Columns
) -> Iterator[Row]:
    """The rows of a file, whose first lines are `head`."""
    filled = [line.strip() for line in head if line.strip()] or [""]
    if filled[0].startswith("["):
        return _array(path, _whole(path, chain(head, rest)))
    # An object that is spread over lines, or is all that the file has, may hold the rows.
    is_spread = filled[0].endswith(("{", "[", ",")) and not filled[0].endswith("},")
    if is_spread or len(filled) == 1:
        return _unwrapped(path, _whole(path, chain(head, rest)), columns)
    return _lines(path, chain(head, rest))


def _lines(path: PathLike, lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        _check_length(path, number, len(line), "Put one task on each line.")
        yield from _objects(path, _values(path, line.rstrip(), number))


def _whole(path: PathLike, lines: Iterable[str]) -> str:
    parts, size = [], 0
    for line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_FILE_BYTES:
            raise InputError(f"{path} is too large to read whole. Put one task on each line.")
    return "".join(parts).rstrip()


def _array(path: PathLike, text: str) -> Iterator[Row]:
    if not text.endswith("]"):
        last = text.count("\n") + 1
        raise InputError(f"{path}, line {last}: the array has no closing ']'. Is it cut short?")
    return _objects(path, _values(path, text[:-1], 1, _skip(text, 0) + 1))


def _unwrapped(path: PathLike, text: str, columns: Columns) -> Iterator[Row]:
    """Each object in the text or, if it holds tasks and is not one, each of those."""
    for line, size, value in _values(path, text, 1):
        lists = _lists_of_rows(path, line, value, columns) if isinstance(value, dict) else {}
        if not lists:
            yield from _objects(path, [(line, size, value)])
        for key, rows in lists.items():
            split = {"split": key} if key in _SPLITS else {}
            # The parser keeps no places, so these rows are counted from 1.
            for at, row in _objects(path, ((n, 0, row) for n, row in enumerate(rows, 1))):
                yield at, split | row


def _lists_of_rows(
    path: PathLike, line: int, value: dict[str, Any], columns: Columns
) -> dict[str, list[Any]]:
    top = dict(zip(keyed(f"{path}, line {line}", value), value.values(), strict=True))
    lists = {k: v for k, v in top.items() if isinstance(v, list) and v and isinstance(v[0], dict)}
    if columns.rows:
        if columns.rows not in lists:
            raise InputError(
                f"{path} has no list of rows under {columns.rows!r}. {suggest(columns.rows, lists)}"
            )
        return {columns.rows: lists[columns.rows]}
    # The roles are those of a conversation, which is one task's input.
    if columns.question.partition(".")[0] in top or any("role" in v[0] for v in lists.values()):
        return {}
    if len(lists) > 1 and not lists.keys() <= _SPLITS:
        raise InputError(
            f"{path} has rows under several keys: {', '.join(lists):.200}. "
            f"Choose one, as in --columns rows={next(iter(lists)):.60}."
        )
    return lists


def _values(path: PathLike, text: str, line: int, at: int = 0) -> Iterator[tuple[int, int, Any]]:
    """Each JSON value from offset `at`, after its line and length. `line` is the text's first."""
    first_line, counted = line, 0
    while (at := _skip(text, at)) < len(text):
        line += text.count("\n", counted, at)
        counted = at
        try:
            value, at = _decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            found = text[max(error.pos - 1, 0) : error.pos + 12].strip()
            raise InputError(
                f"{path}, line {first_line + error.lineno - 1}: not valid JSON at column "
                f"{error.colno}, near {found!r} ({error.msg}). Correct it there. JSON has double "
                "quotes, and no comments, code fences or comma before a closing bracket."
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: nested too deeply. Flatten it.") from None
        yield line, at - counted, value


def _objects(path: PathLike, values: Iterable[tuple[int, int, Any]]) -> Iterator[Row]:
    for line, length, value in values:
        _check_length(path, line, length)
        place = f"{path}, line {line}"
        if not isinstance(value, dict):
            raise InputError(f'{place}: a task is an object. Write {{"question": "..."}}.')
        if any(cell not in (None, "") for cell in value.values()):
            yield line, dict(zip(keyed(place, value), value.values(), strict=True))


def _check_length(path: PathLike, line: int, length: int, remedy: str = "Shorten it.") -> None:
    if length > MAX_ROW_CHARACTERS:
        raise InputError(
            f"{path}, line {line}: longer than {MAX_ROW_CHARACTERS:,} characters. {remedy}"
        )


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, at)
    return gap.end() if gap else at

"""A task's fields, from a row in any of the shapes that benchmarks are published in."""

import difflib
import json
import re
import string
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from topoloom.errors import InputError
from topoloom.evaluation.task_files.columns import FIELDS, Numeral, Row, paths_in
from topoloom.evaluation.task_files.json_rows import parse_json
from topoloom.nodes.base import MAX_NESTING

_LETTERS = string.ascii_uppercase
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_POSITION = re.compile(r"\d{1,2}")
# `train` holds out rows marked `dev`, which is what the others mean.
_SPLITS = {"validation": "dev", "valid": "dev", "val": "dev"}


def fields_of(row: dict[str, Any], counts_from: Callable[[], int | None]) -> dict[str, Any]:
    """The arguments of a `Task`. `counts_from` gives `first_number` for the row's file."""
    _check_spelling(tuple(row))
    row = _unnested(row)
    if not (question := _question(row.get("question"))):
        keys = paths_in(row)
        raise InputError(
            f"this task has no 'question', only {', '.join(keys):.200}. Add one, or say which it "
            f"is, as in --columns question={next(iter(keys), 'input'):.60}."
        )
    choices = _choices(row.get("choices"))
    answer, *aliases = _answers(row, choices, counts_from) or [""]
    # Normalised, or a row marked "Test." would be trained on.
    split = unicodedata.normalize("NFKC", _scalar(row.get("split"), "'split'")).lower().rstrip(".")
    return {
        "id": _scalar(row.get("id"), "'id'"),
        "question": question,
        "answer": answer or None,
        "aliases": tuple(aliases),
        "context": _context(row.get("context")),
        "choices": tuple(choices.values()),
        "split": _SPLITS.get(split, split) or None,
    }


def first_number(rows: Iterable[Row]) -> int | None:
    """Whether a file's answers number their choices from 0 or from 1.

    None if they may all be the texts of choices, or if no answer is the first or the last.
    """
    from_zero = from_one = as_texts = True
    for _, row in rows:
        with suppress(InputError):  # such a row is refused when its turn comes
            row = _unnested(row)
            answer, choices = _scalar(row.get("answer"), ""), _choices(row.get("choices"))
            if choices and _POSITION.fullmatch(answer):
                as_texts &= answer in choices.values()
                from_zero &= int(answer) < len(choices)
                from_one &= 0 < int(answer) <= len(choices)
    return None if as_texts or from_zero == from_one else int(from_one)


@lru_cache(maxsize=64)
def _check_spelling(keys: tuple[str, ...]) -> None:
    """Refuse a key that looks like a misspelt field, since unknown keys are otherwise ignored."""
    # 'id' is left out: it is optional, and too short for a close match to mean a typo.
    missing = {"question", "answer", "context", "choices", "split"} - {*keys}
    missing -= {"answer"} if {"answers", "answer_index", "answerkey"} & {*keys} else set()
    for key in (key for key in keys if key not in FIELDS):
        if close := difflib.get_close_matches(key[:40], missing, n=1, cutoff=0.8):
            raise InputError(
                f"unknown key {key!r:.80}. Did you mean {close[0]!r}? If so, rename it, or give "
                f"--columns {close[0]}={key:.60}."
            )


def _unnested(row: dict[str, Any]) -> dict[str, Any]:
    """The row, with the choices where ARC and MMLU-Pro do not put them."""
    question, answer = row.get("question"), row.get("answer")
    if isinstance(question, dict) and {"stem", "choices"} <= question.keys():
        return row | {"question": question["stem"], "choices": question["choices"]}
    is_letter = isinstance(answer, str) and len(answer) == 1 and answer in _LETTERS
    if "choices" not in row and isinstance(row.get("options"), list | dict) and is_letter:
        return row | {"choices": row["options"]}
    return row


def _question(value: Any) -> str:
    """Text, an object for a graph's input, or a list of texts or of one turn's messages."""
    if not isinstance(value, list):
        return _text(value, "'question'")
    if all(isinstance(part, dict) and "content" in part for part in value):
        if any(part.get("role", "user") not in ("system", "developer", "user") for part in value):
            raise InputError(
                "the question is a conversation with earlier replies. Pick its last message, as "
                f"in --columns question=input.{len(value) - 1}.content."
            )
        value = [part["content"] for part in value]
    return "\n\n".join(_scalar(part, "A part of the question") for part in value)


def _answers(
    row: dict[str, Any], choices: dict[str, str], counts_from: Callable[[], int | None]
) -> list[str]:
    """Every right answer. One that points to a choice becomes that choice's letter."""
    answer = row.get("answer")
    if isinstance(answer, list) and len(answer) > 1:
        raise InputError(
            "'answer' holds several values. If any one of them is right, give --columns "
            "answers=answer. Otherwise write them as one text."
        )
    given = _alternatives(answer, is_list=False) or _alternatives(row.get("answers"), is_list=True)
    given = given or _alternatives(row.get("answerkey"), is_list=False)
    given += _alternatives(row.get("aliases"), is_list=True) if given else []
    if not given and (index := _scalar(row.get("answer_index"), "'answer_index'")):
        return [_letter(index, 0, choices)]
    letters = dict(zip(choices, _LETTERS, strict=False))
    if given and given[0] in letters:
        return [letters[given[0]], *given[1:]]
    if choices and given and _POSITION.fullmatch(given[0]) and counts_from() is not None:
        return [_letter(given[0], counts_from() or 0, choices)]
    return [*dict.fromkeys(given)]


def _alternatives(value: Any, *, is_list: bool) -> list[str]:
    if isinstance(value, dict) and {"value", "aliases"} <= value.keys():  # TriviaQA
        value = [value["value"], *(value["aliases"] or ())]
    elif isinstance(value, dict) and is_list and "text" in value:  # SQuAD
        value = value["text"]
    elif isinstance(value, str) and is_list and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            value = parse_json(value)
    texts = (
        _text(each.get("text", each) if is_list and isinstance(each, dict) else each, "'answer'")
        for each in (value if isinstance(value, list) else [value])
    )
    return [text for text in texts if text]


def _letter(position: str, first: int, choices: dict[str, str]) -> str:
    at = int(position) - first if _POSITION.fullmatch(position) else -1
    if not 0 <= at < min(len(choices), len(_LETTERS)):
        raise InputError(
            f"the answer {position:.20} is none of the {len(choices)} choices, counted from "
            f"{first}. Correct it, or say where they are, as in --columns choices=options."
        )
    return _LETTERS[at]


def _context(value: Any) -> str:
    """Text, or passages. A passage may be a title with its sentences, as in HotpotQA."""
    if isinstance(value, dict) and len(value) == 2 and "title" in value:
        body = next(each for key, each in value.items() if key != "title")
        if isinstance(value["title"], list) and isinstance(body, list):
            value = [[*pair] for pair in zip(value["title"], body, strict=False)]
    if not isinstance(value, list):
        return _scalar(value, "'context'")
    return "\n\n".join(map(_passage, value))


def _passage(value: Any) -> str:
    match value:
        case [str(title), [*sentences]]:
            body = " ".join(_scalar(each, "A passage's sentence") for each in sentences)
        case [str(title), str(body)] | {"title": str(title), "text": str(body)}:
            pass
        case _:
            return _scalar(value, "A passage")
    return _scalar(f"{title}: {body}", "A passage")


def _choices(value: Any) -> dict[str, str]:
    """Each choice by the label that the file gives it, or by its letter."""
    if isinstance(value, str):
        value = _choices_in_a_cell(value.strip())
    labels: Any = None
    match value:
        case None | [] | False:
            return {}
        case {"text": list(texts), "label": list(labels)}:
            value = texts
        case [{"text": _, "label": _}, *_] if all(isinstance(each, dict) for each in value):
            labels, value = [each.get("label") for each in value], [e.get("text") for e in value]
        case dict() if "".join(value).upper() == _LETTERS[: len(value)]:
            value = [*value.values()]
    if not isinstance(value, list):
        raise InputError('\'choices\' is not a list. Write it as ["red", "blue"].')
    names = [_scalar(label, "A choice's label") for label in labels or ()]
    if not len({*names}) == len(names) == len(value):
        names = [chr(ord("A") + at) for at in range(min(len(value), 2 * len(_LETTERS)))]
    return {name: _scalar(choice, "A choice") for name, choice in zip(names, value, strict=False)}


def _choices_in_a_cell(cell: str) -> Any:
    if cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return parse_json(cell)
    elif "\n" in cell:
        return [line for line in cell.split("\n") if line.strip()]
    elif "|" in cell:
        return cell.split("|")
    elif not cell:
        return []
    raise InputError(
        f"cannot tell the choices apart in {cell!r:.80}. "
        'Write them as red|blue, or as ["red", "blue"] with double quotes.'
    )


def _text(value: Any, what: str) -> str:
    return _scalar(_as_written(value) if value and isinstance(value, dict) else value, what)


def _as_written(value: Any, depth: int = 0) -> str:
    """Parsed JSON as text again, with its numbers as they were typed."""
    if depth > MAX_NESTING:
        raise InputError(f"an object nests over {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, dict):
        pairs = (f"{_as_written(k)}: {_as_written(v, depth + 1)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_as_written(each, depth + 1) for each in value)}]"
    return value if isinstance(value, Numeral) else json.dumps(value, ensure_ascii=False)


def _scalar(value: Any, what: str) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"{what} holds several values. Write it as one text or number.")
    if isinstance(value, bool):
        return json.dumps(value)
    if value and _SURROGATE.search(value):
        raise InputError(f"{what} holds half of a character, such as \\ud83d. Remove it.")
    # Some files store an accent as a separate character, which would never match a reply.
    return unicodedata.normalize("NFC", (value or "").strip().replace("\r\n", "\n"))

"""What all stored data shares: frozen records, JSON-shaped values and format versions."""

import functools
import hashlib
import json
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_jsonable_python

from topoloom.errors import InputError, first_problem
from topoloom.versions import check_version

MAX_NESTING = 32
# Python refuses to read an integer of more than 4,300 characters back.
MAX_DIGITS = 4_299
_TOO_LONG = 10**MAX_DIGITS


class Frozen(BaseModel):
    """An immutable record that refuses unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


def parse_versioned[Record: BaseModel](
    kind: type[Record], text: str | bytes, source: str, error: type[InputError] = InputError
) -> Record:
    """Read JSON as `kind`, refusing a `format_version` above that field's default."""
    noun = kind.__name__.lower()
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as cause:
        raise error(f"{source} is not JSON ({cause}). Give a saved {noun}.") from cause
    version = data.get("format_version") if isinstance(data, dict) else None
    check_version(version, kind.model_fields["format_version"].default, source, error)
    try:
        return kind.model_validate(data)
    except ValidationError as cause:
        raise error(f"{source} is not a valid {noun}: {first_problem(cause)}.") from cause


def as_json(value: Any, _depth: int = 0, *, fallback: Callable[[Any], Any] | None = None) -> Any:
    """A copy of `value` as it will read back from a store. `fallback` converts unknown types.

    Raises:
        ValueError: It has no JSON form, or nests too deeply.
    """
    if isinstance(value, str):
        # Lone surrogates cannot be stored, and this also turns a string enum into its text.
        return value.encode(errors="replace").decode()
    if type(value) is int and abs(value) >= _TOO_LONG:
        raise ValueError(f"it has an integer of over {MAX_DIGITS:,} digits")
    if value is None or type(value) in (bool, int, float):
        return value
    if _depth >= MAX_NESTING:
        raise ValueError(f"it nests more than {MAX_NESTING} levels deep")
    if isinstance(value, list | tuple):
        return [as_json(member, _depth + 1, fallback=fallback) for member in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {
            as_json(key): as_json(member, _depth + 1, fallback=fallback)
            for key, member in value.items()
        }
    unknown = functools.partial(plain_value, otherwise=fallback)
    return as_json(to_jsonable_python(value, fallback=unknown), _depth + 1)


def plain_value(value: Any, otherwise: Callable[[Any], Any] | None = None) -> Any:
    """A NumPy or torch scalar or array as Python's own. Any other value goes to `otherwise`."""
    if callable(getattr(value, "tolist", None)):
        return value.tolist()
    if otherwise is None:
        raise ValueError(f"a {type(value).__name__} has no JSON form")
    return otherwise(value)


def as_text(value: Any) -> str:
    """A result as a model or a person reads it: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(as_json(value), ensure_ascii=False)


def digest(*parts: Any) -> str:
    """A short hash of JSON-shaped data. Any other value counts by its text."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def by_identity(work: Callable[[Any], str]) -> Callable[[Any], str]:
    """Remember `work` for each object, since each item of a fan-out reads the same long values."""
    # The object is kept too, so that no other can get its id.
    done: dict[int, tuple[Any, str]] = {}

    def remembered(value: Any) -> str:
        if id(value) not in done:
            done[id(value)] = value, work(value)
        return done[id(value)][1]

    return remembered

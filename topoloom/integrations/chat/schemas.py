"""Checking an answer against a JSON schema."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import jsonschema
import referencing.jsonschema
from pydantic import TypeAdapter
from referencing.exceptions import Unresolvable

from topoloom.engine.calls.replies import read_output
from topoloom.errors import CallError, InputError
from topoloom.nodes import as_json, as_text

MAX_SCHEMA_BYTES = 100_000

_CONTAINER: TypeAdapter[Any] = TypeAdapter(dict[str, Any] | list[Any])
# A caller's regular expression could take for ever to match, so none is ever run.
_Validator = jsonschema.validators.extend(  # type: ignore[no-untyped-call]
    jsonschema.Draft202012Validator, {"pattern": lambda *_: ()}
)


@dataclass(frozen=True)
class Schema:
    """The form that an answer must take."""

    json_schema: dict[str, Any]

    @classmethod
    def of(cls, response_format: Mapping[str, Any] | None) -> Self | None:
        """Read OpenAI's `response_format`. None means free text."""
        match response_format:
            case None | {"type": "text"}:
                return None
            case {"type": "json_object"}:
                return cls({"type": "object"})
            case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
                return cls(checked_schema(schema))
        raise InputError(
            "response_format cannot be read. Its type is text, json_object, or json_schema with "
            "the schema under json_schema.schema."
        )

    @property
    def request(self) -> str:
        schema = as_text(self.json_schema)
        return f"The final answer must be JSON alone, fitting this schema:\n{schema}"

    def read(self, answer: Any) -> str:
        """The JSON text in an answer, or a `CallError` that says how the answer does not fit."""
        try:
            value = read_output(answer, _CONTAINER)
        except CallError:
            raise CallError("The answer holds no JSON object or array.") from None
        # With a registry of its own, a validator never fetches a reference.
        validator = _Validator(self.json_schema, registry=referencing.Registry())
        try:
            problem = next(validator.iter_errors(value), None)
        except Unresolvable, RecursionError:
            raise CallError("The schema has a $ref that leads nowhere. Mend it.") from None
        if problem:
            where = f"at {problem.json_path:.100}: {problem.message:.200}"
            raise CallError(f"The answer does not fit the schema {where}.")
        return json.dumps(value, ensure_ascii=False)


def checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Refuse, before anything is spent, a schema that no answer could be checked against."""
    try:
        if len(as_text(as_json(schema)).encode()) > MAX_SCHEMA_BYTES:
            raise ValueError(f"it is over {MAX_SCHEMA_BYTES:,} bytes")
        _Validator.check_schema(schema)
        _check_keywords(schema, referencing.Registry().resolver_with_root(_resource(schema)))
    except (ValueError, jsonschema.SchemaError) as error:
        reason = getattr(error, "message", str(error))
        raise InputError(f"The JSON schema cannot be used: {reason:.200}. Mend it.") from None
    return schema


def _resource(schema: Any) -> referencing.Resource[Any]:
    return referencing.jsonschema.DRAFT202012.create_resource(schema)


def _check_keywords(schema: Any, resolver: Any) -> None:
    if not isinstance(schema, dict):
        return
    if "patternProperties" in schema:
        raise ValueError("patternProperties is not supported")
    if "$ref" in schema:
        try:
            resolver.lookup(schema["$ref"])
        except Unresolvable:
            raise ValueError(f"{schema['$ref']!r:.80} is not within it") from None
    for part in _resource(schema).subresources():
        _check_keywords(part.contents, resolver)

"""Looking inside a result: in its JSON form, in its object, and in its type's schema."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from topoloom.errors import InputError, PlanError, suggest

# Keys of objects, and indexes of lists. In a template, an index is written as text.
FieldPath = tuple[str | int, ...]
Schema = Mapping[str, Any]

_INDEX = re.compile(r"-?[0-9]{1,9}")


def dotted_name(name: str, path: FieldPath) -> str:
    return ".".join([*filter(None, [name]), *map(str, path)])


def look_up(name: str, value: Any, path: FieldPath) -> Any:
    """A field of JSON-shaped data. Every field of None is None.

    Raises:
        InputError: It is not there. The message calls the data `name`.
    """
    for depth, key in enumerate(path):
        if value is None:
            break
        if isinstance(value, dict) and str(key) in value:
            value = value[str(key)]
        elif isinstance(value, list) and _is_index(key) and -len(value) <= int(key) < len(value):
            value = value[int(key)]
        else:
            lacks = "item" if isinstance(value, list) else "key"
            hint = " It is text: give its step an output= type." if isinstance(value, str) else ""
            raise InputError(f"{dotted_name(name, path[:depth])!r} has no {lacks} {key!r}.{hint}")
    return value


def object_at(value: Any, path: FieldPath) -> Any:
    """The same field of the validated object.

    Raises:
        LookupError, AttributeError, TypeError: The object is laid out unlike its JSON form.
    """
    for key in path:
        if value is None:
            break
        if isinstance(value, BaseModel):
            fields = type(value).model_fields.items()
            names = {field.serialization_alias: name for name, field in fields}
            value = getattr(value, names.get(str(key), str(key)))
        elif isinstance(value, list | tuple):
            value = value[int(key)]
        else:
            value = value[key] if isinstance(value, Mapping) else getattr(value, str(key))
    return value


def schemas_at(name: str, schema: Schema, path: FieldPath) -> list[Schema]:
    """The forms that a field may have, by a JSON schema. An empty schema allows anything.

    Raises:
        PlanError: No value of the type has that field.
    """
    definitions = schema.get("$defs", {})
    forms = _forms(schema, definitions)
    for depth, key in enumerate(path):
        inner = [each for form in forms for each in _inside(form, key)]
        if not inner:
            known = [field for form in forms for field in form.get("properties", ())]
            raise PlanError(
                f"the type of {dotted_name(name, path[:depth])!r} has no field {key!r}. "
                f"{suggest(str(key), known)}"
            )
        forms = [form for each in inner for form in _forms(each, definitions)]
    return forms


def _forms(schema: Schema | bool, definitions: Schema) -> list[Schema]:
    if isinstance(schema, bool):
        return [{}] if schema else []
    if "$ref" in schema:
        return _forms(definitions.get(schema["$ref"].rpartition("/")[2], {}), definitions)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [f for each in choices for f in _forms(each, definitions)] if choices else [schema]


def _inside(form: Schema, key: str | int) -> list[Schema | bool]:
    kind = form.get("type")
    if kind == "array" and _is_index(key):
        return [*form.get("prefixItems", [form.get("items", True)])]
    if kind == "object":
        fields = form.get("properties", {})
        found = fields.get(str(key), form.get("additionalProperties", not fields))
        return [] if found is False else [found]
    return [] if isinstance(kind, str) else [True]


def _is_index(key: str | int) -> bool:
    return bool(_INDEX.fullmatch(str(key)))

"""Results are stored as JSON. This gives them back as their declared types, and checks the fields
that a plan reads against those types."""

import json
import marshal
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import PydanticUserError, TypeAdapter

from topoloom.errors import PlanError, suggest
from topoloom.nodes import template
from topoloom.nodes.base import as_text
from topoloom.nodes.fields import FieldPath, Schema, dotted_name, object_at, schemas_at
from topoloom.nodes.steps import Node, Pick, Verifier, WorkNode

# A graph's types by name. That of its input, if it declares one, is under `INPUT`.
Types = Mapping[str, TypeAdapter[Any]]
INPUT = ""


def copy_json(value: Any) -> Any:
    # For JSON-shaped data this does what `deepcopy` does, twenty times as fast.
    return marshal.loads(marshal.dumps(value, 2)) if type(value) in (list, dict) else value


def load(value: Any, kind: TypeAdapter[Any] | None) -> Any:
    """A new copy of stored data, as an object if it has a type."""
    return copy_json(value) if kind is None else kind.validate_json(json.dumps(value))


class Loader(NamedTuple):
    """Makes the objects of one run's results.

    Attributes:
        node: A step by its id.
        result: A step's last `StepResult`, by its id.
    """

    types: Types
    input: Any
    node: Callable[[str], Node | None]
    result: Callable[[str], Any]

    def load(self, step: str, value: Any, *, one_item: bool = False) -> Any:
        """A step's result, or one item of its fan-out, as user code gets it."""
        node = self.node(step)
        if node is None or node.kind == "finish":
            return copy_json(value)
        if node.kind == "verify":
            return self.load(node.of, value, one_item=one_item)
        if node.kind == "either":
            choice = self.result(step).choice
            chosen = choice.chosen[0] if choice else ""
            return self.load(chosen, value, one_item=one_item)
        if node.kind == "pick":
            return copy_json(value) if one_item else field_of(self._whole(node), node.path, value)
        kind = self.types.get(node.output) if node.output else None
        if kind and node.over and not one_item:
            return [load(item, kind) for item in value]
        return load(value, kind)

    def _whole(self, node: Pick) -> Any:
        if node.of is None:
            return load(self.input, self.types.get(INPUT))
        return self.load(node.of, self.result(node.of).output)


def field_of(whole: Any, path: FieldPath, stored: Any) -> Any:
    """A field of an object or, if the object is laid out unlike its JSON, as it was stored."""
    with suppress(LookupError, AttributeError, TypeError):
        return object_at(whole, path)
    return copy_json(stored)


def check_fields(nodes: Mapping[str, Node], types: Types) -> None:
    """Refuse a field that a declared type lacks, and an `equals` that its choices rule out."""
    for node in nodes.values():
        try:
            for step, path in _fields_read(node):
                _schemas(nodes, types, step, path)
            for test in node.when.tests() if node.when else ():
                if test.path and test.test == "equals":
                    forms = _schemas(nodes, types, test.step, test.path)
                    _check_choice(dotted_name(test.step, test.path), forms, test.value)
        except PlanError as error:
            raise PlanError(f"Step {node.id!r} cannot run: {error}") from None


def _fields_read(node: Node) -> Iterator[tuple[str | None, FieldPath]]:
    """Each step, or None for the input, and the field that `node` reads of it."""
    if node.kind == "pick":
        yield node.of, node.path
    for test in node.when.tests() if node.when else ():
        if test.path:
            yield test.step, test.path
    for field in template.fields(getattr(node, "instruction", "")):
        name, path = template.split_field(field, node.inputs)
        if path and name == "input" and node.kind != "repeat":
            yield None, path
        elif path and name == "input" and node.kind == "repeat" and node.output:
            yield node.id, (0, *path) if node.over else path
        elif path and name in node.inputs and name not in template.BUILT_IN_FIELDS:
            yield name, path


def _schemas(
    nodes: Mapping[str, Node], types: Types, step: str | None, path: FieldPath
) -> list[Schema]:
    node = None if step is None else nodes.get(step)
    if isinstance(node, Verifier):
        return _schemas(nodes, types, node.of, path)
    if isinstance(node, Pick):
        return _schemas(nodes, types, node.of, (*node.path, *path))
    name = INPUT if step is None else node.output if isinstance(node, WorkNode) else None
    schema: Schema = {}
    if name is not None and name in types:
        with suppress(PydanticUserError):  # a type for functions alone may have no JSON schema
            schema = types[name].json_schema(mode="serialization")
    if isinstance(node, WorkNode) and node.over:
        schema = {"type": "array", "items": schema, "$defs": schema.get("$defs", {})}
    return schemas_at(step or "input", schema, path)


def _check_choice(name: str, forms: list[Schema], wanted: Any) -> None:
    choices: list[Any] = []
    for form in forms:
        if not form.keys() & {"enum", "const"} and form.get("type") != "null":
            return
        choices += form.get("enum", [form.get("const")])
    texts = [as_text(each).strip().removesuffix(".").casefold() for each in [wanted, *choices]]
    if wanted not in choices and texts[0] not in texts[1:]:
        hint = suggest(as_text(wanted), map(as_text, choices))
        raise PlanError(f"{name!r} is never {wanted!r}. {hint}")

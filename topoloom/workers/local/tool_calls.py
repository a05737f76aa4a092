"""Tool calling for any model: tools are described in the prompt, and calls obey a grammar.

A call is the whole reply, as `{"name": ..., "arguments": {...}}`. The grammar lets no other reply
open with a brace, so the first character tells a call from an answer.
"""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import ToolCall, ToolCallChunk
from langchain_core.messages.tool import tool_call_chunk

from topoloom.workers.tool_choice import read_tool_choice

# With free whitespace, a small model may pad its JSON until it runs out of tokens.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _json_rule(schema: dict[str, Any]) -> str:
    """The body of a Lark rule for JSON that fits `schema`, ignoring unsupported keywords."""
    return "%json " + json.dumps({**_closed(schema), "x-guidance": {**_ONE_LINE, "lenient": True}})


def _closed(schema: Any) -> Any:
    """A schema whose objects take only the fields that they list, unless they say otherwise."""
    if isinstance(schema, list):
        return [_closed(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    lists_fields = schema.get("type") == "object" and "properties" in schema
    default = {"additionalProperties": False} if lists_fields else {}
    return default | {key: _closed(value) for key, value in schema.items()}


def write_call(call: ToolCall) -> str:
    """An earlier call, as the model would have written it."""
    return json.dumps({"name": call["name"], "arguments": call["args"]}, ensure_ascii=False)


def read_call(text: str) -> ToolCallChunk:
    """The call in a complete reply that opened with a brace."""
    call = json.loads(text)
    arguments = json.dumps(call["arguments"], ensure_ascii=False)
    return tool_call_chunk(
        name=call["name"], args=arguments, id=f"call_{uuid.uuid4().hex}", index=0
    )


@dataclass(frozen=True)
class ToolPrompt:
    """The instructions and grammar that offer one reply some functions, in OpenAI's format."""

    functions: list[dict[str, Any]]
    required: bool

    @classmethod
    def choose(cls, tools: Sequence[dict[str, Any]], choice: Any) -> Self | None:
        """Apply a `tool_choice`. None means that the model just answers."""
        functions = {tool["function"]["name"]: tool["function"] for tool in tools}
        # With no tools bound, `tool_choice` is ignored.
        if not functions or (chosen := read_tool_choice(choice, functions)) is None:
            return None
        return cls([functions[name] for name in chosen.names], chosen.required)

    @property
    def instructions(self) -> str:
        listing = "\n".join(json.dumps(function, ensure_ascii=False) for function in self.functions)
        # A small model follows an example with a real name better than a description.
        first = self.functions[0]
        blanks = dict.fromkeys(first.get("parameters", {}).get("properties", ()), "...")
        example = json.dumps({"name": first["name"], "arguments": blanks}, ensure_ascii=False)
        ending = "Call one now." if self.required else "Otherwise, answer in plain text."
        return (
            f"You call functions. These are the functions:\n{listing}\n"
            "If one of them can help with the user's request, your whole reply MUST be a JSON "
            f"function call, in this format:\n{example}\n{ending}"
        )

    @property
    def grammar(self) -> str:
        rules = {}
        for number, function in enumerate(self.functions):
            opening = f'{{"name": {json.dumps(function["name"], ensure_ascii=False)}, "arguments": '
            schema = function.get("parameters") or {"properties": {}}
            rules[f"arguments_{number}"] = _json_rule({"type": "object", **schema})
            rules[f"call_{number}"] = f'{json.dumps(opening)} arguments_{number} "}}"'
        replies = [name for name in rules if name.startswith("call")]
        if not self.required:
            replies.append(r"/ ?[^{\s](?s:.*)/")
        rules["start"] = " | ".join(replies)
        return "\n".join(f"{name}: {body}" for name, body in rules.items())

"""Having the provider itself hold a reply to a JSON schema."""

import logging
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

logger = logging.getLogger("topoloom")

# How servers say that they cannot do this, or not with this schema.
REFUSALS = (400, 404, 415, 422, 501)

_FORMAT_SETTINGS = ("response_format", "response_mime_type", "output_config", "format", "text")


def is_closed(schema: Mapping[str, Any]) -> bool:
    """Whether a schema is an object that names every key within it.

    Providers forbid keys that are not named, so a `dict[str, int]` would always come back empty.
    """

    def closed(part: Mapping[str, Any]) -> bool:
        if part.get("type") == "object" and (
            not part.get("properties") or part.get("additionalProperties")
        ):
            return False
        inner = [*part.get("properties", {}).values(), *part.get("$defs", {}).values()]
        inner += [*part.get("anyOf", ()), *([part["items"]] if "items" in part else ())]
        plain = part.keys().isdisjoint({"oneOf", "allOf", "prefixItems"})
        return plain and bool(part.keys() & {"type", "$ref", "anyOf"}) and all(map(closed, inner))

    return schema.get("type") == "object" and closed(schema)


def arguments(
    model: BaseChatModel, schema: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that ask for it, as the provider's package words them. None if it has none."""
    own = {**(getattr(model, "model_kwargs", None) or {}), **vars(model), **given}
    if any(own.get(name) for name in _FORMAT_SETTINGS):
        return {}
    try:
        # Only its request is used. Its parser would drop the reply's ending and usage.
        chain: Any = model.with_structured_output(
            {"title": "Reply", **schema}, method="json_schema"
        )
        return {name: value for name, value in chain.first.kwargs.items() if name[:3] != "ls_"}
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        logger.debug("%s takes no schema: %r", type(model).__name__, error)
        return {}

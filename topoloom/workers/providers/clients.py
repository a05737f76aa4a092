"""Opening a chat model, and setting it up so that one call is one request of a known size."""

import math
import os
import re
import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from topoloom.errors import InputError, MissingExtraError, needs_extra
from topoloom.workers.providers import output_limits, table
from topoloom.workers.providers.output_limits import LIMIT_NAMES
from topoloom.workers.providers.table import Provider

_ADDRESS_SETTING = re.compile(r"base_url|endpoint|client_options|\w*api_(base|url)")
_KEY_SETTING = re.compile(r"\w*(api_key|auth_token|credentials)")


def split_name(spec: str, settings: Mapping[str, Any]) -> tuple[str | None, str]:
    """The provider's prefix and the model's name, as `init_chat_model` will read them."""
    prefix, colon, name = spec.partition(":")
    given = settings.get("model_provider")
    if colon and not given and (prefix == "local" or table.by_prefix(prefix).prefixes):
        return prefix, name
    from langchain.chat_models.base import _parse_model

    try:
        with warnings.catch_warnings(action="ignore"):  # it warns again when the model is opened
            name, prefix = _parse_model(spec, given)
    except ValueError:
        return None, spec
    return prefix, name


def open_model(
    worker: str,
    spec: str,
    *,
    settings: Mapping[str, Any],
    base_url: str | None,
    api_key_env: str | None,
    seconds: float | None,
) -> BaseChatModel:
    """The chat model that a `"provider:model"` or `"local:name"` string names."""
    if spec.startswith("local:"):
        with needs_extra("learn", "A local model"):
            from topoloom.workers.local import LocalChatModel

        return LocalChatModel(model=spec.removeprefix("local:"), **settings)

    from langchain.chat_models import init_chat_model

    provider = table.by_prefix(split_name(spec, settings)[0])
    arguments: dict[str, Any] = {**settings, "max_retries": 0}
    if base_url:
        arguments["endpoint_url" if provider is table.BEDROCK_INVOKE else "base_url"] = base_url
    if not provider.is_async and seconds:
        # A blocking client cannot be cancelled, so it is told when to give up.
        arguments.setdefault("timeout", math.ceil(seconds) + 1)
    if api_key_env:
        arguments |= provider.with_key(_key_from(worker, api_key_env), arguments)
    elif _is_another_server(provider, arguments) and not any(map(_KEY_SETTING.match, arguments)):
        # Left with no key, a client would send the provider's own from the environment.
        arguments |= provider.with_key("none", arguments)
    try:
        model: BaseChatModel = init_chat_model(spec, **arguments)
    except ImportError as error:
        remedy = f"In a checkout of Topoloom, run: pip install '.[{provider.extra}]'"
        raise MissingExtraError(
            f"Worker {worker!r} needs a provider package. {remedy if provider.extra else error}"
        ) from error
    except Exception as error:
        # Pydantic's errors quote the arguments, and a key may be among them.
        reason = str(error).partition("\n")[0] if not settings else type(error).__name__
        raise InputError(
            f"Worker {worker!r} cannot open {spec!r}: {reason:.300} Write the model as "
            '"provider:model", set the provider\'s key in the environment, and check its settings.'
        ) from None
    return model


def _is_another_server(provider: Provider, arguments: Mapping[str, Any]) -> bool:
    for name, address in arguments.items():
        if address and provider.hosts and _ADDRESS_SETTING.fullmatch(name):
            url = str(address.get("api_endpoint") if isinstance(address, dict) else address)
            host = "." + (urlsplit(url if "//" in url else f"//{url}").hostname or "")
            if not host.endswith(tuple(f".{own}" for own in provider.hosts)):
                return True
    return False


def _key_from(worker: str, variable: str) -> str:
    if key := os.environ.get(variable, "").strip():
        return key
    # What does not look like a variable's name may be the key itself.
    shown = variable if re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", variable) else "that it names"
    raise InputError(
        f"Worker {worker!r} has api_key_env, but the environment variable {shown} is not set. "
        "Set it to the key."
    )


def costly_settings(model: object) -> dict[str, Any]:
    """What a chat model was built with that bears on the cost of a call."""
    fields = vars(model) if isinstance(model, BaseChatModel) else {}
    return {name: fields[name] for name in output_limits.COSTLY_FIELDS if name in fields}


def limited(model: BaseChatModel, limit: int, *, legacy: bool = False) -> BaseChatModel:
    """A copy of `model` that writes at most `limit` tokens, and reports its usage."""
    fields = type(model).model_fields
    given = costly_settings(model)
    changes = {k: v for k, v in output_limits.with_limit(given, limit).items() if v != given[k]}
    if own := next((name for name in LIMIT_NAMES if name in fields), None):
        changes[own] = limit
    if "stream_usage" in fields:
        changes["stream_usage"] = True
    if legacy and "extra_body" in fields:
        extra_body = {**((given | changes)["extra_body"] or {}), "max_tokens": limit}
        changes |= {"max_tokens": None, "extra_body": extra_body}
    return changed(model, changes)


def changed(model: BaseChatModel, changes: dict[str, Any]) -> BaseChatModel:
    # A model with nothing to change is used as it is, so that its owner still sees its state.
    return model.model_copy(update=changes) if changes else model

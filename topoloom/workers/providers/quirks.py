"""The few lines of code that rows of the table need. No function here changes its argument."""

import base64
import copy
import re
import warnings
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from topoloom.nodes.base import digest

Changes = dict[str, Any]


def key_as_argument(key: str, settings: dict[str, Any]) -> Changes:
    return {"api_key": key}


def key_as_header(key: str, settings: dict[str, Any]) -> Changes:
    given = settings.get("client_kwargs") or {}
    headers = {name.lower(): value for name, value in (given.get("headers") or {}).items()}
    return {"client_kwargs": given | {"headers": {"authorization": f"Bearer {key}"} | headers}}


def warn_of_retries(model: Any, seconds: float | None) -> Changes:
    if getattr(model, "max_retries", 0):
        _warn(model)
    return {}


def _warn(model: Any) -> None:
    warnings.warn(
        f"This {type(model).__name__} retries by itself, unseen by the budget. "
        "Build it with max_retries=0.",
        stacklevel=2,
    )


def openai_once(model: Any, seconds: float | None) -> Changes:
    if model.root_async_client is None:  # its owner gave it a client of their own
        return warn_of_retries(model, seconds)
    client = model.root_async_client.with_options(max_retries=0, timeout=model.request_timeout)
    clients = {"root_async_client": client, "async_client": client.chat.completions}
    return clients | _patient_stream(model)


def anthropic_once(model: Any, seconds: float | None) -> Changes:
    client = model._async_client.with_options(max_retries=0)
    return {"_async_client": client} | _patient_stream(model)


def _patient_stream(model: Any) -> Changes:
    # By default a stream is given up after two silent minutes, which a model may spend thinking.
    return (
        {} if "stream_chunk_timeout" in model.model_fields_set else {"stream_chunk_timeout": None}
    )


def gemini_once(model: Any, seconds: float | None) -> Changes:
    # It counts attempts, and not retries.
    return {"max_retries": 1}


def groq_once(model: Any, seconds: float | None) -> Changes:
    client = model.async_client._client.with_options(max_retries=0)
    return {"async_client": client.chat.completions}


def mistral_once(model: Any, seconds: float | None) -> Changes:
    client = copy.copy(model.async_client)
    if "timeout" not in model.model_fields_set:
        client.timeout = None  # and not its two minutes
    return {"max_retries": 0, "async_client": client}


def openrouter_once(model: Any, seconds: float | None) -> Changes:
    # Left unset, as `max_retries=0` leaves them, retries go on for an hour and time out in 5 s.
    own = copy.copy(model.client.sdk_configuration)
    own.retry_config = None
    own.timeout_ms = own.timeout_ms or (seconds and int(seconds + 1) * 1_000)
    client, chat = copy.copy(model.client), copy.copy(model.client.chat)
    client.chat, client.sdk_configuration, chat.sdk_configuration = chat, own, own
    return {"client": client}


def bedrock_once(model: Any, seconds: float | None) -> Changes:
    # A boto3 client cannot be copied with other settings, since it may hold its own credentials.
    config = getattr(getattr(model.client, "meta", None), "config", None)
    if config and config.retries.get("total_max_attempts") != 1:
        _warn(model)
    return {}


def openai_schema(model: Any, messages: Sequence[BaseMessage], given: Changes) -> Changes:
    """Given `response_format`, the client raises on a reply that is cut off, and drops its text."""
    if "response_format" not in given or model._use_responses_api(
        {**model._default_params, **given}
    ):
        return given
    if not isinstance(given["response_format"], dict) or "type" not in given["response_format"]:
        return given  # a class, or a bare schema, which only the client can word
    rest = {name: value for name, value in given.items() if name != "response_format"}
    return _in_body(model, rest, response_format=given["response_format"])


def deepseek_reasoning(model: Any, messages: Sequence[BaseMessage], given: Changes) -> Changes:
    """DeepSeek wants its reasoning back with each tool's result, and its client leaves it out."""
    thoughts = [message.additional_kwargs.get("reasoning_content") for message in messages]
    if not any(thoughts):
        return given
    sent = model._get_request_payload(list(messages))["messages"]
    whole = [
        message | {"reasoning_content": thought} if thought else message
        for message, thought in zip(sent, thoughts, strict=True)
    ]
    return _in_body(model, given, messages=whole)


def _in_body(model: Any, given: Changes, **fields: Any) -> Changes:
    return given | {"extra_body": {**(given.get("extra_body", model.extra_body) or {}), **fields}}


def ollama_limit(model: Any, messages: Sequence[BaseMessage], given: Changes) -> Changes:
    """`options` replaces all of the model's own, its output limit among them."""
    if given.get("options") is None:
        return given
    return given | {"options": {"num_predict": model.num_predict, **given["options"]}}


def plain_name(block: dict[str, Any]) -> dict[str, Any]:
    """Converse allows letters, digits, single spaces, hyphens and brackets in a document's name."""
    name = re.sub(r"[^A-Za-z0-9()\[\]-]+", " ", block.get("filename", "")).strip()
    # Two names that differ only in other characters must stay apart.
    return block | {"filename": f"{name:.180} ({digest(block.get('filename')):.6})".strip()}


def pdf_or_text(block: dict[str, Any]) -> dict[str, Any]:
    """Anthropic takes no other document than a PDF, so it is sent the text of any other."""
    from topoloom.workers.tools.extraction import extract_text

    if block["mime_type"] == "application/pdf":
        return block
    text = extract_text(base64.b64decode(block["base64"]), block["mime_type"])
    return {"type": "text", "text": f"## {block.get('filename', 'Attached file')}\n{text}"}

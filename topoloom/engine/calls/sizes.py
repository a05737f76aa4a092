"""How many tokens a request can come to, before any provider has counted them."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from topoloom.workers import Request, Worker
from topoloom.workers.prices import Usage
from topoloom.workers.providers import clients, media
from topoloom.workers.providers.output_limits import stated, stated_limits

# A chat template's own tokens, around each message.
MESSAGE_OVERHEAD = 16
# What providers add to the system prompt to explain tools, or a schema for the reply.
TOOLS_OVERHEAD = 600
BYTES_PER_TOKEN = 3


def largest_usage(worker: Worker, request: Request) -> Usage:
    """At least as many tokens as a request can use, of the dearest kinds that it can use."""
    settings = _settings(worker, request)
    sent = sum(MESSAGE_OVERHEAD + _text_size(message) for message in request.messages)
    schemas = [
        *stated(settings, "tools", "response_format"),
        *filter(None, [request.output_schema]),
    ]
    schemas += map(convert_to_openai_tool, request.tools)
    sent += sum(map(text_bound, schemas)) + (TOOLS_OVERHEAD if schemas else 0)
    images = media.images_of(worker.model_name, worker.provider.images)
    files = [(each, media.media_tokens(each, images)) for each in media_blocks(request.messages)]
    sent += sum(tokens for _, tokens in files)
    heard = sum(tokens for each, tokens in files if media.is_audio(each))

    # A request's own settings can outbid the worker's limit, or ask for several replies.
    limit = max(worker.max_output_tokens, *stated_limits(request.settings), 0)
    copies = stated(settings, "n", "candidate_count", "candidateCount", "best_of")
    written = limit * max([1, *copies] if worker.kind == "chat" else [1])
    speaks = any("audio" in kinds for kinds in stated(settings, "modalities"))

    marks = _cache_marks(request.messages, settings)
    return Usage(
        sent,
        written,
        cache_write_tokens=sent - heard if marks else 0,
        hour_write_tokens=sent - heard if "1h" in marks else 0,
        audio_input_tokens=heard,
        audio_output_tokens=written if speaks else 0,
    )


def service_tier(worker: Worker, request: Request) -> str | None:
    tiers = [*stated(_settings(worker, request), "service_tier")]
    return str(tiers[-1]) if tiers else None


def estimated_usage(largest: Usage, reply: Any, *, reasons: bool) -> Usage:
    """A guess, on the high side for English. Reasoning may be hidden, so it counts as the most."""
    size = text_bound(reply)
    if isinstance(reply, BaseMessage):
        size = _text_size(reply) + text_bound(reply.additional_kwargs.get("reasoning_content", ""))
    written = largest.output_tokens if reasons else -(-size // BYTES_PER_TOKEN)
    return Usage(-(-largest.input_tokens // BYTES_PER_TOKEN), min(written, largest.output_tokens))


def text_bound(value: Any) -> int:
    """The bytes of a value's text, and so the most tokens that it can be."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return len(text.encode(errors="replace"))


def media_blocks(messages: Sequence[BaseMessage]) -> Iterator[dict[str, Any]]:
    return filter(media.is_media, _blocks(messages))


def _blocks(messages: Sequence[BaseMessage]) -> Iterator[dict[str, Any]]:
    lists = (each.content for each in messages if not isinstance(each.content, str))
    return (block for blocks in lists for block in blocks if isinstance(block, dict))


def _settings(worker: Worker, request: Request) -> dict[str, Any]:
    return clients.costly_settings(worker.client) | worker.bound_arguments | {**request.settings}


def _text_size(message: BaseMessage) -> int:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    texts = [block for block in blocks if not media.is_media(block)]
    return sum(map(text_bound, [*texts, *getattr(message, "tool_calls", ())]))


def _cache_marks(messages: Sequence[BaseMessage], settings: dict[str, Any]) -> str:
    """The text of each mark by which a request asks the provider to write to its cache."""
    holders = [*_blocks(messages), *(block.get("extras") or {} for block in _blocks(messages))]
    marks = [
        each[name] for each in holders for name in ("cache_control", "cachePoint") if name in each
    ]
    return "".join(map(str, [*marks, *stated(settings, "cache_control")]))

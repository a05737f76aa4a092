"""One reply in each provider's format: whole, as the frames of a stream, and as an error."""

import base64
import binascii
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

SIGNATURE = "c2lnbmVk"


@dataclass(frozen=True)
class Said:
    """What the model says.

    Attributes:
        arguments: The text of a call to the tool `pay`, which comes in place of `text`.
        ending: In the provider's own words. None is its usual one.
        cache: Input tokens read from the provider's cache, written to it, and written for an hour.
        fails: An error takes the place of the stream's ending.
    """

    text: str = "A whole answer."
    arguments: str | None = None
    ending: str | None = None
    sent: int = 40
    written: int = 20
    cache: tuple = (0, 0, 0)
    fails: bool = False


class Stream(NamedTuple):
    """The frames before the one that says why the model stopped, and those from it on."""

    content: list
    ending: list


class Format(NamedTuple):
    whole: Callable
    stream: Callable
    error: Callable
    stream_type: str = "text/event-stream"


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def events(items, named=False):
    lines = (f"event: {item['type']}\n" * named if named else "" for item in items)
    data = (item if isinstance(item, str) else json.dumps(item) for item in items)
    return [f"{line}data: {text}\n\n".encode() for line, text in zip(lines, data, strict=True)]


def aws_frame(name, payload, kind="event"):
    headers = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    head = b"".join(
        len(key).to_bytes(1) + key.encode() + b"\7" + len(value).to_bytes(2) + value.encode()
        for key, value in headers.items()
    )
    body = json.dumps(payload).encode()
    frame = (len(head) + len(body) + 16).to_bytes(4) + len(head).to_bytes(4)
    frame += binascii.crc32(frame).to_bytes(4) + head + body
    return frame + binascii.crc32(frame).to_bytes(4)


AWS_FAILURE = aws_frame("throttlingException", {"message": "Slow down."}, "exception")


def chat_format(flavour):
    """OpenAI's chat completions, and the ways in which its imitators differ."""

    def parts(said):
        usage = {"prompt_tokens": said.sent, "completion_tokens": said.written}
        usage["total_tokens"] = said.sent + said.written
        usage["prompt_tokens_details"] = {"cached_tokens": said.cache[0]}
        head = {"id": "chat-1", "created": 1, "model": "m", "system_fingerprint": "f"}
        thought = {"reasoning_content": SIGNATURE} if flavour == "deepseek" else {}
        ending = said.ending or ("stop" if said.arguments is None else "tool_calls")
        return head, {"role": "assistant", **thought}, ending, usage

    def call(arguments, first=True):
        named = {"id": "call12345", "type": "function"} if first else {}
        function = {"arguments": arguments} | ({"name": "pay"} if first else {})
        return {"tool_calls": [{"index": 0, **named, "function": function}]}

    def whole(said):
        head, message, ending, usage = parts(said)
        message |= {"content": said.text if said.arguments is None else ""}
        message |= {} if said.arguments is None else call(said.arguments)
        choice = {"index": 0, "message": message, "finish_reason": ending, "logprobs": None}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def stream(said):
        head, opening, ending, usage = parts(said)
        head["object"] = "chat.completion.chunk"

        def chunk(delta, reason=None):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

        if said.arguments is None:
            deltas = [{"content": half} for half in halves(said.text)]
        elif flavour in ("mistral", "groq"):  # they send each call in one piece
            deltas = [{"content": "", **call(said.arguments)}]
        else:
            deltas = [*map(call, halves(said.arguments), (True, False), strict=True)]
        content = events([chunk(opening | {"content": ""}), *map(chunk, deltas)])
        failure = {"error": {"message": "It broke.", "type": "server_error", "code": 502}}
        if said.fails:
            in_choice = chunk({"content": ""}, "error") if flavour == "openrouter" else {}
            return Stream(content, events([in_choice | failure]))
        last = [chunk({"content": ""}, ending), head | {"choices": [], "usage": usage}]
        if flavour in ("mistral", "deepseek"):
            last = [last[0] | {"usage": usage}]
        elif flavour == "groq":
            last = [last[0] | {"x_groq": {"id": "r", "usage": usage}}]
        return Stream(content, events([*last, "[DONE]"]))

    def error(status, message):
        if flavour == "mistral":
            return {"object": "error", "message": message, "type": "error", "code": str(status)}, {}
        code = status if flavour == "openrouter" else None
        return {"error": {"message": message, "type": "error", "code": code}}, {}

    return Format(whole, stream, error)


def responses_whole(said):
    text = {"type": "output_text", "text": said.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    if said.arguments is not None:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "pay"}
        item["arguments"] = said.arguments
    usage = {"input_tokens": said.sent, "output_tokens": said.written}
    usage |= {"total_tokens": said.sent + said.written}
    usage |= {"input_tokens_details": {"cached_tokens": said.cache[0]}}
    return {
        **{"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "error": None},
        **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True},
        "text": {"format": {"type": "text"}},
        "status": "incomplete" if said.ending else "completed",
        "incomplete_details": said.ending and {"reason": said.ending},
        "output": [item | {"status": "completed"}],
        "usage": usage | {"output_tokens_details": {"reasoning_tokens": 0}},
    }


def responses_stream(said):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": 0, **fields}

    done = responses_whole(said)
    begun = done | {"status": "in_progress", "output": [], "usage": None}
    begun["incomplete_details"] = None
    [item] = done["output"]
    at = {"item_id": item["id"], "output_index": 0}
    if said.arguments is None:
        empty, at = {"content": []}, at | {"content_index": 0, "logprobs": []}
        deltas = [event("output_text.delta", delta=half, **at) for half in halves(said.text)]
    else:
        empty, kind = {"arguments": ""}, "function_call_arguments.delta"
        deltas = [event(kind, delta=half, **at) for half in halves(said.arguments)]
    content = [
        event("created", response=begun),
        event("output_item.added", output_index=0, item=item | empty),
        *deltas,
        event("output_item.done", output_index=0, item=item),
    ]
    if said.fails:
        done = begun | {"status": "failed", "error": {"code": "server_error", "message": "Broke."}}
    return Stream(events(content, True), events([event(done["status"], response=done)], True))


def anthropic_whole(said):
    read, written, for_an_hour = said.cache
    usage = {"input_tokens": said.sent - sum(said.cache), "output_tokens": said.written}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written + for_an_hour}
    lifetimes = {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": for_an_hour}
    block = {"type": "text", "text": said.text}
    if said.arguments is not None:
        block = {"type": "tool_use", "id": "toolu_1", "name": "pay", "input": parsed(said)}
    return {
        **{"id": "msg_1", "type": "message", "role": "assistant", "model": "m"},
        "content": [block],
        "stop_reason": said.ending or ("end_turn" if said.arguments is None else "tool_use"),
        "stop_sequence": None,
        "usage": usage | {"cache_creation": lifetimes},
    }


def parsed(said):
    """Some formats hold arguments as an object, and so can hold no unfinished ones."""
    try:
        return json.loads(said.arguments)
    except ValueError:
        return {}


def anthropic_events(said):
    done = anthropic_whole(said)
    usage, [block] = done["usage"], done["content"]
    begun = done | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    if said.arguments is None:
        empty, deltas = {"text": ""}, [{"type": "text_delta", "text": h} for h in halves(said.text)]
    else:
        empty = {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": h} for h in halves(said.arguments)]
    content = [
        {"type": "message_start", "message": begun},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
    ]
    totals = {name: count for name, count in usage.items() if name != "cache_creation"}
    why = {"stop_reason": done["stop_reason"], "stop_sequence": None}
    ending = [{"type": "message_delta", "delta": why, "usage": totals}, {"type": "message_stop"}]
    return content, ending


def anthropic_stream(said):
    content, ending = anthropic_events(said)
    if said.fails:
        ending = [anthropic_error(529, "Overloaded")[0]]
    return Stream(events(content, True), events(ending, True))


def anthropic_error(status, message):
    kinds = {400: "invalid_request", 401: "authentication", 429: "rate_limit", 529: "overloaded"}
    error = {"type": f"{kinds.get(status, 'api')}_error", "message": message}
    return {"type": "error", "error": error}, {}


def invoke_stream(said):
    def frames(items):
        encoded = (base64.b64encode(json.dumps(item).encode()).decode() for item in items)
        return [aws_frame("chunk", {"bytes": each}) for each in encoded]

    content, ending = anthropic_events(said)
    counts = {"inputTokenCount": said.sent, "outputTokenCount": said.written}
    ending[-1]["amazon-bedrock-invocationMetrics"] = counts
    return Stream(frames(content), [AWS_FAILURE] if said.fails else frames(ending))


def converse_whole(said):
    block = {"text": said.text}
    if said.arguments is not None:
        block = {"toolUse": {"toolUseId": "use_1", "name": "pay", "input": parsed(said)}}
    usage = {"inputTokens": said.sent - sum(said.cache), "outputTokens": said.written}
    usage |= {"totalTokens": said.sent + said.written, "cacheReadInputTokens": said.cache[0]}
    if writes := [*zip(("5m", "1h"), said.cache[1:], strict=True)] * any(said.cache[1:]):
        usage["cacheWriteInputTokens"] = sum(said.cache[1:])
        usage["cacheDetails"] = [{"ttl": ttl, "inputTokens": count} for ttl, count in writes]
    return {
        "output": {"message": {"role": "assistant", "content": [block]}},
        "stopReason": said.ending or ("end_turn" if said.arguments is None else "tool_use"),
        "usage": usage,
        "metrics": {"latencyMs": 1},
    }


def converse_stream(said):
    done, at = converse_whole(said), {"contentBlockIndex": 0}
    content = [aws_frame("messageStart", {"role": "assistant"})]
    deltas = [{"text": half} for half in halves(said.text)]
    if said.arguments is not None:
        start = {"toolUse": {"toolUseId": "use_1", "name": "pay"}}
        content.append(aws_frame("contentBlockStart", at | {"start": start}))
        deltas = [{"toolUse": {"input": half}} for half in halves(said.arguments)]
    content += [aws_frame("contentBlockDelta", at | {"delta": delta}) for delta in deltas]
    ending = [
        aws_frame("messageStop", {"stopReason": done["stopReason"]}),
        aws_frame("metadata", {"usage": done["usage"], "metrics": done["metrics"]}),
    ]
    content.append(aws_frame("contentBlockStop", at))
    return Stream(content, [AWS_FAILURE] if said.fails else ending)


def aws_error(status, message):
    kinds = {400: "Validation", 401: "UnrecognizedClient", 429: "Throttling"}
    kind = f"{kinds.get(status, 'ServiceUnavailable')}Exception"
    return {"message": message}, {"x-amzn-ErrorType": kind}


def gemini_whole(said):
    part = {"text": said.text}
    if said.arguments is not None:
        part = {
            "functionCall": {"name": "pay", "args": parsed(said)},
            "thoughtSignature": SIGNATURE,
        }
    thoughts = said.written // 2
    usage = {"promptTokenCount": said.sent, "totalTokenCount": said.sent + said.written}
    usage |= {"thoughtsTokenCount": thoughts, "candidatesTokenCount": said.written - thoughts}
    usage["cachedContentTokenCount"] = said.cache[0]
    if said.ending == "a blocked prompt":
        return {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": usage}
    candidate = {"content": {"role": "model", "parts": [part]}, "index": 0}
    candidate["finishReason"] = said.ending or "STOP"
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"}


def gemini_stream(said):
    done = gemini_whole(said)
    if "candidates" not in done:
        return Stream([], events([done]))
    [candidate] = done["candidates"]
    so_far = {"promptTokenCount": said.sent, "totalTokenCount": said.sent}
    so_far["cachedContentTokenCount"] = said.cache[0]
    first = {"candidates": [{"content": candidate["content"], "index": 0}], "usageMetadata": so_far}
    candidate["content"] = {"role": "model", "parts": [{"text": ""}]}
    return Stream(events([first]), events([gemini_error(503, "Busy.")[0] if said.fails else done]))


def gemini_error(status, message):
    kinds = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}
    error = {"code": status, "message": message, "status": kinds.get(status, "UNAVAILABLE")}
    if status == 429:
        error["details"] = [{"@type": "google.rpc.RetryInfo", "retryDelay": "0.3s"}]
    return {"error": error}, {}


def ollama_stream(said):
    def line(message, **fields):
        whole = {"model": "m", "message": {"role": "assistant", "content": ""} | message}
        return json.dumps(whole | {"done": bool(fields)} | fields).encode() + b"\n"

    content = [line({"content": half}) for half in halves(said.text)]
    if said.arguments is not None:
        content = [line({"tool_calls": [{"function": {"name": "pay", "arguments": parsed(said)}}]})]
    counts = {"prompt_eval_count": said.sent, "eval_count": said.written}
    ending = line({}, done_reason=said.ending or "stop", **counts)
    return Stream(content, [b'{"error": "the runner stopped"}\n' if said.fails else ending])


AWS_STREAM = "application/vnd.amazon.eventstream"
CHAT_FLAVOURS = ("openai", "azure", "deepseek", "openrouter", "groq", "mistral")
FORMATS = {
    **{flavour: chat_format(flavour) for flavour in CHAT_FLAVOURS},
    "responses": Format(responses_whole, responses_stream, chat_format("openai").error),
    "anthropic": Format(anthropic_whole, anthropic_stream, anthropic_error),
    "bedrock": Format(anthropic_whole, invoke_stream, aws_error, AWS_STREAM),
    "converse": Format(converse_whole, converse_stream, aws_error, AWS_STREAM),
    "gemini": Format(gemini_whole, gemini_stream, gemini_error),
    # Its client always asks for a stream.
    "ollama": Format(None, ollama_stream, lambda _, m: ({"error": m}, {}), "application/x-ndjson"),
}

"""Whether a reply is an answer: it must have ended in a way that is known to be good."""

from langchain_core.messages import AIMessage, BaseMessage

from topoloom.engine.calls.replies import reply_text
from topoloom.errors import CallError
from topoloom.workers import Worker

NO_REASON = "none"

_REASON_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# These only choose the message, and whether to try again. Any other bad ending fails too.
_CUT_OFF = {
    *("length", "max_tokens", "max_output_tokens"),
    *("model_length", "model_context_window_exceeded"),
}
_REFUSED = {
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened"),
    *("safety", "recitation", "prohibited_content", "blocklist", "spii", "image_safety"),
}
_MISHAPS = {
    *(NO_REASON, "error", "failed", "in_progress", "insufficient_system_resource"),
    *("malformed_function_call", "malformed_model_output", "malformed_tool_use"),
}


def check_reply(worker: Worker, reply: AIMessage, *, capped: bool = False) -> None:
    """Raise a `CallError` for a reply that is cut off, refused, unfinished or empty.

    Args:
        capped: The budget chose the worker's output limit.
    """
    who, reason = f"Worker {worker.name!r}", finish_reason(reply)
    is_good = reason in worker.endings
    if reason in _CUT_OFF and not is_good:
        remedy = f"Raise {'the budget, or ' * capped}its max_output_tokens."
        limit = worker.max_output_tokens
        raise CallError(f"{who} was cut off at {limit} tokens. {remedy}", fault="cut_off")
    if _has_refusal(reply) or (reason in _REFUSED and not is_good):
        raise CallError(
            f"{who} refused the request. Reword it, or give the worker a fallback.", fault="refused"
        )
    if not is_good:
        how = "broke off early, or gave no reason for stopping"
        how = how if reason == NO_REASON else f"stopped with {reason!r:.60}"
        raise CallError(
            f"{who} {how}, so its reply may not be whole. "
            f"If its server ends good replies so, give it endings=[{reason!r:.60}].",
            retryable=reason in _MISHAPS,
            fault="unfinished",
        )
    if not (reply_text(reply) or reply.tool_calls or reply.invalid_tool_calls):
        raise CallError(
            f"{who} gave an empty reply. Check the model and prompt.", retryable=True, fault="empty"
        )


def broke_off(worker: Worker, reply: AIMessage, *, has_usage: bool) -> bool:
    """Whether the reply ended badly, and before its provider had counted all of it."""
    if (reason := finish_reason(reply)) in worker.endings:
        return False
    return not has_usage or (reason in (NO_REASON, "in_progress") and not _has_refusal(reply))


def finish_reason(reply: BaseMessage) -> str:
    """Why the model stopped, under whichever name its provider reports it."""
    metadata = reply.response_metadata
    given = [(metadata.get("incomplete_details") or {}).get("reason")]
    reason = next(filter(None, [*given, *map(metadata.get, _REASON_KEYS)]), NO_REASON)
    return said_once(str(reason).lower())


def said_once(word: str) -> str:
    """LangChain joins a stream's pieces, so a word that came twice reads "stopstop"."""
    return word[: (word * 2).find(word, 1)]


def _has_refusal(reply: AIMessage) -> bool:
    blocked = (reply.response_metadata.get("prompt_feedback") or {}).get("block_reason")
    blocks = (each for each in reply.content if isinstance(each, dict))
    in_content = any(block.get("type") == "refusal" for block in blocks)
    return bool(blocked or in_content or reply.additional_kwargs.get("refusal"))

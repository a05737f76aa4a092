"""Reading a reply as text, a result, a verdict or a list."""

import re
from contextlib import suppress
from typing import Any

from langchain_core.messages import AIMessage
from pydantic import TypeAdapter, ValidationError

from topoloom.engine.calls import json_replies
from topoloom.engine.calls.reasoning import after_last_tag, without_reasoning
from topoloom.errors import CallError, first_problem
from topoloom.nodes import as_json, as_text
from topoloom.nodes.base import plain_value
from topoloom.record import Verdict

NO_REASON = "The result did not pass the check. Try another approach."

_RULING = re.compile(
    r"[\W_]{0,20}(?:(?:verdict|answer|result)\W{1,6})?"
    r"(?:(pass(?:ed|es)?|yes|true)|fail(?:ed|s)?|no|false)\b[*_]{0,4}(?:\s*$|[ \t]*[\n.,:;!(–—-])",
    re.IGNORECASE,
)
_SHOUTED_RULING = re.compile(r"\b(PASS|FAIL)(?:ED)?\b")
_LATE_FAIL = re.compile(r"(?:^|[.:!?])[ \t*_#>-]{0,8}FAIL(?:ED)?\b", re.MULTILINE)
_BULLET = re.compile(r"^(?:[-*•]|\d{1,4}[.)])\s+")


def reply_text(reply: AIMessage | str) -> str:
    """A reply's text, without the reasoning that some models write before it."""
    text = as_json(reply if isinstance(reply, str) else reply.text)
    return (without_reasoning(text) or "").strip()


def read_output(reply: Any, output: TypeAdapter[Any] | None) -> Any:
    """A reply as JSON-shaped data that fits `output`, or a `CallError` that says why not."""
    value = reply_text(reply) if isinstance(reply, AIMessage) else reply
    try:
        if output is not None:
            is_text = isinstance(reply, AIMessage)
            value = json_replies.validate(value, output) if is_text else _validate(value, output)
            value = output.dump_python(value, mode="json", by_alias=True, fallback=plain_value)
        return as_json(value)
    except ValidationError as error:
        problem = first_problem(error)
        raise CallError(f"The result does not fit its type: {problem}.", fault="unfit") from None
    except (ValueError, RecursionError) as error:
        raise CallError(
            f"A result of type {type(value).__name__} cannot be recorded: {error!s:.200}. "
            "Return text, numbers, lists, dicts or a pydantic model."
        ) from None


def _validate(value: Any, output: TypeAdapter[Any]) -> Any:
    """A function's own value as its type. Failing that, it may be JSON text or a NumPy value."""
    with suppress(ValidationError):
        return output.validate_python(value)
    if isinstance(value, str):
        return json_replies.validate(reply_text(value), output)
    return output.validate_python(value.tolist() if hasattr(value, "tolist") else value)


def read_verdict(reply: Any) -> Verdict:
    """A verifier's reply as a ruling. What is not clearly a pass is not one."""
    if isinstance(reply, AIMessage | str):
        text = reply_text(reply)
        # If it is unclear where the reasoning ended, both readings must be a pass.
        reply, last = _ruling(text), _ruling(after_last_tag(text))
        reply = last if reply.passed and not last.passed else reply
    elif type(reply).__name__ == "bool":  # NumPy's has the same name
        reply = Verdict(bool(reply))
    if not isinstance(reply, Verdict):
        raise CallError(f"A verifier returned {reply!r:.80}. Return a bool or a Verdict.")
    return reply if reply.passed or reply.feedback.strip() else Verdict(False, NO_REASON)


def _ruling(text: str) -> Verdict:
    shouted = set(_SHOUTED_RULING.findall(text))
    if ruling := _RULING.match(text):
        if ruling[1] and _LATE_FAIL.search(text):  # it thought again
            return Verdict(False, text)
        return Verdict(bool(ruling[1]), text[ruling.end() :].strip())
    first_or_last = text.lstrip("*_").startswith("PASS") or re.search(
        r"(^|[\n:.])\W{0,4}PASS\W*$", text[-40:]
    )
    return Verdict(shouted == {"PASS"} and bool(first_or_last), text)


def read_list(value: Any) -> list[Any]:
    """The items to fan out over: a list, an object's one list, a JSON array, or lines of text."""
    if isinstance(value, str):
        text = value.strip().removeprefix("```json").strip("`").strip()
        value = next(json_replies.whole_value(value), None)
        if not isinstance(value, list | dict):
            lines = [line.strip() for line in text.splitlines() if line.strip()]
            return [_BULLET.sub("", line) for line in lines if _BULLET.match(line)] or lines
    if isinstance(value, dict):
        lists = [member for member in value.values() if isinstance(member, list)]
        value = lists[0] if len(lists) == 1 else value
    if not isinstance(value, list):
        raise CallError(f"over= needs a list, and got {as_text(value):.80}. Return a list.")
    return value


def same(result: Any, wanted: Any) -> bool:
    """The test of `equals`. Models say "Yes." for yes, so case and a full stop do not count."""
    texts = {as_text(value).strip().removesuffix(".").casefold() for value in (result, wanted)}
    return len(texts) == 1 or bool(result == wanted)

"""Chat messages as a run's input, context and attachments."""

import base64
import mimetypes
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from topoloom.engine import RunOptions, Team
from topoloom.errors import InputError
from topoloom.nodes import as_text
from topoloom.record import Attachment

MAX_MESSAGES = 10_000
MAX_ATTACHMENTS = 100

_MEDIA = ("image", "audio", "video", "file")


@dataclass(frozen=True)
class Conversation:
    """A chat as a run takes it: the last user message is the input, and the rest is context.

    Attributes:
        messages: The messages with only their text and tool calls left in them.
        history: What was said before the input, for a graph whose steps read that.
        rest: The context for such a graph, which leaves it out.
    """

    input: str
    context: str
    attachments: tuple[Attachment, ...]
    messages: tuple[BaseMessage, ...]
    history: tuple[tuple[str, str], ...] = ()
    rest: str = ""

    @classmethod
    def read(cls, messages: Sequence[BaseMessage]) -> Self:
        if len(messages) > MAX_MESSAGES:
            raise InputError(f"The chat has over {MAX_MESSAGES:,} messages. Trim its history.")
        files: dict[str, Attachment] = {}
        plain = [_text_only(message, files) for message in messages]
        system = _paragraphs(m.text for m in plain if isinstance(m, SystemMessage))
        turns = [m for m in plain if not isinstance(m, SystemMessage)]
        asked = [place for place, m in enumerate(turns) if isinstance(m, HumanMessage)]
        if asked:
            question, before, after = (
                str(turns[asked[-1]].text),
                turns[: asked[-1]],
                turns[asked[-1] + 1 :],
            )
        else:
            question, system, before, after = system, "", [], turns
        if not question.strip() and not files:
            raise InputError("The chat asks nothing. End it with a user message that has text.")
        since = _transcript("What has happened since the user's last message:", after)
        earlier = _transcript("The conversation before the user's last message:", before)
        said = [m for m in before if not isinstance(m, ToolMessage) and m.text]
        used = [m for m in before if isinstance(m, ToolMessage) or getattr(m, "tool_calls", None)]
        return cls(
            question,
            _paragraphs([system, earlier, since]),
            tuple(files.values()),
            tuple(plain),
            history=tuple((m.type, str(m.text)) for m in said),
            rest=_paragraphs([system, _transcript("Tools that were used earlier:", used), since]),
        )

    def added_to(self, options: RunOptions, team: Team, *notes: str) -> RunOptions:
        """`options`, with this chat's context and attachments after their own."""
        context = self.context
        if team.program().reads_history:
            context = self.rest
            # A thread has the earlier turns already.
            options = options if options.get("thread_id") else options | {"history": self.history}
        return options | {
            "context": _paragraphs([options.get("context", ""), context, *notes]),
            "attachments": [*options.get("attachments", ()), *self.attachments],
        }


def _paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def _transcript(heading: str, messages: Sequence[BaseMessage]) -> str:
    entries = []
    for message in messages:
        if isinstance(message, ToolMessage):
            outcome = "error" if message.status == "error" else "result"
            entries.append(f"Tool {outcome} [{message.tool_call_id}]: {message.text}")
        elif message.text:
            speaker = "Assistant" if isinstance(message, AIMessage) else "User"
            entries.append(f"{speaker}: {message.text}")
        for call in getattr(message, "tool_calls", ()):
            entries.append(f"Tool call [{call['id']}]: {call['name']} {as_text(call['args'])}")
    # Indented, so that no line within a message can pass for the start of another.
    indented = ("\n  ".join(entry.splitlines()) for entry in entries)
    return "\n".join([heading, *indented]) if entries else ""


def _text_only(message: BaseMessage, files: dict[str, Attachment]) -> BaseMessage:
    """The message without its media, which is added to `files`."""
    try:
        texts = [_text_of(block, message, files) for block in message.content_blocks]
        text = "\n".join(filter(None, texts))
    except AttributeError, KeyError, TypeError:
        raise InputError("A content block is malformed. Check its type and its fields.") from None
    if isinstance(message, AIMessage):
        return AIMessage(text, tool_calls=message.tool_calls)
    if isinstance(message, ToolMessage):
        return ToolMessage(text, tool_call_id=message.tool_call_id, status=message.status)
    role = getattr(message, "role", message.type)
    if isinstance(message, SystemMessage) or role in ("system", "developer"):
        return SystemMessage(text)
    return AIMessage(text) if role == "assistant" else HumanMessage(text)


def _text_of(block: Mapping[str, Any], message: BaseMessage, files: dict[str, Attachment]) -> str:
    kind = block["type"]
    if kind in ("text", "text-plain") and "text" in block:
        return block["text"]  # type: ignore[no-any-return]
    if isinstance(message, AIMessage):
        return ""  # its reasoning, and the tool calls that are read from the message itself
    if kind not in (*_MEDIA, "text-plain"):
        raise InputError(
            f"A content block of type {block.get('value', block).get('type')!r:.40} cannot be "
            "read. Send text, or an image, audio, video or file as base64."
        )
    attachment = _attachment(block, files)
    files[attachment.name] = attachment
    # A user's text gets no marker, since it may be a function's input.
    return f"[attached: {attachment.name}]" if isinstance(message, ToolMessage) else ""


def _attachment(block: Mapping[str, Any], files: Mapping[str, Attachment]) -> Attachment:
    """Only bytes that came in the message. A path, URL or file id is never opened."""
    kind, encoded, mime_type = block["type"], block.get("base64"), block.get("mime_type")
    if inline := re.match(r"data:([\w.+-]+/[\w.+-]+)[^,]{0,100};base64,", block.get("url") or ""):
        mime_type, encoded = inline[1], block["url"][inline.end() :]
    if not encoded or not isinstance(mime_type, str):
        raise InputError(
            f"A block of type {kind!r} has no data of its own. Paths, URLs and file ids are not "
            "opened: send the bytes as base64, with their MIME type."
        )
    if len(files) >= MAX_ATTACHMENTS:
        raise InputError(f"The chat has over {MAX_ATTACHMENTS} attachments. Send fewer.")
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        raise InputError(
            f"A block of type {kind!r} is not valid base64. Encode it again."
        ) from None
    given = block.get("filename") or block.get("extras", {}).get("filename") or ""
    name = re.sub(r"[^\w. -]", "_", re.split(r"[/\\]", given[-100:])[-1]).strip(". ")
    name = name or f"{kind}{mimetypes.guess_extension(mime_type) or ''}"
    while name in files:
        name = f"{len(files) + 1}-{name}"
    return Attachment.from_bytes(name, data, mime_type)

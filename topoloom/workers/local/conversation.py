"""LangChain messages as the plain turns that every chat template accepts."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage

from topoloom.errors import InputError
from topoloom.workers.local.requests import Conversation
from topoloom.workers.local.tool_calls import write_call

_MEDIA = {"image", "audio", "video", "file"}


def as_conversation(messages: Sequence[BaseMessage], instructions: str = "") -> Conversation:
    """Turns with `instructions` added to the system prompt, and no speaker twice in a row."""
    pairs = [(_role(message), _text(message)) for message in messages]
    if instructions:
        pairs.insert(1 if pairs and pairs[0][0] == "system" else 0, ("system", instructions))
    turns: Conversation = []
    for role, text in pairs:
        # Tokenizers refuse lone surrogates.
        text = text.encode(errors="replace").decode()
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{text}"
        else:
            turns.append({"role": role, "content": text})
    return turns


def _role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage):
        return message.role
    if isinstance(message, SystemMessage):
        return "system"
    return "assistant" if isinstance(message, AIMessage) else "user"


def _text(message: BaseMessage) -> str:
    if media := _MEDIA.intersection(block["type"] for block in message.content_blocks):
        raise InputError(
            f"A local chat model reads only text, and was sent {min(media)} content. "
            "Give the worker a tool for it, such as analyze_image, instead of the capability."
        )
    if isinstance(message, ToolMessage):
        return f"The tool {'failed' if message.status == 'error' else 'returned'}: {message.text}"
    if isinstance(message, AIMessage) and message.tool_calls:
        return "\n".join([message.text, *map(write_call, message.tool_calls)]).strip()
    return str(message.text)

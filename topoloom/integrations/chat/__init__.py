"""Answering a chat with a team. The LangChain chat model and the HTTP server share this code."""

from topoloom.integrations.chat.completion import Completion, CompletionRequest, complete
from topoloom.integrations.chat.conversation import Conversation
from topoloom.integrations.chat.schemas import Schema
from topoloom.integrations.chat.streaming import stream_answer
from topoloom.integrations.chat.tool_use import Tools, find_tool_worker

__all__ = [
    "Completion",
    "CompletionRequest",
    "Conversation",
    "Schema",
    "Tools",
    "complete",
    "find_tool_worker",
    "stream_answer",
]

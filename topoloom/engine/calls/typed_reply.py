"""Getting a reply that fits a step's output type."""

from typing import Any

from langchain_core.messages import AIMessage, HumanMessage
from pydantic import TypeAdapter

from topoloom.engine.calls import gateway, replies
from topoloom.engine.calls.tool_loop import Conversation, converse
from topoloom.engine.run.context import Context
from topoloom.errors import CallError
from topoloom.workers import Worker

MAX_REPAIRS = 1


async def obtain(
    context: Context, worker: Worker, talk: Conversation, output: TypeAdapter[Any] | None
) -> tuple[str, Any]:
    """Who answered, and the JSON-shaped result. A model whose reply does not fit is told why."""
    repairs = MAX_REPAIRS if output and worker.kind == "chat" else 0
    while True:
        response = await converse(context, worker, talk)
        try:
            return response.worker, replies.read_output(response.reply, output)
        except CallError as error:
            if error.fault == "unfit":
                await gateway.record_unfit(context, response, error)
            if not repairs or not isinstance(response.reply, AIMessage):
                raise
            complaint = HumanMessage(f"{error} Reply again, with JSON alone.")
            talk, repairs = talk.then(response.reply, complaint), repairs - 1

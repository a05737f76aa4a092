"""A team as a LangChain Runnable."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableConfig

from topoloom.engine import RunOptions, Team
from topoloom.integrations.chat import Conversation, stream_answer
from topoloom.integrations.tool import input_schema
from topoloom.loops import iterate_sync, run_sync
from topoloom.record import Run


class TeamRunnable(Runnable[Any, Any]):
    """An input in, and the answer out. Keyword arguments, as from `bind`, are the run's options."""

    def __init__(self, team: Team, options: RunOptions, *, record: bool = False) -> None:
        self.team, self.options, self.record = team, options, record
        self.name = team.program().name

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return run_sync(self.ainvoke(input, config, **kwargs))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        input, options = self._unpack(input, config, kwargs)
        run = await self.team.arun(input, **options)
        return run if self.record else run.raise_for_status().answer

    def batch(
        self,
        inputs: list[Any],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        # The inherited method runs only as many at once as a thread pool sized by cores allows.
        return run_sync(self.abatch(inputs, config, **kwargs))

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        return iterate_sync(self.astream(input, config, **kwargs))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        """Yield a text answer in pieces, and any other whole."""
        if self.record:
            yield await self.ainvoke(input, config, **kwargs)
            return
        async with aclosing(stream_answer(self.team, *self._unpack(input, config, kwargs))) as out:
            async for piece in out:
                if not isinstance(piece, Run):
                    yield piece
                elif piece.answer == "" or not isinstance(piece.answer, str):
                    yield piece.answer

    def _unpack(
        self, input: Any, config: RunnableConfig | None, given: Any
    ) -> tuple[Any, RunOptions]:
        """Take whatever the link before this one in a chain is likely to give."""
        options: RunOptions = self.options | given
        # Even an empty config makes the run show in tracers that are set by the environment.
        options["config"] = {**(options.get("config") or {}), **(config or {})}
        if isinstance(input, BaseMessage):
            return str(input.text), options
        if isinstance(input, PromptValue):
            input = input.to_messages()
        if isinstance(input, list) and input and all(isinstance(m, BaseMessage) for m in input):
            conversation = Conversation.read(input)
            return conversation.input, conversation.added_to(options, self.team)
        is_wrapped = isinstance(input, dict) and input.keys() in ({"input"}, {"input", "context"})
        if is_wrapped and "input" not in input_schema(self.team).get("properties", ()):
            return input["input"], options | (
                {"context": input["context"]} if "context" in input else {}
            )
        return input, options

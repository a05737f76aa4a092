"""One reply in a chat: tool calls, or the team's answer, all on one budget."""

import time
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass

from langchain_core.messages import ToolCall
from langchain_core.messages.ai import UsageMetadata

from topoloom.engine import RunOptions, Team
from topoloom.engine.calls.bill import require_price
from topoloom.engine.options import limits_from, read_input
from topoloom.engine.program import Program
from topoloom.errors import CallError, InputError, RunError
from topoloom.integrations.chat.conversation import Conversation
from topoloom.integrations.chat.schemas import Schema
from topoloom.integrations.chat.streaming import before_stop, stream_answer
from topoloom.integrations.chat.tool_use import Tools, reformatter, tool_chooser
from topoloom.nodes import as_text
from topoloom.record import Call, Run
from topoloom.record.parts import total_cost
from topoloom.workers import Worker


@dataclass(frozen=True)
class CompletionRequest:
    """A request for one reply.

    Attributes:
        stream: Yield the answer's text as its worker writes it.
        tool_worker: The chat model that decides on tool calls, and fits an answer to `schema`.
    """

    conversation: Conversation
    tools: Tools | None = None
    schema: Schema | None = None
    stops: Sequence[str] = ()
    stream: bool = False
    tool_worker: Worker | None = None


@dataclass(frozen=True)
class Completion:
    """The reply.

    Attributes:
        run: The run that gave the reply.
        runs: Every run that was made for it, including tool choice and reformatting.
    """

    text: str
    tool_calls: list[ToolCall]
    run: Run
    runs: tuple[Run, ...]

    @property
    def calls(self) -> list[Call]:
        return [call for run in self.runs for call in run.calls]

    @property
    def cost_usd(self) -> float:
        return total_cost(self.calls)

    @property
    def finish_reason(self) -> str:
        return "tool_calls" if self.tool_calls else "stop"

    @property
    def usage(self) -> UsageMetadata:
        calls = self.calls
        sent, received = sum(c.input_tokens for c in calls), sum(c.output_tokens for c in calls)
        return {
            "input_tokens": sent,
            "output_tokens": received,
            "total_tokens": sent + received,
            "input_token_details": {"cache_read": sum(c.cached_tokens for c in calls)},
            "output_token_details": {"reasoning": sum(c.reasoning_tokens for c in calls)},
        }


class _SharedLimits:
    """The runs behind one reply. They share one limit on money, calls and time."""

    def __init__(self, team: Team, options: RunOptions) -> None:
        self.done: list[Run] = []
        self.limits = limits_from(team.limits, options)
        self._options, self._started = options, time.monotonic()
        self._id = options.get("run_id") or uuid.uuid4().hex[:16]

    def options(self, suffix: str = "") -> RunOptions:
        """The next run's options. A helper run, unlike the team's own, has an id `suffix`."""
        calls, limits = [call for run in self.done for call in run.calls], self.limits
        options = self._options | {"run_id": f"{self._id}-{suffix}" if suffix else self._id}
        options["max_calls"] = max(0, limits.max_calls - len(calls))
        if limits.budget_usd is not None:
            options["budget_usd"] = max(0.0, round(limits.budget_usd - total_cost(calls), 12))
        if limits.max_seconds is not None:
            options["max_seconds"] = max(
                1e-3, limits.max_seconds - time.monotonic() + self._started
            )
        return options | {"plan": None, "replies": None, "thread_id": None} if suffix else options

    async def add(self, runner: Team, input: str, suffix: str = "") -> Run:
        self.done.append((await runner.arun(input, **self.options(suffix))).raise_for_status())
        return self.done[-1]


async def complete(
    team: Team, request: CompletionRequest, options: RunOptions
) -> AsyncGenerator[str | Completion]:
    """Yield the reply's text, in pieces if it streams, and last the `Completion`.

    Raises:
        InputError: The team cannot take this chat. Nothing was spent.
        RunError: A run was not answered, or its answer could not be made to fit the schema.
    """
    question, schema, worker = request.conversation.input, request.schema, request.tool_worker
    runs = _SharedLimits(
        team, request.conversation.added_to(options, team, schema.request if schema else "")
    )
    _check_media(team.program(), request)
    read_input(question, team.program().input_type)
    if request.tools or schema:
        _prepare(team.program(), request, runs.limits.budget_usd is not None, options)
    if request.tools and worker:
        run = await runs.add(
            tool_chooser(worker, request.tools, request.conversation), question, "tools"
        )
        if run.answer:
            yield Completion("", run.answer, run, (run,))
            return

    streamed = False
    if request.stream and not schema:
        async with aclosing(stream_answer(team, question, runs.options(), request.stops)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Run):
                    runs.done.append(piece)
                else:
                    streamed = True
                    yield piece
    else:
        await runs.add(team, question)
    run = runs.done[-1]
    text = before_stop(as_text(run.answer), request.stops)
    if schema:
        text = await _fit_to_schema(run, schema, worker, runs)
    if text and not streamed:
        yield text
    yield Completion(text, [], run, tuple(runs.done))


async def _fit_to_schema(
    run: Run, schema: Schema, worker: Worker | None, runs: _SharedLimits
) -> str:
    try:
        return schema.read(as_text(run.answer))
    except CallError as error:
        if worker is None:
            remedy = "Give the last step an output type, or name a tool worker to reformat it."
            raise RunError(
                f"Run {run.id!r} was answered in another form. {error} {remedy}", run
            ) from None
    return str(
        (await runs.add(reformatter(worker, schema, run.answer), run.input, "format")).answer
    )


def _prepare(
    program: Program, request: CompletionRequest, capped: bool, options: RunOptions
) -> None:
    """Refuse now what would otherwise be refused only after the first run was paid for."""
    if request.tools and request.tool_worker is None:
        raise InputError(
            f"{program.name!r} has no chat model to make tool calls with. "
            "Give it a tool worker, or send no tools."
        )
    program.prepare(capped=capped, durable=options.get("store") is not None)
    if request.tool_worker and capped:
        require_price(request.tool_worker)


def _check_media(program: Program, request: CompletionRequest) -> None:
    """Refuse an attachment that no worker can read, since the answer would silently ignore it."""
    workers = [*program.workers.values(), *filter(None, [request.tool_worker])]
    if any(worker.kind in ("function", "team") or worker.tools for worker in workers):
        return
    for attachment in request.conversation.attachments:
        if not any(attachment.modality in worker.capabilities for worker in workers):
            raise InputError(
                f"No worker of {program.name!r} can read {attachment.name!r}. "
                f"Give one capabilities=[{attachment.modality!r}], or leave the file out."
            )

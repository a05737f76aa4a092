"""What a person can do to a run from its page: reply, carry on, fork and rate."""

import asyncio
import json
import logging
import uuid
from typing import Annotated, Any, Literal, cast

from pydantic import Field, TypeAdapter, ValidationError

from topoloom.engine import RunOptions, Store, Team
from topoloom.engine.run.start import launch
from topoloom.engine.stores.runs import areply
from topoloom.engine.stores.summaries import DEAD
from topoloom.engine.stores.upkeep import arate
from topoloom.errors import InputError, StoreError, first_problem
from topoloom.integrations.server.errors import ApiError
from topoloom.nodes import Frozen, as_json
from topoloom.record import Event, Reply, Run

logger = logging.getLogger("topoloom")

MAX_RUNNING = 32

# Of a server's options, those that say how runs are made, and not what one is about.
_KEPT_OPTIONS = {"cache", "deps", "config", "observers", "account", "max_seconds", "attachments"}


class _Action(Frozen):
    by: str = Field("", max_length=100)


class Answer(_Action):
    """A reply to one approval. `text` is an edit, as JSON if `is_json`, or else a reason."""

    action: Literal["approve", "edit", "reject"]
    approval: str
    text: str = ""
    is_json: bool = False


class CarryOn(_Action):
    action: Literal["carry_on"]


class Fork(_Action):
    action: Literal["fork"]
    redo: str


class Rate(_Action):
    action: Literal["rate"]
    score: float
    answer: str = ""


Action = Answer | CarryOn | Fork | Rate
_ACTION: TypeAdapter[Action] = TypeAdapter(Annotated[Action, Field(discriminator="action")])


def read_action(body: bytes | bytearray) -> Action:
    try:
        return _ACTION.validate_json(body)
    except ValidationError as error:
        raise InputError(f"The action cannot be read: {first_problem(error)}.") from None


class Actions:
    """With no team, replies and ratings are stored, and nothing is run."""

    def __init__(self, store: Store, team: Team | None, options: RunOptions) -> None:
        self._store, self._team, self._options = store, team, options
        self._running: set[asyncio.Task[Run]] = set()

    def offered(self, run: Run) -> dict[str, Any]:
        """What a run's page may offer."""
        has_team = self._is_ours(run)
        stopped = run.status in ("failed", "cancelled", DEAD)
        return {
            "id": run.id,
            "forks": has_team,
            "carries_on": has_team and (stopped or (run.status == "paused" and not run.approvals)),
            "rates": run.status not in ("running", "paused", DEAD),
            "forked_from": run.forked_from,
        }

    async def do(self, run: Run, action: Action) -> str:
        """Returns the id of the run to look at next."""
        if isinstance(action, Rate):
            await arate(self._store, run.id, action.score, action.answer.strip() or None, action.by)
        elif isinstance(action, Fork):
            fork = uuid.uuid4().hex[:16]
            limits = run.limits.model_dump(include={"max_calls", "max_turns", "max_depth"})
            own = {"fork": run.id, "redo": [action.redo], "metadata": run.metadata}
            await self._start(run, fork, **limits, **own)
            return fork
        elif isinstance(action, CarryOn):
            await self._start(run, run.id)
        else:
            waiting = [approval.id for approval in run.approvals]
            if action.approval not in waiting:
                raise StoreError("That no longer waits. Somebody may have replied to it already.")
            await areply(self._store, run.id, {action.approval: _reply(action)})
            if len(waiting) == 1 and run.status == "paused" and self._is_ours(run):
                await self._carry_on_after_reply(run)
        return run.id

    async def _carry_on_after_reply(self, run: Run) -> None:
        try:
            await self._start(run, run.id)
        except (InputError, StoreError) as error:
            raise StoreError(
                f"The reply is stored, but the run did not carry on. {error}"
            ) from None

    def _is_ours(self, run: Run) -> bool:
        return self._team is not None and self._team.program().name == run.name

    async def _start(self, run: Run, run_id: str, **more: Any) -> None:
        """Run in the background, and return once the store has the start, or raise its refusal."""
        if self._team is None or not self._is_ours(run):
            raise InputError(
                f"This needs the team {run.name!r}. Start the studio with its --graph."
            )
        if len(self._running) >= MAX_RUNNING:
            message = f"The studio is running {MAX_RUNNING} runs already. Try again soon."
            raise ApiError(429, "rate_limit_exceeded", message)
        options = {name: value for name, value in self._options.items() if name in _KEPT_OPTIONS}
        if not run.attachments:
            options.pop("attachments", None)
        elif not options.get("attachments"):
            raise InputError("A store keeps no attachments. Run this one from your own code.")
        caps = run.limits.budget_usd, self._options.get("budget_usd")
        options["budget_usd"] = min((cap for cap in caps if cap is not None), default=None)
        options |= {"store": self._store, "run_id": run_id, "context": run.context, **more}
        opened = asyncio.Event()

        def observe(event: Event) -> None:
            opened.set()

        # As a stream, so that its page shows the tokens.
        work = launch(self._team.program(), run.input, cast(RunOptions, options), observe)
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)
        task.add_done_callback(lambda _: opened.set())
        await opened.wait()
        if task.done():
            task.result()
        else:
            task.add_done_callback(_log_failure)


def _reply(answer: Answer) -> Reply:
    by = as_json(answer.by.strip())
    if answer.action != "edit":
        return (
            Reply.reject(answer.text, by=by) if answer.action == "reject" else Reply.approve(by=by)
        )
    try:
        return Reply.edit(json.loads(answer.text) if answer.is_json else answer.text, by=by)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The edit is not JSON ({error}). Mend it, and send it again.") from None


def _log_failure(task: asyncio.Task[Run]) -> None:
    if not task.cancelled() and task.exception():
        logger.error("A run that the studio started has raised", exc_info=task.exception())

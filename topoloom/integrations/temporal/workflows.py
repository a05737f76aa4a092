"""The workflows. They carry names and positions only: prompts and results stay in Postgres.

A batch is split into lanes, each a child workflow that runs one page of its tasks and then
continues as new. So no history grows with the batch, and a slow task holds up only its own lane.
"""

import asyncio
import dataclasses
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

LANE_WIDTH = 32

# About two minutes in all, which outlasts the leases of a machine that has vanished.
RETRIES = RetryPolicy(maximum_attempts=8, maximum_interval=timedelta(seconds=60))
_QUICK = timedelta(seconds=20)
# A task's own limits end it, and heartbeats find a dead worker. Temporal wants a bound regardless.
_UNHURRIED = timedelta(days=30)


@dataclasses.dataclass(frozen=True)
class Lane:
    """Every `count`th task of a batch, from position `start` on, `width` at a time."""

    batch: str
    revision: str
    width: int
    heartbeat_seconds: float
    index: int = 0
    count: int = 1
    start: int = 0


@dataclasses.dataclass(frozen=True)
class Ticket:
    """One task of a batch, and perhaps why it was given up."""

    batch: str
    revision: str
    position: int
    error: str = ""


# The sandbox would import all of Topoloom again for each workflow.
@workflow.defn(name="topoloom.batch", sandboxed=False)
class BatchWorkflow:
    @workflow.run
    async def run(self, whole: Lane) -> None:
        count = -(-whole.width // LANE_WIDTH)
        widths = [len(range(index, whole.width, count)) for index in range(count)]
        info = workflow.info()
        await asyncio.gather(
            *(
                workflow.execute_child_workflow(
                    LaneWorkflow.run,
                    dataclasses.replace(whole, index=index, count=count, width=width),
                    id=f"{info.workflow_id}/{info.run_id}/{index}",
                )
                for index, width in enumerate(widths)
            )
        )


@workflow.defn(name="topoloom.lane", sandboxed=False)
class LaneWorkflow:
    @workflow.run
    async def run(self, lane: Lane) -> None:
        page: list[int] = await workflow.execute_activity(
            "topoloom.next_page", lane, start_to_close_timeout=_QUICK, retry_policy=RETRIES
        )
        if not page:
            return
        positions = iter(page)

        async def work() -> None:
            for position in positions:
                await _run_task(Ticket(lane.batch, lane.revision, position), lane.heartbeat_seconds)

        await asyncio.gather(*(work() for _ in range(lane.width)))
        workflow.continue_as_new(dataclasses.replace(lane, start=page[-1] + 1))


async def _run_task(ticket: Ticket, heartbeat_seconds: float) -> None:
    try:
        await workflow.execute_activity(
            "topoloom.run_task",
            ticket,
            start_to_close_timeout=_UNHURRIED,
            heartbeat_timeout=timedelta(seconds=heartbeat_seconds),
            retry_policy=RETRIES,
        )
    except ActivityError as error:
        if workflow.cancellation_reason() is not None:
            raise
        await workflow.execute_activity(
            "topoloom.give_up",
            dataclasses.replace(ticket, error=f"No worker could finish it. {error.cause}"),
            start_to_close_timeout=_QUICK,
            retry_policy=RETRIES,
        )

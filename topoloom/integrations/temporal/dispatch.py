"""Handing a stored batch to Temporal, and waiting for it."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError, RPCStatusCode

from topoloom.errors import InputError, StoreError
from topoloom.integrations.batch.stored import StoredBatch
from topoloom.integrations.batch.tables import database_id
from topoloom.integrations.temporal.connection import connect, task_queue
from topoloom.integrations.temporal.workflows import BatchWorkflow, Lane

logger = logging.getLogger("topoloom")

HEARTBEAT_SECONDS = 20.0
WORKER_PATIENCE_SECONDS = 5.0


class Dispatch:
    """One batch's workflow. It outlives a process that is killed, and ends with one that stops."""

    def __init__(self, client: Client, batch: StoredBatch, concurrency: int, database: str) -> None:
        self._client, self._batch, self._concurrency = client, batch, concurrency
        self._queue = task_queue(database, batch.fingerprint)
        self._handle = client.get_workflow_handle(f"{batch.name}@{database[:8]}")
        self._joined = False

    @classmethod
    async def connect(cls, address: str, batch: StoredBatch, concurrency: int) -> Self:
        return cls(await connect(address), batch, concurrency, await database_id(batch.database))

    async def join(self, earlier: StoredBatch | None) -> bool:
        """Whether the batch is still running from an earlier start, and needs only following."""
        with _temporal_errors():
            try:
                status = (await self._handle.describe()).status
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                return False
        self._joined = status == WorkflowExecutionStatus.RUNNING
        if self._joined and not (earlier and earlier.revision == self._batch.revision):
            raise InputError(
                f"The batch is still running, as the workflow {self._handle.id!r}, with other "
                "tasks or options. Give the same ones to follow it; Ctrl-C then stops it."
            )
        return self._joined

    async def run(self) -> None:
        if not self._joined and not await self._batch.pending(0):
            return
        notice = asyncio.ensure_future(self._warn_if_unattended())
        starting = asyncio.ensure_future(self._start())
        try:
            with _temporal_errors():
                await asyncio.shield(starting)
                await self._handle.result()
        except asyncio.CancelledError:
            # A cancellation would wait for a worker to pass it on, and there may be none.
            with suppress(RPCError):
                await starting
                await self._handle.terminate(reason="Stopped", rpc_timeout=timedelta(seconds=10))
            raise
        finally:
            notice.cancel()

    async def _start(self) -> None:
        if not self._joined:
            whole = Lane(
                self._batch.name, self._batch.revision, self._concurrency, HEARTBEAT_SECONDS
            )
            await self._client.start_workflow(
                BatchWorkflow.run, whole, id=self._handle.id, task_queue=self._queue
            )

    async def _warn_if_unattended(self) -> None:
        await asyncio.sleep(WORKER_PATIENCE_SECONDS)
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=self._queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        with suppress(RPCError):
            if not (await self._client.workflow_service.describe_task_queue(request)).pollers:
                logger.warning(
                    "Waiting for a worker on the queue %s. Start `topoloom worker` with the same "
                    "server, the same store, and the same graph or pool.",
                    self._queue,
                )


@contextmanager
def _temporal_errors() -> Iterator[None]:
    try:
        yield
    except (RPCError, WorkflowFailureError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise StoreError(
            f"Temporal stopped the batch. {str(cause).rstrip('.')}. Run it again to carry on."
        ) from None

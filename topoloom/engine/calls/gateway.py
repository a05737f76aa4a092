"""The one way to a worker: saved replies, the cache, limits, budget, retries and fallbacks."""

import asyncio
import dataclasses
import hashlib
import json
import logging
import random
import reprlib
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp, GraphInterrupt

from topoloom.engine.calls import cache, endings, faults, reasoning, replies, sizes, transport
from topoloom.engine.calls.bill import Bill, require_price
from topoloom.engine.calls.budget import OverBudget, Stop, count_call, inside_paid_call
from topoloom.engine.calls.stored_digests import find_stored_digest
from topoloom.engine.journal.definitions import tag_definition
from topoloom.engine.journal.entries import Charged
from topoloom.engine.run.context import Context
from topoloom.errors import CallError, RunError, StoreError
from topoloom.loops import in_thread
from topoloom.nodes import as_json
from topoloom.nodes.base import digest
from topoloom.record import Call
from topoloom.workers import Request, Worker
from topoloom.workers.providers import errors, structured

logger = logging.getLogger("topoloom")


class Response(NamedTuple):
    """Who answered, an `AIMessage` or a function's own value, and the call's record."""

    worker: str
    reply: Any
    call: Call


async def call(
    context: Context,
    worker: Worker,
    request: Request,
    for_fallback: Callable[[Worker], Request] | None = None,
) -> Response:
    """Get a usable reply from the worker or from one of its fallbacks.

    Args:
        for_fallback: The request as a fallback is to be sent it, if that differs.

    Raises:
        CallError: None of them gave one.
        Stop: The budget or the limit on calls does not allow the next request.
    """
    if request.max_output_tokens:
        worker = worker.limited_to(request.max_output_tokens)

    def request_for(each: Worker) -> Request:
        return for_fallback(each) if for_fallback and each is not worker else request

    if context.log.saved_replies or context.fork:
        for each in worker.with_fallbacks():
            if saved := await _saved_reply(context, each, request_for(each), request):
                return saved
    failures: list[CallError] = []
    for each in worker.with_fallbacks():
        if failures:
            context.notify("retry", text=str(failures[-1]))
        try:
            return Response(each.name, *await _through_cache(context, each, request_for(each)))
        except CallError as error:
            failures.append(error)
            if error.fault == "cut_off" and request.max_output_tokens:
                break  # the step chose this limit, and a fallback would have the same
    # A new error, never retryable, so that a caller further out does not retry it all again.
    lasting = CallError(" Then: ".join(map(str, failures)))
    lasting.reply, lasting.fault = failures[-1].reply, failures[-1].fault
    raise lasting


async def _saved_reply(
    context: Context, worker: Worker, request: Request, first: Request
) -> Response | None:
    """The reply that this step got before the run stopped, or in the run it was forked from."""
    if worker.kind == "function":
        return None
    saved = context.log.saved_replies.get(context.key, {})
    # Version 1 sent each fallback the first worker's request.
    digests = find_stored_digest(request, saved), _version_1_digest(worker, first)
    for replied in map(saved.get, filter(None, digests)):
        if replied and replied[0].call.worker == worker.name:
            entry = replied.popleft()
            return Response(worker.name, AIMessage(**entry.reply or {}), entry.call)
    if context.fork and (old := context.fork.saved_reply(context.key, request, worker)):
        reply = AIMessage(**old.reply or {})
        return Response(worker.name, reply, await _reuse(context, worker, request, old.call, reply))
    return None


def _version_1_digest(worker: Worker, request: Request) -> str:
    chat = [(message.type, message.content) for message in request.messages]
    text = json.dumps([worker.name, chat, [tool.name for tool in request.tools]], default=str)
    return hashlib.sha256(text.encode()).hexdigest()


async def _through_cache(context: Context, worker: Worker, request: Request) -> tuple[Any, Call]:
    if not (context.cache and (key := context.cache.key(worker, request))):
        return await _with_retries(context, worker, request)
    reply, paid, is_hit = await context.cache.take_or_pay(
        key,
        context.address,
        lambda: _with_retries(context, worker, request),
        anew=bool(context.fork and context.fork.redone),
    )
    return reply, await _reuse(context, worker, request, paid, reply) if is_hit else paid


async def _with_retries(context: Context, worker: Worker, request: Request) -> tuple[Any, Call]:
    if schema := request.output_schema:
        plain = dataclasses.replace(request, output_schema=None)
        if not worker.provider.structured_output or digest(schema) in worker.habits.refused_schemas:
            return await _with_retries(context, worker, plain)
        try:
            return await _tries(context, worker, request)
        except OverBudget:  # the schema itself takes tokens
            return await _tries(context, worker, plain)
        except _SchemaRefused:
            # The prompt has the schema too. If that also fails, the schema was not the cause.
            answer = await _tries(context, worker, plain)
            worker.habits.refused_schemas.add(digest(schema))
            return answer
    return await _tries(context, worker, request)


class _SchemaRefused(Exception):
    """A request that came with a schema for its reply was turned down."""


async def _tries(context: Context, worker: Worker, request: Request) -> tuple[Any, Call]:
    # A plain loop, since tenacity costs more for each call than all the rest of the gateway.
    for tries in range(worker.retries):
        try:
            return await _request(context, worker, request)
        except CallError as error:
            if not error.retryable:
                raise
            context.notify("retry", text=str(error))
            await asyncio.sleep(max(backoff(tries), error.retry_after or 0.0))
    return await _request(context, worker, request)


def backoff(tries: int) -> float:
    """Seconds to wait: doubling from a half up to thirty, with jitter."""
    return min(0.5 * 2.0 ** min(tries, 10), 30.0) + random.uniform(0, 0.5)


async def _request(context: Context, worker: Worker, request: Request) -> tuple[Any, Call]:
    """One request: wait for a place, reserve, wait for the rate, send, and settle."""
    # Only models take one of the run's places: a function may itself be waiting for one.
    run_slot = context.limiter.slot() if worker.kind == "chat" else nullcontext()
    async with run_slot, worker.limiter.slot():
        if context.capped:
            _check_cap_can_hold(context, worker)
        if worker.is_free_function or not any(sizes.media_blocks(request.messages)):
            sent, bill = request, Bill(worker, request, context.accounts)
        else:  # reading a long document takes seconds
            sent = await in_thread(transport.with_accepted_documents, worker, request)
            bill = await in_thread(Bill, worker, sent, context.accounts)
        async with bill:
            await worker.limiter.wait_turn()
            count_call(context.ledgers)
            bill.start()
            if bill.reserved_usd:
                # Written first, so that a call lost in a crash stays charged.
                await _record(context, bill.in_flight())
            received = await _send(context, bill.worker, sent, bill)
            call = bill.answered(received)
            await _accept(context, worker, request, call, received.reply, bill.worker)
            return received.reply, call


def _check_cap_can_hold(context: Context, worker: Worker) -> None:
    require_price(worker)
    if worker.name in context.overshooters:
        raise CallError(
            f"Worker {worker.name!r} used more tokens than its limit allows, so the budget "
            "cannot hold it. Raise its max_output_tokens or, if its server ignores the "
            "limit, try legacy_max_tokens=True."
        )


async def _send(
    context: Context, worker: Worker, request: Request, bill: Bill
) -> transport.Received:
    """The worker's reply. A request that gets none is recorded here."""
    if worker.kind == "function":
        request = context.own_copy(request)
    if context.final and worker.habits.unmarked_reasoning:
        context = context.at(context.key)  # its first tokens may not be the answer's
    on_token = context.token if context.journal.streams_tokens else None
    nesting = inside_paid_call.set(True) if bill.reserved_usd else None
    try:
        async with asyncio.timeout(worker.timeout) if worker.timeout else nullcontext():
            return await transport.send(worker, request, on_token, context.final)
    except (Stop, StoreError, GraphBubbleUp, asyncio.CancelledError) as error:
        waits = isinstance(error, GraphInterrupt)
        why = "It stopped to wait for a person." if waits else faults.describe(error)
        await _record(context, bill.unanswered(error, why))
        raise
    except Exception as error:
        logger.debug("Worker %r raised", worker.name, exc_info=worker.kind == "function")
        failure = faults.classify(worker, error)
        call = bill.unanswered(error, str(failure))
        text = error.text if isinstance(error, faults.BrokenStream) else ""
        await _record(context, _failed(call, failure, text))
        if request.output_schema and errors.http_status(error) in structured.REFUSALS:
            raise _SchemaRefused from None
        if isinstance(error, RunError) and error.run.status == "over_budget":
            raise OverBudget(error.run.error) from None  # a run inside a function met the cap
        raise failure from None
    finally:
        if nesting:
            inside_paid_call.reset(nesting)


async def _accept(
    context: Context, worker: Worker, request: Request, call: Call, reply: Any, sent_to: Worker
) -> None:
    """Record a call that got a reply, and raise a `CallError` unless that is an answer.

    Args:
        sent_to: The worker, with the output limit that the budget allowed it.
    """
    if call.overshoot:
        context.overshooters.add(worker.name)
    saved: dict[str, Any] = {}
    if isinstance(reply, AIMessage):
        if reasoning.lacks_opening_tag(reply.text):
            worker.habits.unmarked_reasoning = True
        try:
            endings.check_reply(sent_to, reply, capped=sent_to is not worker)
        except CallError as error:
            await _record(context, _failed(call, error, reply.text))
            error.reply = reply
            raise
        if context.journal.append and worker.kind != "function":
            saved = {
                "request_digest": cache.request_digest(request),
                "definition": tag_definition(worker.definition),
                "reply": cache.dump_message(reply),
            }
    await _record(context, call, **saved)


async def _reuse(
    context: Context, worker: Worker, request: Request, paid: Call, reply: Any
) -> Call:
    # It counts as a call, so that a run goes the same way with a cache as without.
    count_call(context.ledgers)
    if context.journal.streams_tokens and worker.kind == "chat" and reply.text:
        context.token(replies.reply_text(reply))
    await _accept(context, worker, request, call := cache.reuse(paid, worker), reply, worker)
    return call


async def record_unfit(context: Context, response: Response, error: CallError) -> None:
    """Mark a call whose reply then did not fit its step's type, and keep what it said."""
    text = response.reply.text if isinstance(response.reply, AIMessage) else response.reply
    said = text if isinstance(text, str) else reprlib.repr(text)
    await _record(context, _failed(response.call, error, said))


def _failed(call: Call, error: CallError, text: str) -> Call:
    kept = {"error": str(error), "fault": error.fault, "text": as_json(text)}
    return call.model_copy(update={"status": "failed", **kept})


async def _record(context: Context, call: Call, **saved: Any) -> None:
    if context.outer:
        saved["within"] = tuple(context.stored_around())
    await context.journal.write(Charged(path=context.path, key=context.key, call=call, **saved))
    if context.outer:
        await _record(context.outer, call)

"""The observers that a run gets without asking: the log, and OpenTelemetry where it is set up."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from topoloom.engine.journal.observers import Observer
from topoloom.record import Event
from topoloom.record.parts import address

logger = logging.getLogger("topoloom.runs")


@contextmanager
def reporters() -> Iterator[tuple[Observer, ...]]:
    """With neither in use there are none, and a run makes no events at all."""
    logs = (log_event,) if logger.isEnabledFor(logging.INFO) else ()
    # Only the SDK, or a vendor's package that builds on the API, can have set up a provider.
    if "opentelemetry.trace" not in sys.modules:
        yield logs
        return
    from topoloom.integrations.otel import run_spans

    with run_spans() as spans:
        yield (*logs, *spans)


def log_event(event: Event) -> None:
    """Say what happened. Errors are quoted, and prompts and answers never."""
    if said := _describe(event):
        level = logging.DEBUG if event.kind in ("call", "tool") else logging.INFO
        place = address((*event.path, event.key) if event.key else event.path)
        extra = {"run_id": event.run_id, "step": place}
        logger.log(level, "Run %s%s %s", event.run_id, place and f": {place}", said, extra=extra)


def _describe(event: Event) -> str:
    if event.kind == "opened" and event.run and not event.path:
        return f"started, on {event.run.name!r}"
    if event.kind == "finished" and (run := event.run):
        return f"is {run.status}, for ${run.cost_usd:.4f}{_because(run.error)}"
    if event.kind == "settled" and (result := event.result):
        ruling = " and did not pass" if result.verdict and not result.verdict.passed else ""
        seconds = result.ended - result.started
        return f"is {result.status}{ruling}, after {seconds:.2f} s{_because(result.error)}"
    if event.kind == "decided" and event.decision:
        return f"has {len(event.decision.plan.nodes)} steps"
    if event.kind == "call" and (call := event.call):
        tokens = f"{call.input_tokens} + {call.output_tokens} tokens"
        return f"called {call.worker!r}: {call.status}, {tokens}, ${call.cost_usd:.4f}"
    if event.kind == "tool" and (tool := event.tool_call):
        return f"used the tool {tool.name!r}{', which failed' * tool.failed}"
    if event.kind == "retry":
        return f"tries again{_because(event.text)}"
    if event.kind in ("approval", "replied") and (asked := event.approval):
        return f"got the reply {asked.reply.action}" if asked.reply else "waits for a person"
    return "started" if event.kind == "started" else ""


def _because(error: str | None) -> str:
    return f": {error!r:.300}" if error else ""

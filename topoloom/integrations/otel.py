"""OpenTelemetry spans for runs, steps, model calls and tools, by the GenAI conventions."""

import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from topoloom.engine.journal.entries import Path
from topoloom.engine.journal.observers import Observer
from topoloom.errors import needs_extra
from topoloom.nodes import as_text
from topoloom.record import Call, Event, Run, StepResult, ToolCall
from topoloom.record.parts import address

with needs_extra("otel", "Tracing"):
    from opentelemetry import context, trace
    from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

__all__ = ["instrument"]

CAPTURE_TEXT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

# LangChain's names for providers, where the conventions have another.
_PROVIDERS = {
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}
_ERRORS = ("failed", "over_budget", "limit")


@dataclass
class _Settings:
    provider: TracerProvider | None = None
    text: bool | None = None


_settings = _Settings()
# A call is also reported by each run around its own, and again if its reply proves unfit.
_traced_calls: LRUCache[str, bool] = LRUCache(10_000)
_noting = threading.Lock()


def instrument(tracer_provider: TracerProvider | None = None, *, text: bool | None = None) -> None:
    """Choose how this process's runs are traced. With a global provider, they are without it.

    Args:
        tracer_provider: Where spans go. By default, to the global provider.
        text: Include prompts, answers, tools' arguments and error messages. By default, only if
            `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` asks for them.
    """
    _settings.provider, _settings.text = tracer_provider, text


@contextmanager
def run_spans() -> Iterator[tuple[Observer, ...]]:
    """The observer that traces one start of a run, if there is a provider."""
    provider = _settings.provider or trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        yield ()
        return
    asked = os.environ.get(CAPTURE_TEXT, "").lower() in ("true", "span_only", "span_and_event")
    text = asked if _settings.text is None else _settings.text
    spans = _Spans(provider.get_tracer("topoloom"), text)
    try:
        yield (spans,)
    finally:
        spans.close()


class _Spans:
    """Turns one run's events into spans. A child run's span lies under its step's."""

    def __init__(self, tracer: trace.Tracer, text: bool) -> None:
        self._tracer, self._text, self._outside = tracer, text, context.get_current()
        self._runs: dict[Path, Span] = {}
        self._steps: dict[Path, tuple[Span, context.Context]] = {}

    def __call__(self, event: Event) -> None:
        place = (*event.path, event.key) if event.key else event.path
        if event.kind == "opened" and event.run:
            self._run_span(event, event.run)
        elif event.kind == "started":
            self._start_step(event, place)
        elif event.kind == "settled" and event.result and place in self._steps:
            self._end_step(place, event.result)
        elif event.kind == "call" and event.call:
            self._call(self._parent(event, place), event.call)
        elif event.kind == "tool" and event.tool_call:
            self._tool(self._parent(event, place), event.tool_call)
        elif event.kind in ("closed", "finished") and event.run and event.path in self._runs:
            self._end_run(self._runs.pop(event.path), event.run)

    def close(self) -> None:
        """End what is still open, as under `compile()` when LangGraph interrupts the run."""
        for span in [*(span for span, _ in self._steps.values()), *self._runs.values()]:
            span.end()

    def _run_span(self, event: Event, run: Run | None = None) -> Span:
        """The span of the event's run. A resume under `compile()` has no `opened` event."""
        if event.path not in self._runs:
            above = self._steps.get(event.path)
            name = run.name if run else None
            attributes = {
                "gen_ai.operation.name": "invoke_workflow",
                "gen_ai.workflow.name": name,
                "gen_ai.agent.name": name,
                "gen_ai.conversation.id": run and run.thread_id,
                "topoloom.run.id": event.run_id,
            }
            for key, value in run.metadata.items() if run else ():
                plain = isinstance(value, bool | int | float)
                attributes[f"topoloom.metadata.{key}"] = value if plain else as_text(value)
            parent = trace.set_span_in_context(above[0]) if above else self._outside
            title = f"invoke_workflow {name or ''}".strip()
            self._runs[event.path] = self._tracer.start_span(
                title, parent, attributes=_given(attributes)
            )
        return self._runs[event.path]

    def _parent(self, event: Event, place: Path) -> context.Context:
        span = self._steps[place][0] if place in self._steps else self._run_span(event)
        return trace.set_span_in_context(span)

    def _start_step(self, event: Event, place: Path) -> None:
        whole = (*event.path, place[-1]._replace(item=None))  # an item lies under its fan-out
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": event.step,
            "topoloom.step": address(place),
        }
        name, parent = f"invoke_agent {event.step}", self._parent(event, whole)
        span = self._tracer.start_span(name, parent, attributes=attributes)
        self._steps[place] = span, context.get_current()
        # This is the step's own task, so the spans that its function or client makes lie under it.
        context.attach(trace.set_span_in_context(span))

    def _end_step(self, place: Path, result: StepResult) -> None:
        span, before = self._steps.pop(place)
        if trace.get_current_span() is span:  # a step that is cancelled is ended by another task
            context.attach(before)
        passed = result.verdict and result.verdict.passed
        span.set_attributes(_given({"topoloom.worker": result.worker, "topoloom.passed": passed}))
        self._end(span, result, result.prompt, result.output)

    def _end_run(self, span: Span, run: Run) -> None:
        span.update_name(f"invoke_workflow {run.name}")
        self._end(span, run, run.input, run.answer)

    def _end(self, span: Span, record: Run | StepResult, asked: Any, answer: Any) -> None:
        span.set_attributes(
            {"topoloom.status": record.status, "topoloom.cost_usd": record.cost_usd}
        )
        if self._text:
            span.set_attribute("gen_ai.input.messages", _message("user", asked))
            if answer is not None:
                said = _message("assistant", answer, finish_reason="stop")
                span.set_attribute("gen_ai.output.messages", said)
        if record.status in _ERRORS:
            self._fail(span, record.status, record.error)
        span.end()

    def _call(self, parent: context.Context, call: Call) -> None:
        if not (call.provider or call.model or call.input_tokens or call.output_tokens):
            return  # a free function, whose step's span says all
        with _noting:
            if call.id in _traced_calls:
                return
            _traced_calls[call.id] = True
        # Tokens are added up from spans, so an estimate or a cached reply must not count.
        used = not (call.estimated or call.cached)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(call.provider or "", call.provider),
            "gen_ai.request.model": call.model,
            "topoloom.worker": call.worker,
            "topoloom.cost_usd": call.cost_usd if call.priced else None,
            "topoloom.cached": call.cached,
        }
        usage = {
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": call.cached_tokens,
            "gen_ai.usage.reasoning.output_tokens": call.reasoning_tokens,
        }
        name, known = (
            f"chat {call.model or call.worker}",
            _given(attributes | (usage if used else {})),
        )
        span = self._tracer.start_span(
            name, parent, SpanKind.CLIENT, known, start_time=_ns(call.started)
        )
        if call.status == "failed":
            self._fail(span, call.fault or "_OTHER", call.error)
        span.end(_ns(call.ended))

    def _tool(self, parent: context.Context, tool: ToolCall) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.call.id": tool.id,
            "gen_ai.tool.type": "function",
        }
        if self._text:
            attributes["gen_ai.tool.call.arguments"] = as_text(tool.args)
            attributes["gen_ai.tool.call.result"] = tool.output
        name, started = f"execute_tool {tool.name}", _ns(tool.started)
        span = self._tracer.start_span(name, parent, attributes=attributes, start_time=started)
        if tool.failed:
            self._fail(span, "tool_error", tool.output)
        span.end(_ns(tool.ended))

    def _fail(self, span: Span, kind: str, error: str | None) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, error if self._text else None)


def _given(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _message(role: str, content: Any, **more: str) -> str:
    parts = [{"type": "text", "content": as_text(content)}]
    return json.dumps([{"role": role, "parts": parts, **more}], ensure_ascii=False)


def _ns(seconds: float) -> int:
    return int(seconds * 1e9)

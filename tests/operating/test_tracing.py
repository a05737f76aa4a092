"""Spans, read from the OpenTelemetry SDK's own exporter; and the log."""

import json
import logging
import subprocess
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.support.fake_openai import Act, agreeable
from tests.viz import samples
from topoloom import Graph
from topoloom.integrations import otel

SECRET = "zanzibar"


@pytest.fixture
def traced():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider)
    exporter.tracer, exporter.provider = provider.get_tracer("user"), provider
    yield exporter
    otel.instrument()


@pytest.fixture
def agent(server):
    def look_up(city: str) -> str:
        """Look it up."""
        return f"{city} is sunny"

    server.default, g = agreeable, Graph("weather")
    g.finish(g.call("ask", server.worker(tools=[look_up]), "{input}"))
    return g


def tree(exporter):
    """Each span's name, with its parent's."""
    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    return sorted((span.name, (span.parent and names[span.parent.span_id]) or "") for span in spans)


def named(exporter, name):
    return next(span for span in exporter.get_finished_spans() if span.name == name)


def test_a_run_its_step_its_calls_and_its_tool(traced, agent):
    with traced.tracer.start_as_current_span("request"):
        run = agent.run(SECRET, metadata={"customer": "c1"})
    assert tree(traced) == [
        ("chat fake", "invoke_agent ask"),
        ("chat fake", "invoke_agent ask"),
        ("execute_tool look_up", "invoke_agent ask"),
        ("invoke_agent ask", "invoke_workflow weather"),
        ("invoke_workflow weather", "request"),
        ("request", ""),
    ]
    chat, whole = named(traced, "chat fake"), named(traced, "invoke_workflow weather")
    assert (
        chat.kind is trace.SpanKind.CLIENT and whole.start_time <= chat.start_time < chat.end_time
    )
    usage = [chat.attributes[f"gen_ai.usage.{side}_tokens"] for side in ("input", "output")]
    assert (chat.attributes["gen_ai.provider.name"], usage) == ("openai", [10, 5])
    assert whole.attributes["topoloom.cost_usd"] == run.cost_usd
    assert whole.attributes["topoloom.metadata.customer"] == "c1"
    assert SECRET not in "".join(span.to_json() for span in traced.get_finished_spans())


@pytest.mark.parametrize("how", ["argument", "environment"])
def test_text_comes_on_request_under_the_conventions_names(traced, agent, monkeypatch, how):
    if how == "argument":
        otel.instrument(traced.provider, text=True)
    else:
        monkeypatch.setenv(otel.CAPTURE_TEXT, "true")
    agent.run(SECRET)
    (message,) = json.loads(named(traced, "invoke_agent ask").attributes["gen_ai.input.messages"])
    assert message == {"role": "user", "parts": [{"type": "text", "content": SECRET}]}
    assert "sunny" in named(traced, "execute_tool look_up").attributes["gen_ai.tool.call.result"]
    used = {key for span in traced.get_finished_spans() for key in span.attributes}
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert {key for key in used if key.startswith("gen_ai.")} <= known


def test_a_failure_is_marked_without_its_text(traced, agent, server):
    server.default = lambda body: Act(status=400, error=SECRET)
    agent.run("q")
    spans = traced.get_finished_spans()
    assert len(spans) == 3 and SECRET not in "".join(span.to_json() for span in spans)
    assert all(not span.status.is_ok and "error.type" in span.attributes for span in spans)


async def test_a_function_s_own_spans_and_runs_lie_under_its_step(traced, agent):
    def work(request):
        with traced.tracer.start_as_current_span("query"):
            return request.run(agent, "q").answer

    g = Graph("outer")
    g.finish(g.call("second", lambda r: 1, needs=g.call("work", work)))
    await g.arun("q")
    found = tree(traced)
    assert {
        ("query", "invoke_agent work"),
        ("invoke_workflow weather", "invoke_agent work"),
    } <= set(found)
    assert ("invoke_agent second", "invoke_workflow outer") in found
    assert [name for name, _ in found].count("chat fake") == 2
    assert not trace.get_current_span().is_recording()


def test_items_and_child_runs_nest(traced):
    samples.recursion().run([1, 2, 3, 4])
    found = tree(traced)
    assert found.count(("invoke_agent half", "invoke_agent half")) == 2
    assert found.count(("invoke_workflow halves", "invoke_agent half")) == 2


def test_each_call_of_a_compiled_graph_ends_its_spans(traced):
    g = Graph("held")
    g.finish(g.call("a", lambda request: 1, approve=True))
    app, thread = g.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    app.invoke({"input": "q"}, thread)
    app.invoke(Command(resume="approve"), thread)
    assert (
        tree(traced)
        == [("invoke_agent a", "invoke_workflow held")] * 2 + [("invoke_workflow held", "")] * 2
    )


def test_the_global_provider_is_used_and_with_none_nothing_is_loaded():
    code = """
import sys
from tests.viz.samples import loop
loop().run("q")
print("topoloom.integrations.otel" in sys.modules and "opentelemetry.trace" not in sys.modules)
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter()))
loop().run("q")
"""
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert out.startswith("False") and out.count('"name": "invoke_workflow loop"') == 1


def test_the_log_says_what_a_run_does_and_not_what_it_reads(caplog, agent):
    agent.run(SECRET)
    assert not [record for record in caplog.records if record.name == "topoloom.runs"]
    with caplog.at_level(logging.DEBUG, "topoloom.runs"):
        agent.run(SECRET, run_id="r")
    said = [record.getMessage() for record in caplog.records if record.name == "topoloom.runs"]
    assert said[0] == "Run r started, on 'weather'" and said[-1].startswith("Run r is answered")
    assert {"Run r: ask started", "Run r: ask used the tool 'look_up'"} <= set(said)
    assert SECRET not in "".join(said)

"""Threads: in a store, under a checkpointer, and from a chat."""

import asyncio
import multiprocessing

import httpx
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from tests.engine.kit import one_step
from tests.support.fake_openai import Act
from topoloom import Graph, InputError, Orchestrator
from topoloom.integrations.server import create_app


def chat_graph(worker, **options):
    g = Graph("chat", **options)
    g.finish(g.call("reply", worker, history=True))
    return g


def said(seen):
    return [(message["role"], message["content"]) for message in seen.body["messages"]]


@pytest.fixture(params=["sqlite", "postgres", "checkpointer", "compiled", "subgraph"])
def send(request, db):
    """Sends a message to a graph on a thread, and gives the answer."""
    saver, name = InMemorySaver(), request.node.name
    store = request.getfixturevalue("postgres_url") if request.param == "postgres" else db

    async def stored(graph, text, thread="a"):
        kept = saver if request.param == "checkpointer" else store
        return (await graph.arun(text, store=kept, thread_id=name + thread)).answer

    async def compiled(graph, text, thread="a"):
        app = graph.compile(checkpointer=saver)
        if request.param == "subgraph":
            outer = StateGraph(dict).add_node("team", graph.compile()).add_edge(START, "team")
            app = outer.compile(checkpointer=saver)
        return (await app.ainvoke({"input": text}, {"configurable": {"thread_id": thread}}))[
            "answer"
        ]

    return compiled if request.param in ("compiled", "subgraph") else stored


async def test_earlier_turns_come_as_messages_within_the_window(server, send):
    g = chat_graph(server.worker(role="Be kind."), max_history=2)
    for text in ("one", "two", "three", "four"):
        await send(g, text)
    turns = [
        pair
        for text in ("two", "three")
        for pair in (("user", text), ("assistant", f"echo: {text}"))
    ]
    assert said(server.seen[-1]) == [("system", "Be kind."), *turns, ("user", "four")]
    await send(g, "five", thread="b")
    assert len(said(server.seen[-1])) == 2


async def test_two_requests_on_one_thread_take_turns(send):
    async def count(request):
        await asyncio.sleep(0.05)
        return len(request.history)

    g = chat_graph(count)
    assert sorted(await asyncio.gather(*(send(g, text) for text in "abc"))) == [0, 2, 4]


def test_so_do_two_processes(db):
    g, fork = chat_graph(lambda request: len(request.history)), multiprocessing.get_context("fork")
    options = {"store": db, "thread_id": "t"}
    g.run("first", **options)
    children = [fork.Process(target=g.run, args=["x"], kwargs=options) for _ in range(3)]
    for step in (fork.Process.start, fork.Process.join):
        for child in children:
            step(child)
    last = g.run("last", **options)
    assert [each["content"] for each in last.history[1::2]] == ["0", "2", "4", "6"]


def test_only_steps_that_ask_get_the_history_and_only_answers_join_it(db):
    g = Graph()
    plain = g.call("plain", lambda request: len(request.history) / len(request.input))
    g.finish(g.call("reply", lambda request: len(request.history), needs=plain, history=True))
    options = {"store": db, "thread_id": "t"}
    assert g.run("", **options).status == "failed"
    assert [g.run("x", **options, run_id="again").answer for _ in range(2)] == [0, 0]
    run = g.run("y", **options)
    assert (run.answer, run["plain"].output) == (2, 0)


def test_a_thread_needs_a_store():
    with pytest.raises(InputError, match="store="):
        one_step(str).run("x", thread_id="t")


def test_a_planner_and_its_workers_see_the_conversation(server):
    server.default = lambda body: Act("no plan")
    model = server.worker()
    Orchestrator([model], "uno", planner=model).run(
        "And now?", history=[("user", "Hi."), ("ai", "Hello.")]
    )
    for seen in (server.seen[0], server.seen[-1]):
        assert ("assistant", "Hello.") in said(seen)


MESSAGES = [("user", "Hi."), ("assistant", "Hello."), ("user", "And now?")]


async def test_the_chat_model_and_the_server_pass_history_as_messages(server):
    g = chat_graph(server.worker())
    await g.as_chat_model().ainvoke(MESSAGES)
    transport = httpx.ASGITransport(create_app(g))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        messages = [{"role": role, "content": text} for role, text in MESSAGES]
        await client.post("/v1/chat/completions", json={"messages": messages})
    assert [*map(said, server.seen)] == [MESSAGES, MESSAGES]


def test_a_graph_with_no_such_step_still_gets_a_transcript(server):
    one_step(server.worker()).as_chat_model().invoke(MESSAGES)
    assert len(said(server.seen[0])) == 1 and "Assistant: Hello." in server.seen[0].prompt


async def test_the_server_takes_a_declared_input_as_json():
    g = Graph(input=list[int])
    g.finish(g.call("sum", lambda request: sum(request.input)))
    transport = httpx.ASGITransport(create_app(g))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        bodies = ({"messages": [{"role": "user", "content": text}]} for text in ("[1, 2]", "Hi."))
        good, bad = [await client.post("/v1/chat/completions", json=body) for body in bodies]
    assert good.json()["choices"][0]["message"]["content"] == "3" and bad.status_code == 400

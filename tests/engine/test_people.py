"""Tool calls and interrupts that wait for a person, under a store and under `compile()`."""

import json
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langchain_core.tools import InjectedToolArg
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.engine.kit import Tally, one_step
from tests.support.fake_openai import Act, tool_call
from topoloom import Graph, InputError, Reply, Run, Worker, reply


@pytest.fixture(params=["store", "eager", "lockstep"])
def play(request, db):
    """Starts a graph, and then resumes it with each reply. Gives the record after each."""

    def stored(graph, *replies):
        options = {"store": db, "run_id": "r"}
        return [graph.run("Go.", **options, replies=each) for each in (None, *replies)]

    def compiled(graph, *replies):
        graph = Graph.from_plan(
            graph.plan, graph.program().workers.values(), schedule=request.param
        )
        saver, config, runs = InMemorySaver(), {"configurable": {"thread_id": "t"}}, []
        for given in ({"input": "Go."}, *(Command(resume=each.model_dump()) for each in replies)):
            state = graph.compile(checkpointer=saver).invoke(given, config)
            runs.append(state.get("__interrupt__") or Run.model_validate(state["run"]))
        return runs

    return stored if request.param == "store" else compiled


def asked(paused):
    """The values that a run, or a compiled graph's interrupts, wait on."""
    if isinstance(paused, Run):
        return [approval.value for approval in paused.approvals]
    return [each["value"] for stop in paused for each in stop.value["approvals"]]


@pytest.fixture
def shop():
    done = []

    def look_up(order: str) -> str:
        """Find an order."""
        done.append(("look_up", order))
        return "It cost 40."

    def refund(amount: int) -> str:
        """Pay money back."""
        done.append(("refund", amount))
        return "Refunded."

    return done, [look_up, refund]


def both_tools():
    calls = [tool_call("look_up", "a", order="A7"), tool_call("refund", "b", amount=40)]
    wanted = [each.message["tool_calls"][0] | {"index": n} for n, each in enumerate(calls)]
    return Act("", finish="tool_calls", message={"tool_calls": wanted})


REPLIES = [
    (Reply.approve(), [("refund", 40)], "Refunded."),
    (Reply.edit({"amount": 15}), [("refund", 15)], "Refunded."),
    (Reply.edit('{"amount": 15}'), [("refund", 15)], "Refunded."),
    (Reply.reject("Too late."), [], "Too late."),
]


@pytest.mark.parametrize(("given", "refunds", "told"), REPLIES)
def test_one_tool_call_waits_while_other_work_goes_on(server, shop, play, given, refunds, told):
    (done, tools), ran, g = shop, Tally(), Graph()
    server.script += [both_tools(), Act("Done.")]
    agent = g.call("agent", server.worker(tools=tools, approve_tools=["refund"]))
    g.finish(
        g.call("end", lambda r: r.inputs["agent"], needs=[agent, g.call("side", ran.step("s"))])
    )
    paused, run = play(g, given)
    assert asked(paused) == [{"name": "refund", "args": {"amount": 40}}]
    assert (run.answer, done, ran["s"]) == ("Done.", [("look_up", "A7"), *refunds], 1)
    assert len(server.seen) == len(run["agent"].calls) == 2 and told in server.seen[1].prompt


def test_nothing_is_refunded_before_the_reply_or_with_an_edit_that_does_not_fit(server, shop, db):
    done, tools = shop
    server.script += [both_tools(), Act("Done.")]
    g = one_step(server.worker(tools=tools, approve_tools=["refund"]))
    run = g.run("x", store=db, run_id="r")
    assert [each.id for each in run.approvals] == ["only@refund"]
    assert "waits for approval" in run.draw().dot
    run = g.run("x", store=db, run_id="r", replies=Reply.edit({"amount": "lots"}))
    assert run.status == "paused" and "amount" in run.error and done == [("look_up", "A7")]
    reply(db, "r", Reply.approve())
    assert g.run("x", store=db, run_id="r").answer == "Done."


def test_each_use_of_a_tool_needs_its_own_approval(server, shop, play):
    done, tools = shop
    server.script += [tool_call("refund", amount=40), tool_call("refund", amount=40), Act("Done.")]
    g = one_step(server.worker(tools=tools, approve_tools=["refund"]))
    _, again, run = play(g, Reply.approve(), Reply.reject("Once is enough."))
    assert len(asked(again)) == 1 and (run.answer, done) == ("Done.", [("refund", 40)])


def test_an_approval_needs_a_store_and_a_tool_that_exists(server, shop):
    with pytest.raises(InputError, match="store="):
        one_step(server.worker(tools=shop[1], approve_tools=["refund"])).run("x")
    with pytest.raises(InputError, match="Did you mean 'refund'"):
        server.worker(tools=shop[1], approve_tools=["refunds"])
    assert not server.seen


@pytest.mark.parametrize("is_async", [False, True])
def test_interrupt_in_a_function_returns_each_reply(server, play, is_async):
    model = server.worker()

    def step(request):
        return [request.ask(model, "Draft.").text, interrupt("Name?"), interrupt("Town?")]

    async def step_async(request):
        return [(await request.aask(model, "Draft.")).text, interrupt("Name?"), interrupt("Town?")]

    *paused, run = play(one_step(step_async if is_async else step), *map(Reply.edit, ("Al", "Ely")))
    assert [*map(asked, paused)] == [["Name?"], ["Town?"]]
    assert run.answer == ["echo: Draft.", "Al", "Ely"] and len(server.seen) == 1


def test_interrupt_in_a_tool(server, play):
    def confirm(what: str) -> str:
        """Ask a person."""
        return f"They said {interrupt(what)}."

    server.script += [tool_call("confirm", what="Sure?"), Act("Done.")]
    paused, run = play(one_step(server.worker(tools=[confirm])), Reply.edit("yes"))
    assert asked(paused) == ["Sure?"] and run.answer == "Done."
    assert [seen.prompt for seen in server.seen] == ["Go.", "They said yes."]


def test_a_rejected_interrupt_and_one_with_no_store_are_never_answers(db):
    g = one_step(lambda request: interrupt("Sure?"))
    assert "store=" in g.run("x").error
    g.run("x", store=db, run_id="r")
    assert (
        g.run("x", store=db, run_id="r", replies=Reply.reject("No."))["only"].status == "rejected"
    )


def test_a_compiled_graph_resumes_with_a_bare_value():
    graph = one_step(lambda request: interrupt("How many?") + 1).compile(
        checkpointer=InMemorySaver()
    )
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"input": "x"}, config)
    assert graph.invoke(Command(resume=2), config)["answer"] == 3


@pytest.mark.parametrize(("given", "refunds", "told"), REPLIES)
def test_a_users_agent_with_its_own_middleware(server, shop, play, given, refunds, told):
    done, tools = shop
    server.script += [tool_call("look_up", order="A7"), tool_call("refund", "b", amount=40)]
    server.script.append(Act("Done."))
    guard = HumanInTheLoopMiddleware({"refund": True})
    agent = create_agent(server.worker().client, tools, middleware=[guard])
    paused, run = play(one_step(Worker("agent", agent, price=(1e6, 1e6))), given)
    assert "refund" in json.dumps(asked(paused))
    assert (run.answer, done) == ("Done.", [("look_up", "A7"), *refunds])
    assert len(server.seen) == 3 and run.cost_usd == 45 and told in server.seen[2].prompt


def test_a_fork_takes_over_a_waiting_tool_call(server, shop, db):
    done, tools = shop
    server.script += [both_tools(), Act("Done.")]
    g = one_step(server.worker(tools=tools, approve_tools=["refund"]))
    g.run("x", store=db, run_id="old")
    assert g.run("x", store=db, fork="old", replies=Reply.approve()).answer == "Done."
    assert done == [("look_up", "A7"), ("refund", 40)] and len(server.seen) == 2


def test_deps_reach_functions_tools_and_child_graphs_and_are_not_stored(server, db):
    def by_name(deps: Annotated[dict, InjectedToolArg]) -> str:
        """Read the key."""
        return deps["secret"][:2]

    def by_runtime(runtime: ToolRuntime) -> str:
        """Read it too."""
        return runtime.context["secret"][:3]

    server.script += [tool_call("by_name", deps={"secret": "forged"}), tool_call("by_runtime")]
    g = Graph()
    agent = g.call("agent", server.worker(tools=[by_name, by_runtime]))
    g.finish(g.call("child", one_step(lambda request: len(request.deps["secret"])), needs=agent))
    deps = {"secret": "opensesame"}
    run = g.run("x", store=db, deps=deps)
    assert [call.output for call in run["agent"].tool_calls] == ["op", "ope"] and run.answer == 10
    assert "deps" not in json.dumps(server.seen[0].body)
    assert not any(b"opensesame" in file.read_bytes() for file in Path(db).parent.iterdir())
    assert g.compile(deps=deps).invoke({"input": "x"})["answer"] == 10


def test_a_functions_own_graph_keeps_its_own_thread(server):
    agent = create_agent(server.worker().client, checkpointer=InMemorySaver())

    def chat(request):
        states = [
            agent.invoke({"messages": text}, {"configurable": {"thread_id": "t"}}) for text in "ab"
        ]
        return [len(state["messages"]) for state in states]

    assert [one_step(chat).run("x").answer for _ in range(2)] == [[2, 4], [6, 8]]

"""`compile()`: a graph that LangGraph drives, alone or as a node of a user's own."""

from typing import Any, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command

from tests.engine.kit import DIME, FULL, Scripted, Tally, joined, one_step, say, side_by_side
from tests.engine.test_approvals import echo, two_approvals
from topoloom import Graph, InputError, Orchestrator, Run, Terminator, Worker, WorkerCall

THREAD = {"configurable": {"thread_id": "t"}}


class Theirs(TypedDict, total=False):
    input: Any
    answer: Any
    status: str


@pytest.fixture(params=["alone", "nested", "nested on sqlite"])
def app_of(request, db):
    """Compiles a team with a checkpointer of its own, or under a parent that has one."""

    def app(team):
        if request.param == "alone":
            return team.compile(saver)
        parent = StateGraph(Theirs).add_node("team", team.compile()).add_edge(START, "team")
        return parent.compile(saver)

    with SqliteSaver.from_conn_string(str(db)) as on_disk:
        saver = on_disk if "sqlite" in request.param else InMemorySaver()
        yield app


def asked(state):
    interrupts = state.get("__interrupt__", ())
    return {approval["id"]: each.id for each in interrupts for approval in each.value["approvals"]}


def test_it_is_a_langgraph_graph_that_shows_the_user_s_edges(schedule):
    g = Graph(schedule=schedule)
    draft = g.call("draft", joined, needs=[g.call("a", say("a")), g.call("b", say("b"))])
    g.finish(g.verify("check", say(True), of=draft))
    app = g.compile()
    assert isinstance(app, CompiledStateGraph)
    edges = {(e.source, e.target) for e in app.get_graph().edges if "__" not in e.source + e.target}
    assert edges == {
        *[("a", "draft"), ("b", "draft")],
        *[("draft", "check"), ("check", "draft"), ("check", "finish")],
    }
    state = app.invoke({"input": ""})
    assert set(state) == {"answer", "status", "run"}
    assert Run.model_validate(state["run"]).answer == state["answer"] == "a+b"


async def test_it_runs_async_in_batches_and_streams_updates():
    app = one_step(lambda request: request.input * 2).compile()
    states = await app.abatch([{"input": n} for n in range(5)])
    assert [state["answer"] for state in states] == [0, 2, 4, 6, 8]
    updates = [name async for update in app.astream({"input": 1}) for name in update]
    assert updates[-2:] == ["only", "finish"]


def test_it_keeps_to_its_cap(server, schedule):
    server.default = lambda body: FULL
    app = side_by_side(server.worker(**DIME), 6).compile(schedule=schedule, budget_usd=0.25)
    assert (app.invoke({"input": ""})["status"], len(server.seen)) == ("over_budget", 2)


def test_a_state_with_no_input_is_refused():
    with pytest.raises(InputError, match='"input"'):
        one_step(echo).compile().invoke({"question": "?"})


def test_a_thread_that_is_used_again_starts_a_new_run(app_of, schedule):
    g = Graph(schedule=schedule)
    g.finish(g.call("echo", echo))
    app = app_of(g)
    assert [app.invoke({"input": text}, THREAD)["answer"] for text in "ab"] == ["a", "b"]


def test_approvals_are_interrupts_and_nothing_runs_twice(app_of, schedule):
    app = app_of(two_approvals(ran := Tally(), schedule))
    waiting = asked(app.invoke({"input": ""}, THREAD))
    assert set(waiting) == {"pay", "mail"}
    waiting = asked(app.invoke(Command(resume={waiting["pay"]: "approve"}), THREAD))
    assert set(waiting) == {"mail"} and ran["pay"] == 1
    waiting = asked(app.invoke(Command(resume={waiting["mail"]: "perhaps"}), THREAD))
    state = app.invoke(Command(resume={waiting["mail"]: True}), THREAD)
    assert (state["status"], state["answer"]) == ("answered", "pay+mail+later")
    assert set(ran.values()) == {1}


def test_approvals_inside_a_loop(app_of, schedule):
    ran, g = Tally(), Graph(schedule=schedule)
    draft = g.call("draft", ran.step("draft", lambda r: f"v{r.attempt}"), approve="after")
    g.finish(g.verify("check", lambda request: request.attempt == 3, of=draft))
    app = app_of(g)
    state, seen = app.invoke({"input": ""}, THREAD), []
    while waiting := asked(state):
        seen += waiting
        state = app.invoke(Command(resume="approve"), THREAD)
    assert (seen, state["answer"], ran["draft"]) == (["draft", "draft#2", "draft#3"], "v3", 3)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ("approve", ("answered", "q")),
        ("reject", ("failed", None)),
        ({"action": "edit", "value": "new"}, ("answered", "new")),
    ],
)
def test_each_kind_of_reply(app_of, answer, outcome):
    app = app_of(one_step(echo, approve=True))
    app.invoke({"input": "q"}, THREAD)
    state = app.invoke(Command(resume=answer), THREAD)
    assert (state["status"], state["answer"]) == outcome


@pytest.mark.parametrize("action", ["approve", "reject", "edit", "edit away a step"])
def test_a_graph_s_whole_plan_waits(app_of, schedule, action):
    ran, g = Tally(), Graph(schedule=schedule, approve_plans=True)
    g.finish(g.call("b", joined, needs=g.call("a", ran.step("a", echo), "{input}")))
    app = app_of(g)
    assert list(asked(app.invoke({"input": "q"}, THREAD))) == ["@plan1"] and not ran
    answer = action
    if action.startswith("edit"):
        plan = g.plan.edit("a", instruction="{input}!")
        if "away" in action:
            plan = plan.model_copy(update={"nodes": (plan.nodes[0], Terminator(needs=["a"]))})
        answer = {"action": "edit", "value": plan.model_dump(mode="json")}
    state = app.invoke(Command(resume=answer), THREAD)
    if "away" in action:
        assert list(asked(state)) == ["@plan1"] and not ran
        state = app.invoke(Command(resume="approve"), THREAD)
    assert state["answer"] == {"reject": None, "edit": "q!"}.get(action, "q")
    assert state["status"] == ("failed" if action == "reject" else "answered")


def test_a_policy_s_turns_wait_one_by_one(app_of):
    turns = [[WorkerCall(id=name, worker="w")] for name in "ab"]
    policy, ran = Scripted(*turns, [Terminator(needs=["b"])]), Tally()
    app = app_of(Orchestrator([Worker("w", ran.step("w"))], policy, approve_plans=True))
    state, seen = app.invoke({"input": ""}, THREAD), []
    while waiting := asked(state):
        seen += waiting
        state = app.invoke(Command(resume="approve"), THREAD)
    assert (seen, state["answer"], policy.asked, ran["w"]) == (["@plan1", "@plan2"], "w", 3, 2)


def test_a_policy_s_step_waits(app_of):
    policy = Scripted([WorkerCall(id="a", worker="w", approve="after")], [Terminator(needs=["a"])])
    app = app_of(Orchestrator([Worker("w", (ran := Tally()).step("w"))], policy))
    assert list(asked(app.invoke({"input": ""}, THREAD))) == ["a"]
    assert app.invoke(Command(resume="approve"), THREAD)["answer"] == "w" and ran["w"] == 1


def test_time_travel_runs_the_later_steps_again():
    ran, g = Tally(), Graph(schedule="lockstep")
    g.finish(g.call("b", ran.step("b", lambda _: ran["b"]), needs=g.call("a", ran.step("a"))))
    app = g.compile(InMemorySaver())
    assert app.invoke({"input": ""}, THREAD)["answer"] == 1
    before_b = next(past for past in app.get_state_history(THREAD) if past.next == ("b",))
    assert app.invoke(None, before_b.config)["answer"] == 2
    assert ran == {"a": 1, "b": 2}

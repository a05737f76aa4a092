"""A compiled graph's state, traces, breakpoints, updates and time travel."""

import random
from collections import Counter

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from tests.engine.kit import DIME, FULL, Scripted, Tally, broken, joined, one_step, say
from tests.engine.test_compiled import THREAD, Theirs, asked
from tests.engine.test_scheduler_properties import build, random_units, reference
from topoloom import Graph, InputError, Orchestrator, Run, Terminator, Worker, WorkerCall


@pytest.fixture(params=["memory", "sqlite"])
def saver(request, db):
    with SqliteSaver.from_conn_string(str(db)) as on_disk:
        yield on_disk if request.param == "sqlite" else InMemorySaver()


def appending(ran, name):
    return ran.step(name, lambda r: f"{joined(r) or r.input}>{name}")


def chain(ran, schedule="lockstep"):
    g, last = Graph(schedule=schedule), ()
    for name in ("s0", "s1", "s2"):
        last = g.call(name, appending(ran, name), needs=last)
    g.finish(last)
    return g


def diamond(ran, **options):
    g = Graph(schedule="lockstep")
    top = g.call("top", appending(ran, "top"))
    left = g.call("left", appending(ran, "left"), needs=top)
    right = g.call("right", appending(ran, "right"), needs=top, **options)
    g.finish(g.call("join", ran.step("join", joined), needs=[left, right]))
    return g


def test_updates_and_the_state_show_each_step_s_inputs_and_result(schedule):
    app = chain(Tally(), schedule).compile(InMemorySaver())
    updates = {k: v for update in app.stream({"input": "q"}, THREAD) for k, v in update.items()}
    assert updates["s1"] == {
        "results": {"s1": "q>s0>s1"},
        "steps": {"s1": {"status": "done", "inputs": {"s0": "q>s0"}}},
    }
    state = app.get_state(THREAD).values
    assert set(state) == {"input", "results", "steps", "answer", "status", "run"}
    assert state["results"] == {
        "s0": "q>s0",
        "s1": "q>s0>s1",
        "s2": "q>s0>s1>s2",
        "finish": "q>s0>s1>s2",
    }


def test_a_failure_and_a_loop_s_last_draft_are_in_the_state(schedule):
    g = Graph(schedule=schedule)
    check = g.verify("check", lambda r: r.attempt == 2, of=g.call("draft", lambda r: r.attempt))
    g.finish(check, g.call("bad", broken))
    *_, state = g.compile().stream({"input": ""}, stream_mode="values")
    assert state["results"] == {"draft": 2, "check": 2, "bad": None, "finish": 2}
    assert "it broke" in state["steps"]["bad"]["error"]


def test_a_new_run_in_a_thread_starts_with_no_results():
    app = chain(Tally()).compile(InMemorySaver())
    app.invoke({"input": "old"}, THREAD)
    app.invoke({"input": "new"}, THREAD, interrupt_after=["s0"])
    state = app.get_state(THREAD).values
    assert (state["results"], state["status"], state["answer"]) == (
        {"s0": "new>s0"},
        "running",
        None,
    )


def test_a_graph_around_it_keeps_its_own_results():
    class WithResults(Theirs):
        results: list

    parent = StateGraph(WithResults).add_node("team", chain(Tally()).compile())
    app = parent.add_edge(START, "team").compile()
    assert app.invoke({"input": "q", "results": ["mine"]})["results"] == ["mine"]


class Spans(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.names, self.inputs, self.outputs, self.order = {}, {}, {}, []

    def on_chain_start(self, serialized, inputs, *, run_id, name=None, **_):
        self.names[run_id], self.inputs[name] = name, inputs
        self.order.append(f"start {name}")

    def on_chain_end(self, outputs, *, run_id, **_):
        self.outputs[self.names[run_id]] = outputs


@pytest.mark.parametrize("compiled", [False, True])
def test_a_trace_shows_each_step_s_inputs_and_result(schedule, compiled):
    g, config = chain(Tally(), schedule), {"callbacks": [spans := Spans()]}
    g.compile().invoke({"input": "q"}, config) if compiled else g.run("q", config=config)
    assert spans.inputs["s1"] == {"input": "q", "results": {"s0": "q>s0"}}
    assert spans.outputs["s1"]["results"] == {"s1": "q>s0>s1"}
    assert spans.order.count("start s1") == 1
    assert '"kind"' not in repr([spans.inputs, spans.outputs])  # no line of the journal


@pytest.mark.parametrize("given_to", ["compile", "invoke"])
@pytest.mark.parametrize("point", [{"interrupt_before": ["s2"]}, {"interrupt_after": ["s1"]}])
def test_a_breakpoint_stops_where_it_says(saver, point, given_to):
    app = chain(ran := Tally()).compile(saver, **point if given_to == "compile" else {})
    app.invoke({"input": "q"}, THREAD, **point if given_to == "invoke" else {})
    assert (app.get_state(THREAD).next, ran) == (("s2",), {"s0": 1, "s1": 1})
    assert app.invoke(None, THREAD)["answer"] == "q>s0>s1>s2" and set(ran.values()) == {1}


def test_under_eager_each_is_refused_with_the_remedy_and_nothing_is_lost():
    g, remedy = one_step((ran := Tally()).step("a"), approve=True), 'schedule="lockstep"'
    with pytest.raises(InputError, match=remedy):
        g.compile(InMemorySaver(), interrupt_before=["only"])
    app = g.compile(InMemorySaver())
    with pytest.raises(InputError, match=remedy):
        app.invoke({"input": ""}, THREAD, interrupt_after=["only"])
    app.invoke({"input": ""}, THREAD)
    with pytest.raises(InputError, match=remedy):
        app.with_config(tags=["copied"]).update_state(THREAD, {"input": "x"})
    assert app.invoke(Command(resume="approve"), THREAD)["answer"] == "a" and ran["a"] == 1


def test_under_eager_time_travel_runs_the_whole_plan_again():
    app = chain(ran := Tally(), "eager").compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD)
    before = next(past for past in app.get_state_history(THREAD) if "s0" in past.next)
    assert app.invoke(None, before.config)["answer"] == "q>s0>s1>s2" and set(ran.values()) == {2}


@pytest.mark.parametrize(
    ("values", "as_node", "following", "answer", "runs"),
    [
        ({"results": {"s1": "new"}}, None, "s2", "new>s2", [1, 1, 1]),
        ({"results": {"s1": "new"}}, "s1", "s2", "new>s2", [1, 1, 1]),
        ({"results": {"s0": "new"}}, None, "s2", "q>s0>s1>s2", [1, 1, 1]),
        ({"results": {"s0": "new"}}, "s0", "s1", "new>s1>s2", [1, 2, 1]),
        ({"results": {"s2": "new"}}, "s2", "finish", "new", [1, 1, 0]),
        ({"results": {"s2": "new"}}, None, "s2", "q>s0>s1>s2", [1, 1, 1]),
        (None, None, "s2", "q>s0>s1>s2", [1, 1, 1]),
    ],
)
def test_update_state_at_a_breakpoint(saver, values, as_node, following, answer, runs):
    app = chain(ran := Tally()).compile(saver)
    app.invoke({"input": "q"}, THREAD, interrupt_before=["s2"])
    app.update_state(THREAD, values, as_node)
    assert app.get_state(THREAD).next == (following,)
    state = app.invoke(None, THREAD)
    assert (state["status"], state["answer"]) == ("answered", answer)
    assert [ran[f"s{n}"] for n in range(3)] == runs


async def test_updates_can_be_async_and_follow_one_another():
    app = chain(Tally()).compile(InMemorySaver())
    await app.ainvoke({"input": "q"}, THREAD, interrupt_before=["s2"])
    for text in ("first", "second"):
        await app.aupdate_state(THREAD, {"results": {"s1": text}})
    run = Run.model_validate((await app.ainvoke(None, THREAD))["run"])
    assert (run.answer, run["s1"].edited, run["s0"].edited) == ("second>s2", True, False)


def test_a_command_can_carry_the_update():
    app = chain(Tally()).compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD, interrupt_before=["s2"])
    assert app.invoke(Command(update={"results": {"s1": "new"}}), THREAD)["answer"] == "new>s2"


def test_the_input_can_be_updated():
    app = chain(Tally()).compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD, interrupt_before=["s0"])
    app.update_state(THREAD, {"input": "new"})
    assert app.invoke(None, THREAD)["answer"] == "new>s0>s1>s2"


def test_a_new_thread_can_begin_in_the_middle():
    app = chain(ran := Tally()).compile(InMemorySaver())
    app.update_state(THREAD, {"input": "q", "results": {"s1": "given"}}, as_node="s1")
    assert app.invoke(None, THREAD)["answer"] == "given>s2" and ran == {"s2": 1}


def test_going_back_with_an_update_makes_a_branch_and_leaves_the_first(saver):
    app = diamond(ran := Tally()).compile(saver)
    app.invoke({"input": "q"}, THREAD)
    first = app.get_state(THREAD).config
    past = next(each for each in app.get_state_history(THREAD) if "left" in each.next)
    branch = app.update_state(past.config, {"results": {"top": "new"}})
    assert app.invoke(None, branch)["answer"] == "new>left+new>right"
    assert ran == {"top": 1, "left": 2, "right": 2, "join": 2}
    assert app.get_state(first).values["answer"] == "q>top>left+q>top>right"


def test_one_branch_of_a_join_can_be_run_again_and_its_cost_is_kept(server):
    server.default = lambda body: FULL
    g, model = Graph(schedule="lockstep"), server.worker(**DIME)
    left = g.call("left", one_step(model), needs=g.call("first", say("a")))
    g.finish(g.call("join", joined, needs=[left, g.call("right", model)]))
    app = g.compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD)
    app.update_state(THREAD, {"results": {"first": "b"}}, as_node="first")
    run = Run.model_validate(app.invoke(None, THREAD)["run"])
    assert (run.status, run.cost_usd, server.seen[-1].prompt) == ("answered", 0.3, "b")


def test_an_update_while_an_approval_waits_loses_no_work(saver):
    app = diamond(ran := Tally(), approve="after").compile(saver)
    app.invoke({"input": "q"}, THREAD)
    app.update_state(THREAD, {"results": {"left": "new"}}, as_node="left")
    assert list(asked(app.invoke(None, THREAD))) == ["right"]
    assert app.invoke(Command(resume="approve"), THREAD)["answer"] == "new+q>top>right"
    assert set(ran.values()) == {1}


def test_a_paused_step_that_read_an_edited_result_starts_again():
    app = diamond(ran := Tally(), approve="after").compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD)
    app.update_state(THREAD, {"results": {"top": "new"}})
    app.invoke(None, THREAD)
    assert app.invoke(Command(resume="approve"), THREAD)["answer"].endswith("+new>right")
    assert ran["right"] == 2


def test_a_draft_can_be_replaced_after_its_loop_has_run():
    seen, g = [], Graph(schedule="lockstep")

    def judge(request):
        seen.append(request.inputs["draft"])
        return request.inputs["draft"] != "v1"

    g.finish(g.verify("check", judge, of=g.call("draft", lambda r: f"v{r.attempt}")))
    app = g.compile(InMemorySaver())
    assert app.invoke({"input": ""}, THREAD)["answer"] == "v2"
    app.update_state(THREAD, {"results": {"draft": "mine"}}, as_node="draft")
    assert (app.invoke(None, THREAD)["answer"], seen) == ("mine", ["v1", "v2", "mine"])


class Point(BaseModel):
    x: int


@pytest.mark.parametrize(
    ("results", "words"), [({"pont": {}}, "Did you mean 'point'"), ({"point": "?"}, "its type")]
)
def test_a_bad_update_is_refused_and_changes_nothing(results, words):
    g = Graph(schedule="lockstep")
    point = g.call("point", say({"x": 1}), output=Point)
    g.finish(g.call("x", lambda request: request.inputs["point"].x, needs=point))
    app = g.compile(InMemorySaver(), interrupt_before=["x"])
    app.invoke({"input": ""}, THREAD)
    with pytest.raises(InputError, match=words):
        app.update_state(THREAD, {"results": results})
    app.update_state(THREAD, {"results": {"point": Point(x=7)}})
    assert app.invoke(None, THREAD)["answer"] == 7


def test_a_subgraph_s_state_is_updated_through_its_parent(saver):
    inner = chain(ran := Tally()).compile(interrupt_before=["s2"])
    app = StateGraph(Theirs).add_node("team", inner).add_edge(START, "team").compile(saver)
    app.invoke({"input": "q"}, THREAD)
    below = app.get_state(THREAD, subgraphs=True).tasks[0].state
    assert (below.next, below.values["results"]["s1"]) == (("s2",), "q>s0>s1")
    app.update_state(below.config, {"results": {"s1": "new"}})
    assert app.invoke(None, THREAD)["answer"] == "new>s2" and set(ran.values()) == {1}


def test_a_policy_s_results_can_be_edited_between_turns():
    turns = [WorkerCall(id="a", worker="w")], [WorkerCall(id="b", worker="w", needs=["a"])]
    policy = Scripted(*turns, [Terminator(needs=["b"])])
    app = Orchestrator([Worker("w", lambda r: r.prompt + "!")], policy).compile(InMemorySaver())
    app.invoke({"input": "q"}, THREAD, interrupt_after=["execute"])
    assert app.get_state(THREAD).values["results"] == {"a": "q!"}
    app.update_state(THREAD, {"results": {"a": "new"}})
    assert (app.invoke(None, THREAD)["answer"], policy.asked) == ("new!", 3)


@pytest.mark.parametrize("seed", range(20))
def test_stepping_through_a_random_graph_with_updates_that_change_nothing(seed):
    rng, ran = random.Random(seed), Counter()
    units = random_units(rng)
    g = build(units, "lockstep", rng, ran)
    app = g.compile(InMemorySaver(), interrupt_after="*")
    app.invoke({"input": ""}, THREAD)
    while (snapshot := app.get_state(THREAD)).next:
        app.invoke(None, THREAD)
    assert ran == reference(units)[1]
    # From any step, what follows runs again and ends the same.
    app.update_state(THREAD, None, as_node=rng.choice([*g.plan.by_id][:-1]))
    while app.get_state(THREAD).next:
        state = app.invoke(None, THREAD)
    assert (state["status"], state["answer"]) == (
        snapshot.values["status"],
        snapshot.values["answer"],
    )

"""What a graph does with its steps, under both schedules."""

import asyncio
import threading

import pytest
from pydantic import BaseModel

from tests.engine.kit import Scripted, Tally, broken, joined, one_step, say
from topoloom import (
    Graph,
    Orchestrator,
    Plan,
    RunError,
    SelfCall,
    Terminator,
    Verdict,
    Worker,
    WorkerCall,
)


def test_a_join_of_a_short_and_a_long_branch_runs_once(schedule):
    ran, g = Tally(), Graph(schedule=schedule)
    short = g.call("short", say("s"))
    long = g.call("l3", joined, needs=g.call("l2", joined, needs=g.call("l1", say("l"))))
    g.finish(g.call("join", ran.step("join", joined), needs=[short, long]))
    run = g.run("")
    assert (run.status, run.answer, run.topology, ran["join"]) == ("answered", "s+l", "tree", 1)


@pytest.mark.parametrize(("said", "taken", "other"), [("a", "A", "B"), (" B. ", "B", "A")])
def test_a_join_runs_after_one_of_two_branches(schedule, said, taken, other):
    g = Graph(schedule=schedule)
    pick = g.call("pick", say(said))
    branches = [g.call(name, say(name), when=pick.equals(name.lower())) for name in "AB"]
    g.finish(g.call("join", joined, needs=branches))
    run = g.run("")
    assert (run.status, run.answer, run[other].status) == ("answered", taken, "skipped")


def test_a_run_that_takes_no_branch_has_failed():
    g = Graph()
    g.finish(g.call("a", say("a"), when=g.call("pick", say("neither")).equals("a")))
    run = g.run("")
    assert run.status == "failed" and "No branch" in run.error


def test_a_step_does_not_wait_for_one_that_it_does_not_need():
    c_started, g = threading.Event(), Graph()
    slow = g.call("b", lambda request: c_started.wait(30))
    c = g.call("c", lambda request: c_started.set(), needs=g.call("a", say("a")))
    g.finish(g.call("join", lambda request: request.inputs["b"], needs=[slow, c]))
    assert g.run("").answer is True


def test_two_graphs_run_side_by_side_as_workers(schedule):
    upper, twice = one_step(lambda r: r.input.upper()), one_step(lambda r: r.input * 2)
    g = Graph(schedule=schedule)
    g.finish(g.call("join", joined, needs=[g.call("upper", upper), g.call("twice", twice)]))
    run = g.run("ab")
    assert run.answer == "AB+abab"
    assert run["upper"].child.answer == "AB"


def test_thirty_sync_functions_wait_together(schedule):
    together, g = threading.Barrier(30, timeout=60), Graph(schedule=schedule)
    steps = [g.call(f"s{n}", lambda request: together.wait()) for n in range(30)]
    g.finish(g.call("count", lambda request: len(request.inputs), needs=steps))
    assert g.run("").answer == 30


def drafts(schedule, passes_at, retries, ran):
    g = Graph(schedule=schedule)
    facts = g.call("facts", ran.step("facts"))
    draft = g.call("draft", ran.step("draft", lambda r: f"v{r.attempt}({r.feedback})"), needs=facts)
    judge = lambda r: Verdict(r.attempt >= passes_at, f"fix {r.attempt}")  # noqa: E731
    return g, draft, g.verify("check", judge, of=draft, retries=retries)


def test_a_verifier_fails_twice_and_then_passes(schedule):
    g, _, check = drafts(schedule, 3, 2, ran := Tally())
    g.finish(check)
    run = g.run("")
    assert (run.status, run.answer, run.topology) == ("answered", "v3(fix 2)", "cyclic")
    assert ran == {"facts": 1, "draft": 3}


def test_a_verifier_that_never_passes_stops_with_the_last_draft(schedule):
    g, _, check = drafts(schedule, 99, 1, Tally())
    g.finish(g.call("publish", joined, needs=check))
    run = g.run("")
    assert (run.status, run.answer) == ("unverified", "v2(fix 1)")
    with pytest.raises(RunError, match=r"unverified.*'check' did not pass: fix 2"):
        run.raise_for_status()


def test_a_reader_outside_a_loop_never_sees_a_rejected_draft(schedule):
    g, draft, check = drafts(schedule, 2, 2, ran := Tally())
    reader = g.call("reader", ran.step("reader", joined), needs=draft)
    g.finish(g.call("both", joined, needs=[reader, check]))
    assert g.run("").answer == "v2(fix 1)+v2(fix 1)"
    assert ran["reader"] == 1


def test_a_branch_on_a_failed_check_can_still_answer(schedule):
    g, _, check = drafts(schedule, 99, 0, Tally())
    keep = g.call("keep", joined, needs=check, when=check.passed)
    g.finish(keep, g.call("mend", say("mended"), needs=check, when=check.failed))
    run = g.run("")
    assert (run.status, run.answer) == ("answered", "mended")


def test_redo_goes_back_further_and_loops_nest(schedule):
    ran, g = Tally(), Graph(schedule=schedule)
    outline = g.call("outline", ran.step("outline"))
    draft = g.call("draft", ran.step("draft"), needs=outline)
    inner = g.verify("inner", lambda r: r.attempt % 2 == 0, of=draft)
    g.finish(g.verify("outer", lambda r: r.attempt == 2, of=inner, redo=outline))
    assert g.run("").status == "answered"
    assert ran == {"outline": 2, "draft": 4}


def test_feedback_is_never_empty_on_a_retry():
    g = Graph()
    draft = g.call("draft", lambda request: request.feedback)
    g.finish(g.verify("check", lambda request: request.attempt > 1, of=draft))
    assert "did not pass" in g.run("").answer


def test_a_failure_blocks_what_needs_it_and_nothing_else(schedule):
    g = Graph(schedule=schedule)
    g.finish(g.call("join", joined, needs=[g.call("bad", broken), g.call("good", say("g"))]))
    run = g.run("")
    assert (run.status, run.answer) == ("failed", None)
    assert [run[s].status for s in ("bad", "good", "join")] == ["failed", "done", "blocked"]
    assert "'bad'" in run.error and "it broke" in run.error


def test_a_fan_out_runs_its_items_together_and_keeps_their_order(schedule):
    together, g = threading.Barrier(5, timeout=60), Graph(schedule=schedule)
    numbers = g.call("numbers", lambda request: list(range(request.input)))
    square = lambda request: (together.wait(), request.item**2)[1]  # noqa: E731
    g.finish(g.call("square", square, over=numbers))
    assert g.run(5).answer == [0, 1, 4, 9, 16]
    assert g.run(0).answer == []


@pytest.mark.parametrize(
    "text", ['["a", "b"]', '```json\n["a", "b"]\n```', "Here:\n1. a\n2. b", "- a\n\n- b", "a\nb"]
)
def test_a_fan_out_reads_a_list_that_a_model_wrote(text):
    g = Graph()
    g.finish(g.call("each", lambda request: request.item, over=g.call("list", say(text))))
    assert g.run("").answer == ["a", "b"]


def test_too_many_items_are_refused_before_any_runs():
    ran, g = Tally(), Graph()
    g.finish(g.call("each", ran.step("each"), over=g.call("list", say([1, 2, 3])), max_items=2))
    run = g.run("")
    assert run.status == "failed" and "max_items" in run.error and not ran


@pytest.mark.parametrize(
    ("answers", "settings", "winner"),
    [
        (["a", " b", "b "], {}, " b"),
        (["a", "b"], {}, "a"),
        (["a", "b", "b"], {"weights": [3, 1, 1]}, "a"),
        (["b", "A", "a"], {"key": str.lower}, "A"),
        (["5", "-5", "-5"], {}, "-5"),
        (["15", "1.5", "1.5"], {}, "1.5"),
        ([ValueError, ValueError, "c"], {}, "c"),
    ],
)
def test_votes(answers, settings, winner):
    g = Graph()
    steps = [g.call(str(n), broken if a is ValueError else say(a)) for n, a in enumerate(answers)]
    g.finish(steps, **settings)
    run = g.run("")
    assert (run.status, run.answer) == ("answered", winner)


@pytest.mark.parametrize("stored", [False, True])
def test_a_wide_fan_out_still_has_every_slow_item_under_way_at_once(stored, tmp_path):
    everyone = asyncio.Barrier(300)

    async def meet(request):
        await asyncio.wait_for(everyone.wait(), 60)
        return request.item

    g = Graph()
    g.finish(g.call("each", meet, over=g.call("rows", lambda request: [*range(300)])))
    assert g.run("", store=tmp_path / "runs.db" if stored else None).answer == [*range(300)]


def test_the_items_of_a_fan_out_vote_though_one_failed():
    g = Graph()
    each = g.call("each", lambda r: 6 // r.item % 2, over=g.call("list", say([1, 0, 2, 6])))
    g.finish(each, vote=True)
    assert g.run("").answer == 1


def summing(schedule="eager"):
    g = Graph("sum", schedule=schedule)
    small = g.call("small", lambda r: len(r.input) == 1)
    leaf = g.call("leaf", lambda r: r.input[0], when=small.equals(True))
    split = lambda r: [r.input[: len(r.input) // 2], r.input[len(r.input) // 2 :]]  # noqa: E731
    parts = g.recurse("parts", over=g.call("halves", split, when=small.equals(False)))
    g.finish(leaf, g.call("add", lambda r: sum(r.inputs["parts"]), needs=parts))
    return g


def test_recursion(schedule):
    run = summing(schedule).run(list(range(8)))
    assert (run.status, run.answer) == ("answered", 28)
    assert sorted(each.depth for each in run.walk()) == [0, 1, 1, *[2] * 4, *[3] * 8]


def test_a_policy_that_always_recurses_stops_at_the_limit():
    policy = Scripted([SelfCall(id="again", instruction="{input}!"), Terminator(needs=("again",))])
    run = Orchestrator([Worker("w", say(""))], policy).run("go", max_depth=2)
    assert (run.status, run.answer) == ("limit", "go!!!") and "max_depth" in run.error


def test_a_policy_that_never_finishes_gives_its_best_answer():
    policy = Scripted([WorkerCall(id="try", worker="w")])
    run = Orchestrator([Worker("w", say("so far"))], policy).run("", max_turns=3)
    assert (run.status, run.answer, len(run.turns)) == ("limit", "so far", 3)


def test_a_later_turn_reads_an_earlier_one():
    policy = Scripted(
        [WorkerCall(id="first", worker="w", instruction="one")],
        [WorkerCall(id="second", worker="w", instruction="{first} two", needs=("first",))],
        [Terminator(needs=("second",))],
    )
    run = Orchestrator([Worker("w", lambda request: request.prompt)], policy).run("")
    assert run.answer == "one\n\n## Input\n two"


def test_a_policy_s_bad_plan_is_data():
    run = Orchestrator([Worker("w", say(""))], Scripted([WorkerCall(id="a", worker="x")])).run("")
    assert run.status == "failed" and "unknown worker 'x'" in run.error


class Point(BaseModel):
    x: int


def test_typed_results_reach_functions_and_the_caller_as_objects():
    g = Graph()
    point = g.call("point", say('Sure!\n```json\n{"x": "2",}\n```'), output=Point)
    g.finish(g.call("next", lambda r: {"x": r.inputs["point"].x + 1}, needs=point, output=Point))
    run = g.run("")
    assert run.answer == Point(x=3)
    assert run.from_json(run.to_json()).answer == {"x": 3}


def test_a_result_that_cannot_be_recorded_fails_its_step():
    run = one_step(say(object())).run("")
    assert run.status == "failed" and "cannot be recorded" in run.error


def test_a_function_cannot_change_what_another_reads():
    g = Graph(schedule="lockstep")
    source = g.call("source", say([1]))
    spoil = g.call("spoil", lambda r: r.inputs["source"].append(2), needs=source)
    g.finish(g.call("read", lambda r: r.inputs["source"], needs=[source, spoil]))
    assert g.run("").answer == [1]


def test_results_are_never_read_as_templates():
    g = Graph()
    sly = g.call("sly", say("{input} {0.__class__} {{x}}"))
    g.finish(g.call("show", lambda request: request.instruction, "<{sly}> {{ok}}", needs=sly))
    assert g.run("secret").answer == "<{input} {0.__class__} {{x}}> {ok}"


@pytest.mark.parametrize("name", ["a:b|c", "__end__", "__launch__", "input", "é 中 %3A", "finish"])
def test_any_printable_text_names_a_step(schedule, name):
    g = Graph(schedule=schedule)
    g.finish(g.call("after", joined, needs=g.call(name, say("x"))))
    assert g.run("").answer == g.compile().invoke({"input": ""})["answer"] == "x"


def test_a_subtask_goes_to_the_cheapest_capable_worker():
    pool = [
        Worker(name, say(name), price=(price, price), capabilities=able)
        for name, price, able in [("dear", 9, ["law"]), ("fair", 2, ["law"]), ("cheap", 1, [])]
    ]
    g = Graph(workers=pool)
    steps = [g.subtask("any", "Do"), g.subtask("law", "Do", capabilities=["law"])]
    g.finish(g.call("join", joined, needs=steps))
    assert g.run("").answer == "cheap+fair"


def test_a_router_answers_a_subtask_in_a_child_run():
    calls = [WorkerCall(id=name, worker=name) for name in "abc"]
    router = Scripted([*calls, Terminator(needs=tuple("abc"))])
    g = Graph(workers=[Worker(n, say(a)) for n, a in zip("abc", "xyy", strict=True)], router=router)
    g.finish(g.subtask("task", "Solve {input}"))
    run = g.run("it")
    assert (run.answer, run["task"].child.input) == ("y", "Solve it")


def test_a_plan_goes_through_json_and_is_bound_again():
    def make(request):
        return {"x": 1}

    plan = one_step(make, output=Point).plan
    again = Plan.from_json(plan.to_json())
    assert again == plan
    assert Graph.from_plan(again, bind=[make, Point]).run("").answer == Point(x=1)
    assert Plan.from_json(summing().plan.to_json()) == summing().plan


async def test_run_works_in_a_running_loop_and_from_threads():
    g = one_step(lambda request: request.input * 2)
    assert g.run(1).answer == (await g.arun(1)).answer == 2
    runs = await asyncio.gather(*(asyncio.to_thread(g.run, n) for n in range(8)))
    assert [run.answer for run in runs] == [2 * n for n in range(8)]


def test_an_async_function_may_call_run():
    inner = one_step(say("inner"))

    async def blocking(request):
        return inner.run("").answer

    assert one_step(blocking).run("").answer == "inner"


def test_stream_gives_steps_then_tokens_then_the_record(server):
    model, g = server.worker(), Graph()
    g.finish(g.call("last", model, "two", needs=g.call("first", model, "one")))
    events = list(g.stream("q"))
    assert [(e.kind, e.step) for e in events if e.kind != "token"] == [
        ("decided", ""),
        *[(kind, step) for step in ("first", "last") for kind in ("started", "settled")],
        ("settled", "finish"),
        ("finished", ""),
    ]
    assert "".join(e.text for e in events if e.final) == events[-1].run.answer

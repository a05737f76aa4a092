"""A fork takes from an old run each step that has not changed, and nothing else."""

import dataclasses
import hashlib
import random
from collections import Counter
from pathlib import Path

import pytest
from pydantic import BaseModel

from tests.engine.kit import DIME, FULL, Tally, broken, one_step, say
from tests.support.fake_openai import Act, tool_call
from topoloom import (
    Decision,
    Graph,
    InputError,
    Orchestrator,
    Plan,
    Reply,
    StoreError,
    Terminator,
    Worker,
    WorkerCall,
    ask,
    load_run,
    reply,
)


@pytest.fixture
def run(db):
    """Runs a graph as `r1`, and each later one as a fork of the last."""
    ids = []

    def run(graph, input="q", **options):
        options.setdefault("fork", ids[-1] if ids else None)
        ids.append(f"r{len(ids) + 1}")
        return graph.run(input, store=db, run_id=ids[-1], **options)

    return run


def brief(model, wording="Write"):
    g = Graph()
    facts, risks = g.call("facts", model, "Facts"), g.call("risks", model, "Risks")
    draft = g.call("draft", model, wording, needs=facts)
    g.finish(g.call("join", model, "Join", needs=[draft, risks]))
    return g


def asked(run):
    return {result.step for result in run.results if result.calls}


def test_an_edited_prompt_runs_again_with_what_reads_it(server, run, db):
    old = run(brief(server.worker()))
    new = run(brief(server.worker(), "Write well"))
    assert (asked(new), new.forked_from, len(server.seen)) == ({"draft", "join"}, "r1", 6)
    assert new["facts"].reused and new["facts"].cost_usd == 0 and not new["draft"].reused
    assert new.answer == brief(server.worker(), "Write well").run("q").answer
    assert (load_run(db, "r1"), load_run(db, "r2")) == (old, new)
    assert asked(run(brief(server.worker(), "Write well"))) == set()  # a fork of the fork


@pytest.mark.parametrize(
    ("change", "again"),
    [
        ({"model": "other"}, True),
        ({"role": "Hm."}, True),
        ({"max_output_tokens": 9}, True),
        ({"name": "renamed"}, False),
        ({"price": (5, 5)}, False),
        ({"fallback": Worker("spare", "openai:x", base_url="http://127.0.0.1:1/v1")}, False),
    ],
)
def test_a_changed_worker_runs_again(server, run, change, again):
    run(one_step(server.worker()))
    assert bool(run(one_step(server.worker(**change))).calls) == again


def test_redo_runs_a_step_again_past_the_cache_and_its_readers_only_if_it_changes(server, run, db):
    g = brief(server.worker())
    run(g, cache=db)
    again = run(g, redo=["facts"], cache=db)
    assert asked(again) == {"facts"} and len(server.seen) == 5
    server.script.append(Act("New facts"))
    assert asked(run(g, redo="facts")) == {"facts", "draft", "join"}


def test_a_function_runs_again_if_its_code_or_anything_it_can_read_has_changed(server, run):
    def graph(function):
        g = Graph()
        source = g.call("source", server.worker(), "Always the same {input.a}")
        g.finish(g.call("f", function, needs=source))
        return g

    assert run(graph(lambda r: r.input["b"]), {"a": 0, "b": 1}).answer == 1
    assert asked(run(graph(lambda r: r.input["b"]), {"a": 0, "b": 1})) == set()
    new = run(graph(lambda r: r.input["b"]), {"a": 0, "b": 2})
    assert (asked(new), new.answer) == ({"f"}, 2)
    assert run(graph(lambda r: -r.input["b"]), {"a": 0, "b": 2}).answer == -2


def test_a_function_runs_again_if_only_its_slice_has_changed(run):
    assert run(one_step(lambda r: r.input[:1]), "abc").answer == "a"
    assert run(one_step(lambda r: r.input[:2]), "abc").answer == "ab"


def test_a_changed_output_type_runs_again(run):
    def typed(kind):
        class Point(BaseModel):
            x: kind

        return one_step(say('{"x": 1}'), output=Point)

    run(typed(int))
    assert not run(typed(int)).calls and run(typed(float)).calls


def test_items_are_found_wherever_they_stand(run):
    ran = Tally()

    def graph(items):
        g = Graph()
        double = ran.step("each", lambda request: request.item * 2)
        g.finish(g.call("each", double, over=g.call("list", say(items))))
        return g

    run(graph(("a", "b", "a")))
    assert run(graph(("c", "a", "a", "a", "b"))).answer == ["cc", "aa", "aa", "aa", "bb"]
    assert ran["each"] == 3 + 2


def test_a_child_graph_is_forked_step_by_step(server, run):
    def paid(run):
        return asked(run["only"].child)

    run(one_step(brief(server.worker())))
    g = one_step(brief(server.worker(), "Write well"))
    assert paid(run(g)) == {"draft", "join"}
    assert paid(run(g, redo=["only/risks"])) == {"risks"}
    assert paid(run(g, redo=["only"])) == {"facts", "risks", "draft", "join"}


def letter(ran, wording="Send", moment="after"):
    g = Graph()
    draft = g.call("draft", ran.step("draft", lambda r: r.prompt), approve=moment)
    send = ran.step("send", lambda r: f"{r.instruction} {r.inputs['draft']}")
    g.finish(g.call("send", send, wording, needs=draft))
    return g


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("given", ["in the old run", "to the store", "to the fork"])
def test_an_approval_is_given_once(run, db, moment, given):
    ran, edit = Tally(), {"draft": Reply.edit("edited")}
    assert run(letter(ran, moment=moment)).status == "paused"
    if given == "in the old run":
        letter(ran, moment=moment).run("q", store=db, run_id="r1", replies=edit)
    if given == "to the store":
        reply(db, "r1", edit)
    new = run(letter(ran, "Post", moment), replies=edit if given == "to the fork" else None)
    assert (new.answer, ran["draft"]) == ("Post edited", 1)


def test_a_fork_of_a_paused_run_pauses_in_the_same_place(run, db):
    run(letter(ran := Tally()))
    assert [each.id for each in run(letter(ran, "Post")).approvals] == ["draft"]
    done = letter(ran, "Post").run("q", store=db, run_id="r2", replies=Reply.approve())
    assert (done.answer, ran["draft"], load_run(db, "r1").status) == ("Post q", 1, "paused")


@pytest.mark.parametrize("change", ["prompt", "function", "redo"])
def test_an_approval_does_not_cover_a_step_that_is_to_run_again(run, db, change):
    g = one_step(say("paid"), "Pay 5", approve=True)
    run(g)
    g.run("q", store=db, run_id="r1", replies=Reply.approve())
    function, wording = say("new" if change == "function" else "paid"), "Pay 5"
    edited = one_step(function, "Pay 500" if change == "prompt" else wording, approve=True)
    new = run(edited, redo=["only"] if change == "redo" else None)
    assert (new.status, new.calls) == ("paused", [])


def test_a_failure_is_tried_again_unless_a_branch_built_on_it(run):
    ran, g = Tally(), Graph()
    first = g.call("first", ran.step("first", broken))
    backup = g.call("backup", say("b"), when=first.failed)
    g.finish(g.call("last", ran.step("last", broken), needs=backup))
    assert run(g).status == run(g).status == "failed"
    assert ran == {"first": 1, "last": 2}


def test_a_step_that_was_stopped_among_its_tools_goes_on_from_there(server, run):
    used = []

    def send(text: str) -> str:
        """Send a message."""
        used.append(text)
        return "sent"

    server.script.extend(
        [dataclasses.replace(tool_call("send", text="hi"), usage=FULL.usage), FULL]
    )
    g = one_step(server.worker(tools=[send], **DIME))
    assert run(g, budget_usd=0.15).status == "over_budget"
    new = run(g)
    assert (new.answer, new.cost_usd, len(server.seen), used) == ("ok", 0.1, 2, ["hi"])


def test_a_planner_is_not_paid_for_the_same_decision(server, run):
    planner = server.worker("planner")

    class Policy:
        async def decide(self, run):
            wording = (await ask(planner, "Plan")).text
            step = WorkerCall(id="a", worker="model", instruction=wording)
            return Decision(plan=Plan(nodes=(step, Terminator(needs=["a"]))))

    server.script.append(Act("A plan that it would not give twice"))
    team = Orchestrator([server.worker()], Policy())
    old, same, redone = run(team), run(team), run(team, redo=["a"])
    assert (same.answer, same.cost_usd, redone.answer) == (old.answer, 0, old.answer)
    assert len(server.seen) == 3


def test_a_fork_that_stopped_goes_on_taking_steps(server, run, db):
    run(brief(server.worker()))
    g = brief(server.worker())
    assert run(g, redo=["facts"], max_calls=0).status == "limit"
    with pytest.raises(StoreError, match="another fork or redo"):
        g.run("q", store=db, run_id="r2", fork="r1")
    assert asked(g.run("q", store=db, run_id="r2", max_calls=9)) == {"facts"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"fork": "r0"}, StoreError, "no run 'r0'"),
        ({"fork": "r1", "redo": ["fact"]}, InputError, "Did you mean 'facts'"),
        ({"redo": ["facts"]}, InputError, "Add fork="),
        ({"fork": "r2"}, InputError, "another run_id"),
        ({"fork": "r1", "store": None}, InputError, "Add store="),
        ({"fork": "r1", "replies": {"x": Reply.approve()}}, InputError, "No approval 'x'"),
    ],
)
def test_bad_input_spends_and_stores_nothing(server, run, db, options, error, words):
    run(g := brief(server.worker()))
    with pytest.raises(error, match=words):
        g.run("q", **{"store": db, "run_id": "r2"} | options)
    assert len(server.seen) == 4
    with pytest.raises(StoreError, match="no run"):
        load_run(db, "r2")


def test_from_the_command_line(server, cli):
    source = f"""
from topoloom import Graph, Worker
model = Worker("model", "openai:fake", base_url="{server.url}")
g = Graph()
g.finish(g.call("b", model, needs=g.call("a", model)))
"""
    Path("g.py").write_text(source)
    common = ["run", "q", "--graph", "g.py", "--store", "runs.db", "--cache", "calls.db"]
    assert cli(*common, "--run-id", "r1")[0] == cli(*common)[0] == 0 and len(server.seen) == 2
    assert cli(*common, "--fork", "r1", "--redo", "a")[0] == 0 and len(server.seen) == 3


# Random graphs, and random edits to them.


@dataclasses.dataclass(frozen=True)
class Unit:
    """A step, or a loop of a chain of steps and their verifier."""

    name: str
    needs: tuple
    when: tuple | None
    chain: int  # the steps in the loop; 0 for a plain step
    passes_at: int
    breaks: bool


def random_units(rng):
    units = []
    for index in range(rng.randint(1, 12)):
        earlier = [unit.name for unit in units]
        needs = tuple(rng.sample(earlier, min(len(earlier), rng.randint(0, 3))))
        when = None
        if earlier and rng.random() < 0.3:
            when = rng.choice(earlier), rng.choice(["even", "odd", "passed", "failed"])
        chain = rng.choice([0, 0, 1, 2])
        units.append(Unit(f"u{index}", needs, when, chain, rng.randint(1, 3), rng.random() < 0.1))
    return units


def compute(name, attempt, inputs):
    """A value that depends on everything that the step was given."""
    digest = hashlib.sha256(repr((name, attempt, sorted(inputs.items()))).encode()).digest()
    return digest[0] % 2 if name.endswith(("0", "3", "6", "9")) else digest.hex()[:8]


def outcome(result):
    return result.usable, result.status == "skipped", result.output


def graph_of(units, shapes, done):
    """`shapes` gives each unit a wording, a salt in its code, and a way to be run."""

    def work(name, salt, breaks):
        def function(request):
            given = {**request.inputs, "": [request.instruction, request.input, request.item]}
            done[name, salt, breaks, request.attempt, request.prompt, repr(given)] += 1
            if breaks:
                raise ValueError("as planned")
            return compute(name, request.attempt, given | {"salt": salt})

        return function

    g, steps = Graph(), {}
    for unit in units:
        (wording, salt, way), when = shapes[unit.name], None
        if unit.when:
            step, test = steps[unit.when[0]], unit.when[1]
            when = getattr(step, test, None) or step.equals(int(test == "odd"))
        first = f"{unit.name}.0" if unit.chain else unit.name
        worker, options = work(first, salt, unit.breaks), {"needs": unit.needs, "when": when}
        if way == "child":
            worker = one_step(worker, "{input}")
        if way == "fan-out" and not unit.breaks:
            options["over"] = g.call(f"{unit.name} list", say(tuple(range(salt + 1))))
        last = g.call(first, worker, wording, **options)
        for name in (f"{unit.name}.{link}" for link in range(1, unit.chain)):
            last = g.call(name, work(name, 0, False), needs=last)
        if unit.chain:
            judge = lambda request, at=unit.passes_at: request.attempt >= at  # noqa: E731
            last = g.verify(unit.name, judge, of=last, redo=first)
        steps[unit.name] = last
    g.finish(steps.values())
    return g


def edit(rng, units, shapes):
    place = rng.randrange(len(units))
    unit, earlier = units[place], [each.name for each in units[:place]]
    wording, salt, way = shapes[unit.name]
    match rng.choice(["wording", "code", "edge", "condition", "verifier", "fault", "add", "drop"]):
        case "wording":
            shapes[unit.name] = wording + "!", salt, way
        case "code":
            shapes[unit.name] = wording, salt + 1, way
        case "edge":
            unit = dataclasses.replace(unit, needs=tuple(rng.sample(earlier, min(place, 2))))
        case "condition":
            when = None if unit.when or not earlier else (rng.choice(earlier), "passed")
            unit = dataclasses.replace(unit, when=when)
        case "verifier":
            unit = dataclasses.replace(unit, passes_at=unit.passes_at % 3 + 1)
        case "fault":
            unit = dataclasses.replace(unit, breaks=not unit.breaks)
        case "add":
            units.append(Unit(name := f"new{len(shapes)}", (unit.name,), None, 0, 1, False))
            shapes[name] = "New", 0, "call"
        case "drop" if len(units) > 1:
            units.pop()
            return
    units[place] = unit


@pytest.mark.parametrize("seed", range(60))
def test_after_any_edit_a_fork_gives_the_fresh_answer_and_repeats_no_unchanged_step(run, seed):
    rng, last = random.Random(seed), Counter()
    units, ways = random_units(rng), ["call", "call", "child", "fan-out"]
    shapes = {unit.name: ("Do", rng.randint(0, 2), rng.choice(ways)) for unit in units}
    run(graph_of(units, shapes, last))
    for _ in range(3):
        edit(rng, units, shapes)
        fresh = graph_of(units, shapes, whole := Counter()).run("q")
        fork = run(graph_of(units, shapes, repeated := Counter()))
        assert (fork.status, fork.answer) == (fresh.status, fresh.answer)
        assert [*map(outcome, fork.results)] == [*map(outcome, fresh.results)]
        # Whether a failure is tried again has a test of its own.
        good = [Counter({k: n for k, n in c.items() if not k[2]}) for c in (repeated, whole, last)]
        assert good[0] == good[1] - good[2]
        last = whole

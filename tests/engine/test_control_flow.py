"""Loops with state, conditions, `either`, skipped items and typed data."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Literal
from uuid import UUID, uuid4

import pytest
from langchain_core.documents import Document
from pydantic import BaseModel, Field

from tests.engine.kit import DIME, FULL, Tally, broken, one_step, say
from topoloom import (
    Graph,
    InputError,
    Plan,
    PlanError,
    Reply,
    RunError,
    StoreError,
    Verdict,
    Worker,
)


class Ticket(BaseModel):
    kind: Literal["billing", "bug"]
    amount: float = 0
    tags: list[str] = []


def counting(body=lambda request: request.input + 1, **options):
    g = Graph("count")
    g.finish(g.repeat("up", body, **options))
    return g


@pytest.mark.parametrize(
    ("options", "status", "answer"),
    [
        ({"until": lambda n: n >= 3}, "answered", 3),
        ({"until": lambda n: n >= 30, "max_rounds": 4}, "limit", 4),
        ({"max_rounds": 4}, "answered", 4),
        ({"until": Worker("judge", lambda r: Verdict(r.inputs["round"] == 2))}, "answered", 2),
    ],
)
def test_how_a_loop_ends(options, status, answer):
    run = counting(**options).run(0)
    assert (run.status, run.answer, run.topology) == (status, answer, "cyclic")


def test_a_judges_feedback_reaches_the_next_round():
    judge = Worker("judge", lambda r: Verdict("Louder" in r.inputs["round"], "Louder."))
    assert counting(lambda r: r.input + r.feedback, until=judge).run("Hi. ").answer == "Hi. Louder."


def test_a_failed_round_is_named_and_a_resume_goes_on_from_it(db):
    ran, mended = Tally(), []
    g = counting(
        ran.step("up", lambda r: r.input + 1 if r.input < 2 or mended else 1 / 0), max_rounds=5
    )
    assert "Round 3" in g.run(0, store=db, run_id="r").error
    mended.append(True)
    assert (g.run(0, store=db, run_id="r").answer, ran["up"]) == (5, 6)


def test_each_round_can_pause(db):
    ran, body = Tally(), Graph("body")
    body.finish(body.call("up", ran.step("up", lambda r: r.input + 1), approve="after"))
    g, asked = counting(body, max_rounds=3), []
    run = g.run(0, store=db, run_id="r")
    while run.approvals:
        asked += [(each.id, each.value) for each in run.approvals]
        run = g.run(0, store=db, run_id="r", replies=Reply.edit(asked[-1][1] * 10))
    assert asked == [("up/round/up", 1), ("up/round#2/up", 11), ("up/round#3/up", 111)]
    assert (run.answer, ran["up"]) == (1110, 3)


def test_a_loop_stops_at_its_cap_and_its_estimate_bounds_it(server, db):
    server.default = lambda body: FULL
    g = counting(server.worker(**DIME, retries=0), instruction="Improve {input}", max_rounds=5)
    assert g.estimate("x").cost_usd == pytest.approx(0.5)
    assert g.run("x", store=db, run_id="r", budget_usd=0.25).status == "over_budget"
    assert g.run("x", store=db, run_id="r", budget_usd=0.5).cost_usd == 0.5 == len(server.seen) / 10


def test_a_fork_reuses_the_rounds_that_are_the_same(db):
    ran = Tally()
    step = ran.step("up", lambda request: request.input + 1)
    counting(step, max_rounds=3).run(0, store=db, run_id="a")
    assert (counting(step, max_rounds=5).run(0, store=db, fork="a").answer, ran["up"]) == (5, 5)
    assert (counting(step, max_rounds=2).run(7, store=db, fork="a").answer, ran["up"]) == (9, 7)


def test_a_loop_for_each_item_can_read_a_step_outside_it():
    g = Graph(input=list[int])
    step = g.call("step", say(10), output=int)
    add = lambda request: request.input + request.inputs["step"]  # noqa: E731
    g.finish(g.repeat("up", add, over=g.input, needs=step, until=lambda n: n > 20))
    assert g.run([1, 15]).answer == [21, 25]


def test_ten_times_the_rounds_take_ten_times_the_storage(tmp_path):
    def size(rounds):
        run = counting(max_rounds=rounds).run(0, store=tmp_path / "runs.db")
        assert run.answer == rounds
        return len(run.to_json())

    assert size(1_000) < 11 * size(100)


def triage():
    g = Graph("triage", input=Ticket)
    is_big = g.input["kind"].equals("billing") & g.input["amount"].where(lambda n: n > 100)
    big = g.call("big", lambda r: "big" if r.input.amount < 1_000 else 1 / 0, when=is_big)
    backup = g.call("backup", lambda r: r.errors["big"], when=big.failed)
    tagged = g.call(
        "tagged", lambda r: r.prompt, "{input.tags[-1]}", when=g.input["tags"].where(len)
    )
    rest = g.call("rest", say("rest"), when=g.otherwise(big, tagged))
    g.finish(g.either("text", big, backup, tagged, rest))
    return g


@pytest.mark.parametrize(
    ("ticket", "answer"),
    [
        (Ticket(kind="billing", amount=500, tags=["a"]), "big"),
        ({"kind": "billing", "amount": 5_000}, "ZeroDivisionError"),
        ('{"kind": "bug", "amount": 500, "tags": ["a", "b"]}', "b"),
        ({"kind": "billing"}, "rest"),
    ],
)
def test_branches_on_fields_rejoin(ticket, answer):
    assert answer in triage().run(ticket).raise_for_status().answer


def test_a_saved_plan_runs_again_with_its_functions():
    def is_three(n):
        return n == 3

    def up(request):
        return request.input + 1

    plan = Plan.from_json(counting(up, until=is_three).plan.to_json())
    assert Graph.from_plan(plan, bind=[up, is_three]).run(0).answer == 3
    with pytest.raises(PlanError, match="is_three"):
        Graph.from_plan(plan, bind=[up]).run(0)


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda g, t: g.call("x", say(1), when=t["knid"].equals("bug")), "Did you mean 'kind'"),
        (lambda g, t: g.call("x", say(1), when=t["kind"].equals("bugs")), "never 'bugs'"),
        (lambda g, t: g.call("x", say(1), "{t.tags[0].name}", needs=t), "no field 'name'"),
        (lambda g, t: g.call("x", say(1), over=t["tag"]), "Did you mean 'tags'"),
        (lambda g, t: g.call("x", say(1), when=t.passed & True), "not a condition"),
        (lambda g, t: g.call("x", say(1), on_error="skip"), "items of over="),
        (lambda g, t: g.call("x", say(1), "{errors}"), "when="),
        (lambda g, t: g.repeat("x", say(1), start=t, max_rounds=0), "max_rounds"),
        (lambda g, t: g.repeat("x", say(1), "{input.knd}", start=t), "Did you mean 'kind'"),
        (lambda g, t: g.either("x", t, "missing"), "unknown step"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(mistake, complaint):
    ran, g = Tally(), Graph()
    with pytest.raises(PlanError, match=complaint):
        g.finish(mistake(g, g.call("t", ran.step("t"), output=Ticket)))
        g.run("x")
    assert not ran


def test_pythons_own_and_is_warned_of():
    step = Graph().call("step", say(1))
    with pytest.warns(UserWarning, match="Use &"):
        assert (step.passed and step.failed) == step.failed


def test_an_input_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="kind"):
        triage().run({"kind": "praise"})


def test_a_handler_can_show_a_model_the_error():
    g = Graph()
    first = g.call("first", broken)
    g.finish(g.call("mend", lambda r: r.prompt, "Mend: {errors.first}", when=first.failed))
    assert "it broke" in g.run("x").answer


def test_failed_items_are_recorded_and_left_out():
    g = Graph(input=list[int])
    g.finish(g.call("each", lambda request: 6 // request.item, over=g.input, on_error="skip"))
    run = g.run([2, 0, 3])
    assert run.answer == [3, 2] and [r.key.item for r in run.results if r.error] == [1]
    assert g.run([0]).status == "failed"


def test_objects_reach_later_steps_and_child_graphs_after_a_resume(db):
    child = Graph("child", input=Document)
    child.finish(child.call("read", lambda request: request.input.metadata["page"]))
    g = Graph()
    found = g.call("found", say([Document("a", metadata={"page": 4})]), output=list[Document])
    held = g.call("held", lambda r: r.inputs["found"][0].page_content, needs=found, approve=True)
    pages = g.call("pages", child, over=found, needs=held)
    g.finish(pages)
    paused = g.run("x", store=db, run_id="r")
    with pytest.raises(RunError, match="paused"):
        paused.output(held)
    run = g.run("x", store=db, run_id="r", replies=Reply.approve())
    assert run.answer == [4] and run.output(found) == [Document("a", metadata={"page": 4})]
    assert run.output(found[0]["metadata"]) == {"page": 4} and run[held].output == "a"


def test_the_answer_of_a_child_that_takes_data_keeps_its_type():
    child, g = Graph("child", input=str), Graph()
    child.finish(child.call("wrap", lambda request: Document(request.input), output=Document))
    g.finish(g.call("read", lambda r: r.inputs["child"].page_content, needs=g.call("child", child)))
    assert g.run("text").answer == "text"


def test_a_default_that_is_new_each_time_does_not_stop_a_resume(db):
    class Order(BaseModel):
        item: str
        id: UUID = Field(default_factory=uuid4)

    g, options = Graph(input=Order), {"store": db, "run_id": "r"}
    g.finish(g.call("id", lambda request: request.input.id, approve=True))
    first = g.run({"item": "tea"}, **options).input["id"]
    with pytest.raises(StoreError, match="another input"):
        g.run({"item": "jam"}, **options)
    assert g.run({"item": "tea"}, **options, replies=Reply.approve()).answer == first


def test_a_child_that_declares_no_input_still_gets_text():
    g = Graph()
    g.finish(g.call("b", one_step(lambda r: type(r.input).__name__), needs=g.call("a", say([1]))))
    assert g.run("x").answer == "str"


def test_a_tool_and_a_runnable_take_the_declared_input():
    tool, billing = triage().as_tool(), {"kind": "billing", "amount": 500}
    assert tool.args.keys() == {"kind", "amount", "tags"}
    assert tool.invoke(billing) == triage().as_runnable().invoke(billing) == "big"
    refused = tool.invoke({"type": "tool_call", "id": "1", "name": "triage", "args": {"kind": 1}})
    assert refused.status == "error" and "kind" in refused.text
    total = Graph("total", input=list[int])
    total.finish(total.call("sum", lambda request: sum(request.input)))
    assert total.as_tool().invoke({"input": [1, 2]}) == "3"


def test_the_command_line_takes_the_input_as_json(cli):
    Path("team.py").write_text(f"from {__spec__.name} import triage\ng = triage()\n")
    given = json.dumps({"kind": "billing", "amount": 500})
    assert cli("run", given, "--graph", "team.py:g")[:2] == (0, "big\n")
    status, _, errors = cli("run", "Help!", "--graph", "team.py:g")
    assert status == 2 and "input type" in errors


SCRIPT = """
from pydantic import BaseModel
from topoloom import Graph, Step

class Label(BaseModel):
    kind: str

g = Graph("triage")
label: Step[Label] = g.call("label", "openai:gpt-5", output=Label)
labels = g.call("labels", "openai:gpt-5", over=label["kind"], output=Label)
checked = g.either("best", g.verify("check", "openai:gpt-5", of=label), label)
loop = g.repeat("again", "openai:gpt-5", start=checked, until=lambda each: each.kind == "x")
run = g.run("Help!", budget_usd=1)
kinds: list[str] = [each.kind for each in [run.output(loop), *run.output(labels)]]
run.output(checked).colour  # refused
label.where(lambda each: each.size > 1)  # refused
g.call("x", "openai:gpt-5", histroy=True)  # refused
"""


def test_a_users_script_type_checks_and_a_wrong_field_is_refused(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--strict", script]
    said = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = {int(line.split(":")[1]) for line in said.stdout.splitlines() if ": error:" in line}
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert errors == {number for number, line in lines if line.endswith("refused")}, said.stdout

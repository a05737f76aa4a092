import json

import pytest
from pydantic import BaseModel

from tests.engine.kit import Scripted
from tests.optimize.world import ASKED, model, number, one_step, right, solver, tasks
from topoloom import (
    CallError,
    Graph,
    InputError,
    Orchestrator,
    Terminator,
    Worker,
    WorkerCall,
    ask,
)
from topoloom.engine import OverBudget
from topoloom.evaluation.metrics import fields
from topoloom.evaluation.report import Interval
from topoloom.training import Task, judge


def evens(name="evens", price=1):
    return model(name, lambda text: "no" if number(text) % 2 else right(text), price)


def test_score_cost_and_steps_are_means_over_the_tasks():
    inner = one_step(evens())
    g = Graph("outer")
    hint = g.call("hint", model("hinter", lambda text: text, price=10), "{input}")
    fourth = hint.where(lambda text: number(text) % 4 == 0)
    extra = g.call("extra", lambda request: 1 / 0, when=fourth)
    g.finish(g.call("inner", inner, needs=hint), extra)
    card = g.score(tasks(8))
    # The hint is one token in and one out at $10 a million, and the answer two in and one out.
    assert (card.score, card.cost_usd) == (0.5, pytest.approx(23e-6))
    assert card.spent_usd == pytest.approx(8 * 23e-6)
    steps = {s.step: (s.workers, s.ran, s.failed, s.score, s.cost_usd) for s in card.steps}
    assert steps == {
        "hint": (("hinter",), 1, 0, 0.5, pytest.approx(20e-6)),
        "extra": (("extra",), 0.25, 0.25, 1.0, 0),
        "inner/solve": (("evens",), 1, 0, 0.5, pytest.approx(3e-6)),
    }
    assert [(task.id, task.run.answer) for task in card.worst] == [(n, "no") for n in "1357"]
    assert "inner/solve" in str(card) and json.loads(card.to_json())["score"] == 0.5


def test_a_cache_changes_what_is_spent_and_not_what_a_task_costs(tmp_path):
    first, again = (one_step(evens()).score(tasks(6), cache=tmp_path / "c.db") for _ in range(2))
    assert (again.cost_usd, again.spent_usd, ASKED.total()) == (first.cost_usd, 0, 6)


def test_two_versions_are_compared_task_by_task():
    card = one_step(solver("good", 1, price=3)).score(tasks(40), against=one_step(evens()))
    assert (card.score, card.against.score) == (1, 0.5)
    # Twenty differences of 1 and twenty of 0 have a deviation of 0.5064, and t is 2.023.
    assert card.difference.score.mean == 0.5
    assert card.difference.score.margin == pytest.approx(2.023 * 0.5064 / 40**0.5, abs=1e-3)
    assert card.difference.cost_usd.mean == pytest.approx(6e-6)
    assert (card.difference.wins, card.difference.losses) == (20, 0)
    assert "It scores more: +50.0 ± 16.2" in str(card)


def test_equal_scores_on_a_few_tasks_leave_doubt():
    assert Interval.of_scores([0.0] * 30).margin == 0.1


class Ticket(BaseModel):
    text: str
    amount: float


class Label(BaseModel):
    kind: str
    amount: float


def test_a_typed_graph_is_scored_field_by_field_from_a_file(tmp_path):
    g = Graph(input=Ticket)
    g.finish(g.call("t", lambda r: Label(kind="Bug", amount=r.input.amount), output=Label))
    (file := tmp_path / "tasks.jsonl").write_text(
        '{"question": {"text": "é", "amount": 1.50}, "answer": {"kind": "bug", "amount": 1.5}}\n'
        '{"question": {"text": "7", "amount": 2}, "answer": {"kind": "billing", "amount": 2}}\n'
    )
    card = g.score(file)
    assert (card.metric, [task.score for task in card.tasks]) == ("fields", [1, 0.5])
    given = Task(id="1", question=Ticket(text="x", amount=3), answer={"amount": 3})
    assert g.score([given]).score == 1


@pytest.mark.parametrize(
    ("reply", "score"),
    [('{"a": {"b": 1, "c": [2]}, "d": 0}', 1), ('```json\n{"a": {"b": 1}}\n```', 0.5), ("a", 0)],
)
def test_fields_looks_inside_objects(reply, score):
    assert fields(reply, '{"a": {"b": 1, "c": [2]}}') == score


def test_long_answers_are_scored_by_their_words():
    task = Task(id="1", question="q1", answer="one two three four five six")
    card = one_step(model("m", lambda text: "one two three")).score([task])
    assert (card.metric, card.score) == ("f1", pytest.approx(2 / 3))


def test_a_judge_is_under_the_cap_and_in_the_cache(tmp_path):
    marker = judge(model("judge", lambda text: "INCORRECT" if '"no"' in text else "CORRECT", 100))
    unlabelled = [task.model_copy(update={"answer": None}) for task in tasks(6)]
    cards = [one_step(evens()).score(unlabelled, marker, cache=tmp_path / "c.db") for _ in "12"]
    assert [card.score for card in cards] == [0.5, 0.5] and ASKED["judge"] == 6
    assert cards[0].spent_usd > 100 * 6 * cards[0].cost_usd and cards[1].spent_usd == 0


def test_a_metric_may_ask_a_model_on_the_same_budget():
    async def metric(answer, task):
        return float((await ask(solver("oracle", 1, price=100), task.question)).text == answer)

    card = one_step(evens()).score(tasks(4), metric)
    assert (card.score, card.spent_usd) == (0.5, pytest.approx(4 * 203e-6))


def test_a_judge_that_never_rules_is_an_error():
    with pytest.raises(CallError, match="no ruling"):
        one_step(evens()).score(tasks(3), judge(model("judge", lambda text: "Hm.")))


def test_the_cap_leaves_the_rest_of_the_tasks_out():
    card = one_step(evens()).score(tasks(100), budget_usd=150e-6)
    assert card.spent_usd <= 150e-6 and card.unscored == 100 - len(card.tasks) > 0
    assert {task.status for task in card.tasks} == {"answered"} and "budget" in card.notes[0]
    with pytest.raises(OverBudget, match="No task was scored"):
        one_step(evens()).score(tasks(3), budget_usd=0)


def test_a_run_that_meets_its_own_cap_scores_nothing():
    g = Graph(budget_usd=0)
    g.finish(g.call("solve", evens()))
    card = g.score(tasks(3), budget_usd=1)
    assert (card.score, card.unscored, card.tasks[0].status) == (0, 0, "over_budget")


def test_no_approval_is_given_and_what_waits_is_scored():
    sent = []
    g = Graph()
    draft = g.call("draft", evens())
    g.finish(g.call("send", lambda request: sent.append(1), needs=draft, approve=True))
    card = g.score(tasks(4))
    assert (card.score, card.tasks[0].status, sent) == (0.5, "paused", [])


def test_an_orchestrator_is_scored_with_its_planner_apart():
    class Asking(Scripted):
        async def decide(self, run):
            await ask(solver("planner", 1), run.input)
            return await super().decide(run)

    plan = [WorkerCall(id="s", worker="evens", instruction="{input}"), Terminator(needs=("s",))]
    card = Orchestrator([evens()], Asking(plan)).score(tasks(4))
    assert (card.score, [step.step for step in card.steps]) == (0.5, ["(planner)", "s"])
    assert sum(step.cost_usd for step in card.steps) == pytest.approx(card.cost_usd)


def typed():
    g = Graph(input=Ticket)
    g.finish(g.call("solve", evens()))
    return g


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (typed(), {}, "Task '0': The input does not fit"),
        (one_step(evens()), {"against": typed()}, "does not fit"),
        (one_step(evens()), {"against": "g2"}, "Give a Graph"),
        (one_step(evens()), {"metric": "fields"}, "no answer that the metric"),
        (one_step(evens()), {"concurrency": 0}, "concurrency"),
        (one_step(Worker("w", evens().model)), {"budget_usd": 1}, "no known price"),
    ],
)
def test_bad_input_spends_nothing(graph, options, message):
    with pytest.raises(InputError, match=message):
        graph.score(tasks(3), **options)
    assert not ASKED

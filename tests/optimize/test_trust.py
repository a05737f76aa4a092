"""Evidence, money, crashes and approvals."""

import subprocess
import sys
import textwrap

import pytest
from langgraph.types import interrupt

from tests.optimize.world import (
    ASKED,
    chance,
    model,
    number,
    one_step,
    optimize,
    right,
    rows,
    solver,
    tasks,
)
from topoloom import CallError, Graph, InputError, PlanError, Worker
from topoloom.optimize.inputs import split
from topoloom.training import judge

dear, cheap = solver("dear", 1, price=10), solver("cheap", 1)


def test_workers_that_differ_only_by_noise_seldom_change_the_graph():
    changed = 0
    for seed in range(10):
        usual, *others = (solver(f"w{n}.{seed}", 0.7) for n in range(5))
        result = optimize(one_step(usual), others, seed=seed)
        changed += result.report.changed
        assert result.report.changed or "The graph is unchanged." in str(result)
    assert changed <= 1


@pytest.mark.parametrize("price", [10, 1], ids=["better", "cheaper"])
def test_what_works_only_on_the_search_s_own_tasks_is_refused(price):
    known = {task.question for task in split(tasks(), 0)[0]}
    crammer = model("crammer", lambda t: right(t) if f"q{number(t)}" in known else "no", price)
    g = one_step(solver("usual", 0.7, price=10))
    result = optimize(g, [crammer])
    assert result.graph is g and not result.changes
    assert [point.search_gain > 0 for point in result.report.frontier if point.changes] == [True]


def test_tasks_marked_as_tests_are_the_ones_held_back():
    marked = [t.model_copy(update={"split": "test" if int(t.id) < 5 else "train"}) for t in tasks()]
    searched, held = split(marked, 3)
    assert {task.id for task in held} == set("01234") and len(searched) == 55
    assert split(marked[::-1], 3) == (searched, held)


def test_a_saving_that_loses_too_much_needs_the_user_s_word():
    g, weak = one_step(dear), solver("weak", 0.7)
    refused = optimize(g, [weak], cost_ratio=0.5)
    assert refused.graph is g and "max_loss" in str(refused)
    assert refused.at(0.5).run("q1")["solve"].worker == "weak"
    allowed = optimize(g, [weak], cost_ratio=0.5, max_loss=0.5).report
    assert allowed.after.cost_ratio < 0.5 and len(allowed.verdict) == 1
    assert "costs as little as 1%" in str(optimize(g, [weak], cost_ratio=0.01))
    with pytest.raises(InputError, match=r"at least 0\.1"):
        refused.at(0.01)


def test_no_request_is_paid_for_twice(tmp_path):
    g = Graph()
    first = g.call("first", dear)
    g.finish(g.call("second", dear, "Copy {first}", needs=first))
    result = optimize(g, [cheap], out=tmp_path)
    assert ASKED == {"dear": 120, "cheap": 120} and result.report.paid_calls == 240
    again = optimize(g, [cheap], out=tmp_path)
    assert (ASKED.total(), again.spent_usd, again.report) == (240, 0, result.report)


@pytest.mark.parametrize("scorings", [0, 0.1, 0.6, 1.3, 2, 3])
def test_the_cap_holds_and_leaves_enough_to_confirm(scorings):
    rivals = [solver(f"rival{n}", 0.9, price=9) for n in range(6)]
    budget = scorings * 150 * 30e-6
    result = optimize(one_step(dear), [*rivals, cheap], count=150, budget_usd=budget)
    prices = {"dear": 10, "cheap": 1}
    billed = sum(3e-6 * prices.get(name, 9) * calls for name, calls in ASKED.items())
    assert result.spent_usd == pytest.approx(billed) and billed <= budget
    if scorings >= 1.3:
        assert rows(result) == {("solve", "worker", "cheap")}
    if scorings <= 0.1:
        assert "budget is too small" in str(result)


def test_the_judge_and_the_rewriter_are_under_the_same_cap():
    marker = judge(model("judge", lambda text: "INCORRECT" if "no-" in text else "CORRECT"))
    rewriter = model("rewriter", lambda text: "Try {input}")
    result = optimize(one_step(solver("weak", 0.5)), metric=marker, rewriter=rewriter)
    assert ASKED["judge"] == 60 and ASKED["rewriter"] == 2
    assert result.spent_usd > 60 * 60e-6


def test_it_says_what_it_will_cost_before_the_first_call(capsys):
    said = []
    watcher = model("watcher", lambda t: said.append(capsys.readouterr().err) or right(t), price=10)
    optimize(one_step(watcher), [cheap], budget_usd=0.5, progress=True)
    assert "It will spend at most $0.50." in said[0]
    assert "Scoring the graph costs about $0.0018" in "".join(said[:9])


def test_it_carries_on_after_a_kill(tmp_path):
    script = """
        import os, sys
        from tests.optimize.world import *

        def logged(name, skill, price):
            def behave(text):
                with open(sys.argv[1] + "/calls", "a") as log:
                    print(name, number(text), file=log)
                if ASKED.total() == int(sys.argv[2]):
                    os.kill(os.getpid(), 9)
                return right(text) if chance(name, number(text)) < skill else name

            return model(name, behave, price)

        pool = [logged("poor", 0.5, 1), logged("fine", 1, 2)]
        g = one_step(logged("dear", 1, 10))
        result = optimize(g, pool, out=sys.argv[1], budget_usd=0.01, concurrency=1)
        print(result.changes[0].after, result.report.spent_usd > result.spent_usd)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), str(tmp_path)]
    assert subprocess.run([*command, "90"]).returncode == -9
    assert subprocess.check_output([*command, "0"], text=True) == "fine True\n"
    calls = (tmp_path / "calls").read_text().splitlines()
    assert len(calls) - len(set(calls)) == 1  # the one in flight at the kill


def test_an_outage_in_the_original_is_no_evidence_for_a_change():
    def flaky(text):
        if chance("down", number(text)) < 0.35:
            raise ConnectionError("The server is down.")
        return right(text)

    result = optimize(one_step(model("flaky", flaky, retries=0)), [cheap], cost_ratio=2)
    assert not result.changes and "had to be left out" in str(result)


def test_a_worker_that_is_down_is_named():
    down = model("down", lambda text: 1 / 0, retries=0)
    assert "Worker 'down' never answered" in str(optimize(one_step(dear), [down]))
    with pytest.raises(CallError, match="no score on most tasks"):
        optimize(one_step(down), [cheap])


def test_a_draft_that_waits_for_approval_is_tuned_and_never_sent():
    sent = []
    g = Graph()
    draft = g.call("draft", dear)
    g.finish(g.call("send", lambda request: sent.append(1), needs=draft, approve=True))
    result = optimize(g, [cheap])
    assert rows(result) == {("draft", "worker", "cheap")} and not sent
    assert result.graph.plan.by_id["send"].approve == "before"


def asks(request):
    return interrupt("May I?") if number(request.input) > 10**6 else "fine"


def asks_through_a_helper(request):
    return (lambda: interrupt("May I?"))() if number(request.input) % 10 == 0 else "fine"


def held_child():
    child = Graph("child")
    never = child.input.equals("never")
    child.finish(child.call("a", cheap), child.call("b", cheap, when=never, approve=True))
    return child


@pytest.mark.parametrize(
    ("guard", "options", "dropped"),
    [
        (cheap, {}, True),
        (cheap, {"approve": "after"}, False),
        (asks, {}, False),
        (asks_through_a_helper, {}, False),
        (held_child(), {}, False),
    ],
)
def test_a_step_with_an_approval_is_never_dropped_or_passed_by(guard, options, dropped):
    g = Graph()
    review = g.call("review", guard, **options)
    notes = g.call("notes", model("noter", lambda text: "lies", price=10), needs=review)
    reader = model("reader", lambda text: "wrong" if "lies" in text else right(text))
    g.finish(g.call("answer", reader, "Solve {input}", needs=notes))
    tuned = optimize(g, prompts={"answer": ["Do {input}"]}).graph.plan.by_id
    assert ("review" not in tuned) == dropped
    assert dropped or (tuned["answer"].needs, tuned["notes"].needs) == (("notes",), ("review",))


def test_a_verifier_that_a_branch_tests_stays():
    g = Graph()
    check = g.verify("check", model("yes", lambda text: "PASS", 10), of=g.call("draft", cheap))
    g.finish(check, g.call("escalate", lambda request: "help", when=check.failed))
    assert not optimize(g).changes


def test_kept_steps_are_left_alone():
    g = Graph()
    audit, draft = g.call("audit", dear), g.call("draft", dear)
    g.finish(g.call("copy", dear, "Copy {draft}", needs=[draft, audit]))
    result = optimize(g, [cheap], keep=[audit, "copy"])
    assert rows(result) == {("draft", "worker", "cheap")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost_ratio": 0}, "above 0"),
        ({"cost_ratio": float("nan")}, "above 0"),
        ({"max_loss": 3}, "from 0 to 1"),
        ({"budget_usd": -1}, "budget"),
        ({"budget": 1}, "Did you mean 'budget_usd'"),
        ({"edges": "learned"}, "per-question"),
        ({"count": 10}, "at least 8 and 4"),
        ({"keep": ["slove"]}, "Did you mean 'solve'"),
        ({"prompts": {"slove": ["x"]}}, "Did you mean 'solve'"),
        ({"prompts": {"solve": [3]}}, "Give text"),
        ({"prompts": {"solve": [f"{n}" for n in range(1_001)]}}, "the limit is 1,000"),
        ({"keep": ["solve"]}, "nothing to try"),
        ({"workers": ["cheap"]}, "is not a worker"),
        ({"workers": [Worker("free?", cheap.model)]}, "no known price"),
        ({"workers": [Worker("dear", cheap.model, price=(1, 1))]}, "Rename one"),
        ({"workers": [Worker("hosted", "openai:gpt-5")]}, "OPENAI_API_KEY"),
        ({"rewriter": "openai:gpt-5"}, "a Worker"),
        ({"out": __file__}, "Cannot write"),
    ],
)
def test_bad_input_spends_nothing(options, message):
    with pytest.raises(InputError, match=message):
        optimize(one_step(dear), **{"workers": [cheap], **options})
    assert not ASKED


def test_a_prompt_with_an_unknown_field_is_refused_first():
    with pytest.raises(PlanError, match="unknown template field"):
        optimize(one_step(dear), prompts={"solve": ["Solve {inptu}"]})
    assert not ASKED

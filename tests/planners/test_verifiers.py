"""Uno and Orchestra write verifiers, which send work back."""

import pytest

from tests.planners.stage import UNUSED, complete, delegate, final, routes, scripted, started
from topoloom import Orchestrator, Worker
from topoloom.errors import PlanError
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.uno import Uno

CHECKED = {
    Uno: (routes((1, "writer", "direct_answer", ""), (2, "judge", "verify", "1")), final("done")),
    Orchestra: (
        delegate({"model": "writer"}, {"model": "judge", "depends_on": [0], "verify": True}),
        complete("done"),
    ),
}


def pool(passes):
    return [
        Worker("writer", lambda request: f"draft {request.attempt}"),
        Worker("judge", lambda request: "PASS" if passes in request.prompt else "FAIL: too thin"),
    ]


def last_prompt(run):
    return run.turns[-1].decision.samples[0].messages[-1]["content"]


@pytest.mark.parametrize("kind", CHECKED)
def test_a_failed_check_sends_the_work_back_once_and_the_planner_sees_the_ruling(kind):
    mended = Orchestrator(pool("draft 2"), kind(scripted(*CHECKED[kind]))).run("Why?")
    assert mended.topology == "cyclic" and "[passed its check] draft 2" in last_prompt(mended)
    stuck = Orchestrator(pool("draft 3"), kind(scripted(*CHECKED[kind]))).run("Why?")
    assert "[failed its check: too thin] draft 2" in last_prompt(stuck)


def test_two_verifiers_of_one_subtask_make_a_valid_plan():
    rows = [(1, "writer", "reason", ""), (2, "judge", "verify", "1"), (3, "judge", "verify", "1")]
    run = Orchestrator(pool("draft 2"), Uno(scripted(routes(*rows), final("done")))).run("Why?")
    assert [node.retries for node in run.turns[0].plan.nodes[1:]] == [1, 0]
    assert run.status == "answered"


def test_a_doubted_answer_is_checked_against_the_latest_result():
    replies = delegate({"model": "writer"}), complete("41", stop_probability=0.2), complete("42")
    policy = Orchestra(scripted(*replies), strengths={"writer": {"text": 0.5}})
    run = Orchestrator(pool("nothing"), policy).run("Why?")
    (check,) = run.turns[1].results
    assert (check.worker, check.verdict.passed, run.answer) == ("judge", False, "42")
    assert "41" in check.prompt and "draft 1" in check.prompt


def test_a_compact_prompt_offers_no_verifier_unless_it_is_told_to():
    run, reply = started("writer", "judge"), CHECKED[Uno][0]
    with pytest.raises(PlanError, match="which it does not have"):
        Uno(UNUSED, compact=True).read(run, reply)
    assert Uno(UNUSED, compact=True, verifiers=True).read(run, reply).plan.nodes[1].kind == "verify"
    assert "verify" not in Orchestra(UNUSED, compact=True).grammar(run)


def test_orchestra_s_prompt_holds_the_conversation():
    history = ({"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"})
    messages = Orchestra(UNUSED).messages(started("writer", history=history))
    assert tuple(messages[1:3]) == history and "Why?" in messages[3]["content"]

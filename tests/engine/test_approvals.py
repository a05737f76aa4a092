"""Steps and plans that wait for a person."""

import pytest
from pydantic import BaseModel

from tests.engine.kit import Scripted, Tally, joined, one_step, say
from topoloom import (
    Graph,
    InputError,
    Orchestrator,
    Reply,
    Terminator,
    Worker,
    WorkerCall,
    load_run,
    reply,
)


@pytest.fixture
def place(db):
    return {"store": db, "run_id": "r"}


def echo(request):
    return request.prompt


def two_approvals(ran, schedule="eager"):
    g = Graph(schedule=schedule)
    held = [g.call(name, ran.step(name), approve=True) for name in ("pay", "mail")]
    free = g.call("later", ran.step("later"), needs=g.call("free", ran.step("free")))
    g.finish(g.call("join", joined, needs=[*held, free]))
    return g


def test_other_branches_go_on_and_a_reply_frees_only_its_step(schedule, place):
    g = two_approvals(ran := Tally(), schedule)
    run = g.run("", **place)
    assert (run.status, [each.id for each in run.approvals]) == ("paused", ["pay", "mail"])
    assert ran == {"free": 1, "later": 1}

    with pytest.raises(InputError, match=r"2 approvals are waiting.*Reply by id"):
        g.run("", replies=Reply.approve(), **place)
    with pytest.raises(InputError, match="Did you mean 'mail'"):
        g.run("", replies={"pay": Reply.approve(), "male": Reply.approve()}, **place)
    assert len(g.run("", **place).approvals) == 2

    run = g.run("", replies={"pay": Reply.approve()}, **place)
    assert [each.id for each in run.approvals] == ["mail"]
    reply(place["store"], "r", Reply.approve())
    assert g.run("", **place).answer == "pay+mail+later"
    assert set(ran.values()) == {1}


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_edit_takes_the_place_of_the_prompt_or_the_result(place, moment):
    g = one_step((ran := Tally()).step("echo", echo), "Say {input}", approve=moment)
    (approval,) = g.run("it", **place).approvals
    assert approval.value == "Say it"
    assert g.run("it", replies=Reply.edit("Say {less}"), **place).answer == "Say {less}"
    assert ran == {"echo": 1}


def test_a_rejection_fails_the_run_and_stays(place):
    g = one_step((ran := Tally()).step("send"), approve=True)
    g.run("", **place)
    run = g.run("", replies=Reply.reject("Too rude."), **place)
    assert run.status == "failed" and "Too rude." in run.error
    assert g.run("", **place).status == "failed" and not ran


class Count(BaseModel):
    n: int


def test_an_edit_that_does_not_fit_is_asked_for_again(place):
    g = one_step(say({"n": 1}), output=Count, approve="after")
    g.run("", **place)
    run = g.run("", replies=Reply.edit({"n": "many"}), **place)
    assert run.status == "paused" and "edit was not used" in run.error
    assert g.run("", replies=Reply.edit('{"n": 2}'), **place).answer == Count(n=2)


def test_each_item_and_each_attempt_has_its_own_approval(place):
    g = Graph()
    each = g.call("each", echo, "{item}", over=g.call("list", say(["a", "b"])), approve=True)
    g.finish(g.verify("check", lambda request: request.attempt == 2, of=each))
    asked, run = [], g.run("", **place)
    while run.approvals:
        asked.append([approval.id for approval in run.approvals])
        run = g.run("", replies=dict.fromkeys(asked[-1], Reply.approve()), **place)
    assert asked == [["each[0]", "each[1]"], ["each[0]#2", "each[1]#2"]]
    assert run.status == "answered"


def test_an_approval_needs_a_store():
    with pytest.raises(InputError, match="store="):
        one_step(echo, approve=True).run("")


def test_a_whole_plan_is_approved_edited_or_rejected(db):
    ran = Tally()
    policy = Scripted(
        [WorkerCall(id="a", worker="w", instruction="{input}"), Terminator(needs=["a"])]
    )
    team = Orchestrator([Worker("w", ran.step("w", echo))], policy, approve_plans=True)

    def after(run_id, answer):
        assert team.run("q", store=db, run_id=run_id).status == "paused"
        return team.run("q", store=db, run_id=run_id, replies=answer)

    assert after("no", Reply.reject()).status == "failed" and not ran
    assert after("yes", Reply.approve()).answer == "q"
    plan = load_run(db, "yes").turns[0].plan
    run = after("edit", Reply.edit(plan.edit("a", worker="nobody")))
    assert run.status == "paused" and "unknown worker" in run.error
    assert after("edit", Reply.edit(plan.edit("a", instruction="{input}!"))).answer == "q!"

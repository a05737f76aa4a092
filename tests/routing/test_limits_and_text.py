"""The adaptive router chooses how long a worker may think, and reads what it wrote."""

import json
from dataclasses import replace

import pytest
import torch

from tests.routing import thinkers
from topoloom import Orchestrator, Worker, load_policy
from topoloom.evaluation.recording import Row
from topoloom.policies.adaptive.reader import Reader
from topoloom.training import evaluate, record, train

pytestmark = pytest.mark.filterwarnings("ignore:The policy has collapsed")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record(thinkers.tasks(), thinkers.pool(), tmp_path_factory.mktemp("thinkers"))


@pytest.fixture(scope="module")
def router(recording, tmp_path_factory):
    folder = tmp_path_factory.mktemp("router")
    train("adaptive", recording, folder, encoder="hashing")
    return load_policy(folder)


def changed(recording, **fields):
    return recording.having(
        Row(row.task, {name: replace(each, **fields) for name, each in row.outcomes.items()})
        for row in recording.rows
    )


def test_cutting_off_long_thought_scores_more_for_a_third_of_the_cost(router, recording):
    report = evaluate(router.at(0.35), recording)
    assert report.policy.score > report.baseline().score + 0.05 and report.policy.cost < 0.35
    assert "cascade, one limit" in str(report)


def test_replay_charges_a_cut_off_call_its_limit(router, recording):
    rows, cut_off = {row.task.id: row for row in recording.rows}, 0
    for task in json.loads(evaluate(router.at(0.35), recording).to_json())["tasks"]:
        dollars = 0
        for name, limit in zip(task["calls"], task["limits"], strict=True):
            tokens, price = rows[task["id"]].outcomes[name].output_tokens, thinkers.PRICES[name]
            dollars += (20 * price[0] + min(tokens, limit or tokens) * price[1]) / 1e6
            cut_off += tokens > (limit or tokens)
        assert (task["status"], task["cost_usd"]) == ("answered", pytest.approx(dollars))
    assert cut_off > 5


def test_the_curve_agrees_with_the_engine_under_limits_and_with_text(router, recording):
    for each in (router.at(0.15), router.at(0.35), router):
        report = evaluate(each, recording)
        point = report.curves["adaptive"][router.config.curve.index(each.point)]
        assert point == pytest.approx((report.policy.cost, report.policy.score), abs=1e-4)


def test_a_text_that_was_cut_at_a_space_scores_the_same(router, recording):
    spaced = recording.having(
        Row(row.task, {name: replace(o, text=f" {o.text}\n") for name, o in row.outcomes.items()})
        for row in recording.rows
    )
    assert evaluate(router, spaced).policy.score == evaluate(router, recording).policy.score


def test_live_runs_do_and_cost_what_replay_said(router, recording, server):
    team, tasks = Orchestrator(thinkers.served(server), router.at(0.35)), thinkers.tasks()
    questions, faults = {task.id: task.question for task in tasks}, []
    for task in evaluate(router.at(0.35), recording).tasks[:40]:
        run = team.run(questions[task.id])
        assert (run.status, run.error) == ("answered", None)
        assert run.answer.endswith(f"Answer: {task.answer}")
        assert (run.cost_usd, run.confidence) == pytest.approx((task.cost_usd, task.confidence))
        faults += [call.fault for call in run.calls]
    assert "cut_off" in faults and len(server.seen) == len(faults)


def test_a_router_never_raises_a_worker_s_own_limit(router, server):
    Orchestrator(thinkers.served(server, max_output_tokens=100), router.at(0.35)).run("fact 1")
    assert {seen.body["max_completion_tokens"] for seen in server.seen} == {100}


def test_a_limit_stays_above_a_budget_for_thinking(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    options = {"thinking": {"type": "enabled", "budget_tokens": 2_000}}
    worker = Worker("deep", "anthropic:claude-sonnet-4-5", settings=options)
    assert [worker.limited_to(n).max_output_tokens for n in (500, 3_000)] == [2_001, 3_000]


def test_reading_the_reply_gains_on_held_out_tasks(recording):
    # With equal lengths, only its words say when the quick worker is wrong.
    with_text = changed(recording, output_tokens=400)
    scores = [
        evaluate(train("adaptive", each, cost_ratio=0.8, encoder="hashing"), each).policy.score
        for each in (with_text, changed(with_text, text=None))
    ]
    assert scores[0] > scores[1] + 0.1


def test_the_reader_learns_neither_the_answers_nor_its_own_rows():
    torch.manual_seed(0)
    scores = torch.randint(2, (400, 1)).float()
    answers = [f"It is ({'AB'[int(score)]}), or {int(score)}" for score in scores]
    # Twenty words of each reply's own, from a vocabulary so large that it could be memorised.
    words = [f"{a}{b}{c}" for a in "abcdefgh" for b in "abcdefgh" for c in "abcdefgh"]
    noise = [" ".join(words[at] for at in torch.randint(len(words), (20,))) for _ in scores]
    reader = Reader(0)
    for replies in (answers, noise):
        readings = reader.fit(replies, scores, torch.ones(400, 1, dtype=torch.bool))
        assert abs(readings[scores == 1].mean() - readings[scores == 0].mean()) < 0.08
    in_sample = reader(noise)[:, None]
    assert in_sample[scores == 1].mean() - in_sample[scores == 0].mean() > 0.15

import itertools
import threading

import pytest
from langchain_core.runnables import RunnableLambda

from tests.engine.kit import DIME, FULL, one_step
from tests.routing import world
from tests.support.fake_openai import Act
from topoloom import InputError, Worker
from topoloom.training import Recording, Task, TrainingWarning, judge, record


def test_a_recording_loads_as_it_was_saved(recording, tmp_path):
    assert Recording.load(recording.save(tmp_path)) == recording


def test_only_what_is_new_is_paid_for(server, tmp_path):
    def requests_for(count, *workers):
        before = len(server.seen)
        record(world.tasks(count), workers, tmp_path)
        return len(server.seen) - before

    first, second = server.worker("first"), server.worker("second")
    assert [requests_for(3, first), requests_for(3, first), requests_for(4, first)] == [3, 0, 1]
    assert requests_for(4, first, second) == 4
    assert requests_for(4, server.worker("first", role="Be brief."), second) == 4


def test_a_budget_stops_it_and_another_carries_on(server, tmp_path):
    server.default = lambda body: FULL
    arguments = (world.tasks(8), [server.worker(**DIME)], tmp_path)
    with pytest.warns(TrainingWarning, match="3 of 8 answers are missing.*budget"):
        assert record(*arguments, budget_usd=0.55).gaps == 3
    assert (record(*arguments, budget_usd=0.55).gaps, len(server.seen)) == (0, 8)


def test_an_outage_is_a_gap_and_a_cut_off_reply_is_a_paid_miss(server, tmp_path):
    server.script.extend([Act(status=401), Act("It is", finish="length")])
    with pytest.warns(TrainingWarning, match="API key"):
        gap, miss = record(world.tasks(2), [server.worker()], tmp_path, concurrency=1).rows
    outcome = miss.outcomes["model"]
    assert (gap.outcomes, outcome.answer, outcome.score, outcome.input_tokens) == ({}, None, 0, 10)


def test_a_judge_or_a_function_scores(server, tmp_path):
    server.script.extend([Act("CORRECT"), Act("That is INCORRECT")])

    def scores(metric):
        made = record(world.tasks(2), [world.worker("owl")], tmp_path, metric=metric, concurrency=1)
        return [row.outcomes["owl"].score for row in made.rows]

    assert scores(judge(server.worker())) == scores(judge(server.worker())) == [1, 0]
    assert (len(server.seen), scores(lambda reply, task: 0.25)) == (2, [0.25, 0.25])


def test_bad_input_spends_nothing(server, tmp_path):
    with pytest.raises(InputError, match="'late' has no answer"):
        record([*world.tasks(2), Task(id="late", question="Why?")], [server.worker()], tmp_path)
    unpriced = Worker("new", "openai:unlisted", base_url=server.url)
    with pytest.raises(InputError, match="no known price"):
        record(world.tasks(2), [server.worker(), unpriced], tmp_path)
    assert not server.seen


def test_another_tool_s_recording_is_not_overwritten(recording, tmp_path):
    with pytest.raises(InputError, match="would be lost"):
        record(world.tasks(2), world.pool(), recording.save(tmp_path))


@pytest.mark.parametrize("wrap", [lambda function: function, RunnableLambda])
def test_a_changed_closure_or_runnable_is_asked_again(tmp_path, wrap):
    def answers(text):
        worker = Worker("w", wrap(lambda _: text), price=(1, 1))
        return {row.outcomes["w"].answer for row in record(world.tasks(2), [worker], tmp_path).rows}

    assert [answers(text) for text in ("1", "2", "1")] == [{"1"}, {"2"}, {"1"}]


def test_a_worker_that_cannot_be_seen_into_needs_a_key_to_be_paid_once(tmp_path):
    calls, lock = itertools.count(), threading.Lock()

    def function(request):
        with lock:
            return str(next(calls))

    with pytest.warns(TrainingWarning, match="cache_key"):
        record(world.tasks(1), [Worker("w", function, price=(1, 1))], tmp_path)
    for _ in range(2):
        record(world.tasks(1), [Worker("w", function, price=(1, 1), cache_key="1")], tmp_path)
    assert next(calls) == 2


def test_a_recording_shares_a_cache_with_runs_and_keeps_like_workers_apart(server, tmp_path):
    (task,), cache = world.tasks(1), tmp_path / "calls.db"
    one_step(server.worker()).run(task.question, cache=cache)
    record([task], [server.worker("first")], tmp_path / "a", cache=cache, marks=False)
    assert len(server.seen) == 1
    twins = [server.worker("first"), server.worker("twin")]
    record([task], twins, tmp_path / "b", cache=cache, marks=False)
    assert len(server.seen) == 2


def test_a_new_recording_asks_for_a_mark_and_keeps_the_end_of_the_reply(server, tmp_path):
    reply = "Hmm, 12 or 13. " * 200 + "\nAnswer: 0"
    server.default = lambda body: Act(reply)
    record(world.tasks(1), [server.worker()], tmp_path)
    outcome = Recording.load(tmp_path).rows[0].outcomes["model"]
    assert '"Answer: "' in server.seen[0].prompt
    assert (outcome.answer, outcome.score, outcome.text) == ("0", 1, reply[-1_200:])


def test_a_folder_keeps_its_first_choice_of_marks_so_that_nothing_is_paid_twice(server, tmp_path):
    record(world.tasks(1), [server.worker()], tmp_path, marks=False)
    record(world.tasks(2), [server.worker()], tmp_path)
    assert [seen.prompt for seen in server.seen] == [task.question for task in world.tasks(2)]

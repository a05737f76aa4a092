"""Orchestra-o1's batches, backends, tool covers and history."""

import itertools
import json
import random

import pytest

from tests.planners.stage import UNUSED, after, complete, delegate, started
from topoloom.errors import InputError, PlanError
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.orchestra.history import history
from topoloom.policies.orchestra.scheduling import Goal, cover_tools, select_batch, tool_abilities
from topoloom.record import WorkerInfo

POOL = started(
    WorkerInfo(name="dear", price=(10, 40), capabilities=("image", "audio")),
    WorkerInfo(name="cheap", price=(0.1, 0.4)),
    WorkerInfo(
        name="handy",
        price=(1, 4),
        tools=dict.fromkeys(["ImageAnalysisAction", "ocr", "web_search", "run_python"], ""),
    ),
)


def staffed(task, **settings):
    node = Orchestra(UNUSED, **settings).read(POOL, delegate(task)).plan.nodes[0]
    return node.worker, node.tools


def goal(name, cost=0.0, needs=()):
    return Goal(id=name, task=name, worker="w", cost_usd=cost, needs=needs)


def test_the_cheapest_backend_that_fits_is_matched():
    assert staffed({}) == ("cheap", None)
    assert staffed({"modalities": ["image"]}) == ("handy", ("ImageAnalysisAction",))
    assert staffed({"modalities": ["audio"], "model": "auto"}) == ("dear", ())
    assert staffed({"modalities": ["code", "web"]}) == ("handy", ("web_search", "run_python"))
    assert staffed({"tools": ["ocr"]}) == ("handy", ("ocr",))


def test_price_and_latency_trade_against_fit():
    # Handy costs $0.0018 more than cheap, and matches one more need.
    assert staffed({"modalities": ["code"]}, cost_weight=500)[0] == "handy"
    assert staffed({"modalities": ["code"]}, cost_weight=600)[0] == "cheap"
    assert staffed({"modalities": ["image"]}, latencies={"handy": 30})[0] == "dear"


def test_a_worker_s_strength_at_text_trades_against_its_price():
    # Dear costs $0.02 more than cheap, which weighs 0.2.
    assert staffed({}, strengths={"cheap": {"text": 0.9}, "handy": {"text": 0.9}})[0] == "cheap"
    assert staffed({}, strengths={"cheap": {"text": 0.7}, "handy": {"text": 0.7}})[0] == "dear"
    with pytest.raises(InputError, match="from 0 to 1"):
        Orchestra(UNUSED, strengths={"cheap": {"text": 7}})


def test_a_task_over_the_round_budget_goes_back_to_the_planner():
    with pytest.raises(PlanError, match=r"\$0.0200, over the round's budget of \$0.01"):
        staffed({"model": "dear"}, round_budget_usd=0.01)


def test_a_tool_with_a_silent_name_is_kept_unless_it_is_described():
    run = started(WorkerInfo(name="w", capabilities=("audio",), tools={"hear": "", "sum": ""}))
    reply = delegate({"modalities": ["audio"]})
    assert Orchestra(UNUSED).read(run, reply).plan.nodes[0].tools == ("hear", "sum")
    described = Orchestra(UNUSED, tool_modalities={"hear": ["audio"]})
    assert described.read(run, reply).plan.nodes[0].tools == ("hear",)
    assert tool_abilities("ParseAudioAction") == tool_abilities("analyze_audio") == {"audio"}


def test_the_tool_cover_is_the_smallest_where_a_greedy_one_is_not():
    tools = {"wide": set("bcde"), "left": set("abc"), "right": set("def")}
    assert cover_tools(set("abcdef"), tools, tool_weight=0.5) == ("left", "right")
    assert cover_tools(set("abcdef"), tools, tool_weight=2.5) == ("wide",)


def test_a_batch_favours_goals_that_others_wait_for():
    goals = [goal("lone"), goal("root"), goal("leaf", needs=("root",))]
    batches = [[g.id for g in select_batch(goals, size=n, budget_usd=1)] for n in (1, 2, 3)]
    assert batches == [["root"], ["lone", "root"], ["lone", "root", "leaf"]]


@pytest.mark.parametrize("seed", range(10))
def test_the_ready_batch_is_as_good_as_an_exhaustive_search(seed):
    rng = random.Random(seed)
    ready = [goal(f"r{n}", rng.random()) for n in range(7)]
    waiting = [goal(f"w{n}", 99, (rng.choice(ready).id,)) for n in range(9)]

    def utility(batch):
        return sum(1 + sum(g.id in w.needs for w in waiting) for g in batch)

    subsets = (s for size in range(4) for s in itertools.combinations(ready, size))
    best = max(utility(s) for s in subsets if sum(g.cost_usd for g in s) <= 1)
    batch = select_batch([*ready, *waiting], size=3, budget_usd=1)
    assert utility(batch) == best
    assert len(batch) <= 3 and sum(g.cost_usd for g in batch) <= 1


def test_an_answer_below_the_stop_threshold_is_checked_first():
    policy = Orchestra(UNUSED, stop_threshold=0.8)
    doubted = policy.read(POOL, complete("41", stop_probability=0.7))
    assert doubted.plan.terminator is None
    assert "41" in doubted.plan.nodes[0].instruction
    sure = policy.read(POOL, complete("42", stop_probability=0.8))
    assert (sure.plan.terminator.answer, sure.confidence) == ("42", 0.8)


def test_history_keeps_what_bears_on_the_question():
    run = POOL.model_copy(update={"input": "When did the lighthouse open?"})
    filler = "Gulls fly about all day. " * 400
    outputs = [f"{filler}The lighthouse dates from 1871. {filler}", OSError("no such page")]
    run = after(run, Orchestra(UNUSED).read(run, delegate({}, {})), *outputs)
    text = history(run, max_tokens=100, result_chars=4_000)
    found, failed = map(json.loads, text.splitlines())
    assert len(text) <= 400
    assert "The lighthouse dates from 1871." in found["result"]
    assert "no such page" in failed["error"]


@pytest.mark.parametrize("max_tokens", [1, 120, 500, 3_000])
def test_history_never_passes_its_limit(max_tokens):
    run = POOL
    for _ in range(8):
        run = after(run, Orchestra(UNUSED).read(run, delegate({}, {})), '"\n' * 900, "語" * 9_000)
    text = history(run, max_tokens=max_tokens, result_chars=4_000)
    assert len(text.encode()) <= 4 * max_tokens
    assert ('"step 15"' in text) == (max_tokens > 1)
    assert ("left out" in text) == (max_tokens in (120, 500))

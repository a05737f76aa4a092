"""Whatever a grammar allows is a valid plan, whichever tokens the model picks."""

import random

import pytest
from llguidance import LLMatcher, LLTokenizer

from tests.planners.stage import UNUSED, after, complete, delegate, final, lists, routes, started
from topoloom.nodes.validation import validate_plan
from topoloom.policies.conductor import Conductor
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.uno import Uno
from topoloom.record import Limits, WorkerInfo

BYTES = LLTokenizer("byte")
POOL = [
    WorkerInfo(name='odd "name" <1> & é\\', tools={"view_image": "", "run_python": ""}),
    WorkerInfo(name="ear", capabilities=("audio",)),
    *(f"w{n}" for n in range(10)),
]
FIRST = {
    Conductor: lists([0, 1], ["a", "b"], [[], [0]]),
    Uno: routes((1, "ear", "reason", ""), (2, "w1", "direct_answer", "1")),
    Orchestra: delegate({"model": "ear"}, {"model": "w1", "depends_on": [0]}),
}


def random_walk(grammar, seed):
    matcher, pick, chosen = LLMatcher(BYTES, grammar), random.Random(seed).choice, []
    while not matcher.is_stopped():
        allowed = [byte for byte, on in enumerate(matcher.compute_logit_bias()[:256]) if on]
        # Half the picks are punctuation, which is what could break a reply's structure.
        marks = [byte for byte in allowed if chr(byte) in " \"'<>/&#{}[],:=\\"]
        chosen.append(pick(pick([allowed, marks or allowed])))
        assert matcher.consume_token(chosen[-1])
    assert not matcher.is_error()
    return bytes(chosen).decode()


def allows(grammar, text):
    matcher = LLMatcher(BYTES, grammar, log_level=0)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@pytest.mark.parametrize("kind", FIRST)
@pytest.mark.parametrize("moment", ["first", "later", "after a failure", "last"])
def test_random_walks_give_valid_plans(kind, moment):
    policy = kind(UNUSED, max_chars=8, compact=moment == "later")
    run = started(*POOL, limits=Limits(max_turns=2 if moment == "last" else 12))
    if moment != "first":
        outcome = OSError("down") if moment == "after a failure" else "fine"
        run = after(run, policy.read(run, FIRST[kind]), "fine", outcome)
    plans = set()
    for seed in range(16):
        plan = policy.read(run, random_walk(policy.grammar(run), seed)).plan
        validate_plan(plan, workers=[worker.name for worker in run.workers], earlier=run.steps)
        plans.add(plan.fingerprint)
    assert len(plans) > 8


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    ("kind", "reply"),
    [*FIRST.items(), (Uno, final("1 < 2")), (Orchestra, complete("é", stop_probability=0.75))],
)
def test_the_grammar_allows_a_teachers_reply_as_we_write_it(kind, reply, compact):
    policy, run = kind(UNUSED, compact=compact), started(*POOL)
    written = policy.read(run, reply).notes["reply"]
    assert allows(policy.grammar(run), written)
    assert not allows(policy.grammar(run), written + " ")


def test_conductor_may_accept_only_an_answer_that_exists():
    policy, run = Conductor(UNUSED), started(*POOL)
    first = policy.read(run, FIRST[Conductor])
    moments = [run, after(run, first, "a", OSError()), after(run, first, "a", "b")]
    assert [allows(policy.grammar(m), policy.write([])) for m in moments] == [False, False, True]

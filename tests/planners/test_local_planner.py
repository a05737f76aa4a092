"""A real, untrained model as the planner."""

import pytest

from tests.planners.stage import signing
from topoloom import Orchestrator, Worker
from topoloom.policies.conductor import Conductor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.models
def test_a_local_planner_is_constrained_and_records_its_tokens():
    from transformers import AutoTokenizer

    planner = Worker("planner", f"local:{MODEL}")
    policy = Conductor(planner, compact=True, rounds=1, retries=0, max_steps=2, max_chars=12)
    run = Orchestrator(signing("a", "b"), policy=policy).run("Why is the sky blue?")

    [sample] = run.turns[0].decision.samples
    assert (run.status, sample.error) == ("answered", None)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    assert tokenizer.decode(sample.token_ids, skip_special_tokens=True) == sample.text
    assert len(sample.logprobs) == len(sample.token_ids)
    assert min(sample.logprobs) < 0 and max(sample.logprobs) <= 0

"""What TRL computes from our batches, against the formulas written out in plain torch."""

import copy

import pytest
import torch

from topoloom.policies.planning.training.grpo import reinforce
from topoloom.policies.planning.training.models import load_trainable
from topoloom.policies.planning.training.recipe import Episode
from topoloom.policies.planning.training.sft import fine_tune
from topoloom.record import Sample


def turn(*contents, text):
    roles = ("user", "assistant", "user")
    messages = [{"role": r, "content": c} for r, c in zip(roles, contents, strict=False)]
    return Sample(messages=messages, text=text)


ASKS = turn("What shape is item 11?", text="mason")
ANSWERS = turn("What shape is item 11?", "mason", "square", text="square")
ERRS = turn("What shape is item 11?", text="painter")


def log_probabilities(weights, sample):
    """Of the reply's tokens and its end, read on their own after the prompt."""
    prompt = weights.encode(list(sample.messages))
    reply = weights.tokenizer.encode(sample.text + "<end>", add_special_tokens=False)
    logits = weights.model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(reply)), reply]


def test_the_sft_loss_is_the_mean_over_the_planners_own_tokens(settings, tmp_path):
    settings = settings(sft_epochs=1, sft_batch=2, micro_batch=1)
    weights = load_trainable(settings)
    expected = -torch.cat([log_probabilities(weights, s) for s in (ASKS, ANSWERS, ERRS)]).mean()
    (point,) = fine_tune(weights, [[ASKS, ANSWERS], [ERRS]], settings, tmp_path, lambda _: None)
    assert point["loss"] == pytest.approx(expected.item(), rel=1e-3)


class Scripted(list):
    def episodes(self, indices, step, first_slot):
        return [Episode(turns, {}) for turns in self]


@pytest.mark.parametrize(("micro_batch", "beta"), [(1, 0), (4, 0), (2, 0.1)])
def test_the_grpo_gradient_weights_each_turn_by_its_advantage(
    settings, tmp_path, micro_batch, beta
):
    episodes = [[(ASKS, 1.0), (ANSWERS, 0.5)], [(ERRS, -1.0)], [(ERRS, -1.0)], [(ASKS, 0.0)]]
    settings = settings(questions=1, group_size=4, micro_batch=micro_batch, beta=beta)
    weights = load_trainable(settings)
    by_hand = copy.deepcopy(weights)
    terms = torch.cat([-a * log_probabilities(by_hand, s) for turns in episodes for s, a in turns])
    terms.mean().backward()  # At the first update ρ is 1, and the KL term has no gradient.
    gradient = torch.cat([p.grad.flatten() for p in by_hand.model.parameters() if p.requires_grad])

    (point,) = reinforce(weights, Scripted(episodes), settings, 1, tmp_path, lambda _: None)

    assert point["grad_norm"] == pytest.approx(gradient.norm().item(), rel=1e-3)
    assert log_probabilities(weights, ERRS).sum() < log_probabilities(by_hand, ERRS).sum()


@pytest.mark.parametrize("is_fine_tuned", [False, True])
def test_the_kl_reference_is_the_model_before_the_first_update(settings, tmp_path, is_fine_tuned):
    settings = settings(questions=1, group_size=2, beta=0.1, sft_epochs=1, sft_batch=1)
    weights = load_trainable(settings)
    if is_fine_tuned:
        fine_tune(weights, [[ASKS], [ERRS]], settings, tmp_path / "sft", lambda _: None)
    recipe = Scripted([[(ASKS, 1.0)], [(ERRS, -1.0)]])

    first, *_, last = reinforce(weights, recipe, settings, 3, tmp_path / "rl", lambda _: None)

    assert first["kl"] == pytest.approx(0, abs=1e-9)
    assert last["kl"] > 1e-6

"""Each trainer's arithmetic, against examples worked by hand."""

from math import exp, log

import pytest
import torch

from topoloom.evaluation import baselines
from topoloom.evaluation.report import Interval
from topoloom.evaluation.table import Table
from topoloom.evaluation.votes import NO_VOTE, agreement
from topoloom.policies.adaptive.belief import Belief, Shares, belief_loss
from topoloom.policies.adaptive.evidence import likeness
from topoloom.policies.adaptive.stopping import fit_gain
from topoloom.policies.evolve_router.policy import AdaptiveK, weighted_agreement
from topoloom.policies.evolve_router.recipe import routing_loss, team_sizes
from topoloom.policies.puppeteer.reinforce import advantages, policy_loss, returns


def test_the_routing_loss_is_kl_to_softened_scores():
    best = 0.999 * exp(4) / (exp(4) + 1) + 0.0005
    expected = best * log(best / 0.5) + (1 - best) * log((1 - best) / 0.5)
    loss = routing_loss(torch.zeros(1, 2), torch.tensor([[1.0, 0.0]]))
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert routing_loss(torch.zeros(1, 2), torch.zeros(1, 2)).item() == pytest.approx(0, abs=1e-6)


def test_agreement_is_weighted_and_a_null_answer_dilutes_it():
    agreed, totals = weighted_agreement([("a", 0.4), ("b", 0.2), ("a", 0.1), (None, 0.1)])
    assert (agreed, totals) == (pytest.approx(0.625), {"a": 0.5, "b": 0.2})


def test_calling_stops_at_agreement_or_at_the_largest_team():
    agreed = torch.tensor([[1, 0.9, 0.5, 0.5], [1, 0.5, 0.8, 0.9], [1, 0.5, 0.5, 0.5]])
    assert team_sizes(agreed, AdaptiveK(k_min=2, k_max=4, tau=0.8)).tolist() == [2, 3, 4]


def test_the_belief_loss_counts_each_distinct_answer_once():
    # Two agents gave the right answer, one a wrong one, and the fourth was not called.
    answers, scores = torch.tensor([[0, 0, 1, 2]]), torch.tensor([[1.0, 1.0, 0.0, 0.0]])
    called = torch.tensor([[True, True, True, False]])
    loss = belief_loss(torch.tensor([[0.7, 0.7, 0.2, 0.0]]), answers, called, scores)
    assert loss.item() == pytest.approx(-log(0.7) - log(0.8))


def test_the_belief_sets_an_answer_s_supporters_against_its_rivals_and_against_none():
    # The first two agree. The third differs, and the fourth was cut off, which adds to the doubt.
    answers, belief = torch.tensor([[0, 0, 2, NO_VOTE]]), Belief(4)
    belief.rivalry.data.zero_()  # a rivalry of a half
    support = torch.tensor([[[1.0, 0], [0.2, 0.9], [0.5, 0], [9, 9]]])
    doubt = torch.tensor([[[0.0, 0], [0, 0], [0, 0], [0.7, 0]]])
    same, none = agreement(answers).float(), torch.zeros(1, 4, 4)
    shares = Shares(answers, none[0], same, support, none, doubt)
    ours, theirs = exp(1 + 0.2 + 0.9 / 3), exp(0.5)
    first, second = ours / (ours + exp(0.7) + theirs / 2), theirs / (theirs + exp(0.7) + ours / 2)
    weighed = belief.weigh(shares, torch.tensor(True))[0].tolist()
    assert weighed == pytest.approx([first, first, second, 0])


def test_a_round_s_gain_is_a_ridge_regression_at_each_price():
    known, gains = torch.tensor([[10.0, 0], [10, 0], [0, 2]]), torch.tensor([[1.0], [0], [-1]])
    assert fit_gain(known, gains)[:, 0].tolist() == pytest.approx([10 / 230, -2 / 34])


def test_free_text_answers_are_alike_by_the_words_that_the_question_lacks():
    keys, texts = ["north heron bay", "heron bay", None], ["", "It lies to the north.", ""]
    alike = likeness("Which bay?", keys, texts)
    assert alike[0, 1].tolist() == pytest.approx([2 / 3, 1]) and not alike[2].any()


def test_a_limit_cuts_off_longer_replies_and_charges_up_to_it():
    table = Table(
        scores=torch.ones(2, 1),
        dollars=torch.tensor([[3.0], [11]]),
        answers=torch.zeros(2, 1, dtype=torch.long),
        tokens=torch.tensor([[200.0], [1_000]]),
        writing=torch.tensor([[2.0], [10]]),
        saved=torch.zeros(2, 1),
    ).limited(200)
    assert (table.scores.tolist(), table.answers.tolist()) == ([[1], [0]], [[0], [NO_VOTE]])
    assert table.costs(best=0)[:, 0].tolist() == pytest.approx([3 / 7, 3 / 7])


def test_the_return_is_discounted_and_charged_for_each_turn():
    last = 1 - 0.1 * 3 * log(1 + 2 / 4)
    assert returns([2, 3], 1.0, depth=4) == pytest.approx([0.99 * last - 0.2 * log(1.25), last])


def test_the_baseline_is_the_mean_of_the_other_rollouts():
    assert advantages([[1.0, 2.0], [0.0], [0.5]]) == [[0.75, 1.75], [-0.75], [0.0]]


def test_the_policy_loss_weighs_each_draw_by_its_advantage():
    odds = torch.tensor([[0.25, 0.75]])
    loss = policy_loss(odds.log(), torch.tensor([[2.0, 1.0]]), torch.tensor([0.5]), episodes=2)
    entropy = -(0.25 * log(0.25) + 0.75 * log(0.75))
    assert loss.item() == pytest.approx(-(0.5 * (2 * log(0.25) + log(0.75)) + 0.001 * entropy) / 2)


def test_the_interval_uses_student_s_t():
    interval = Interval.of([1, 0, 1, 1, 0, 1, 1, 1, 0, 1])
    assert (interval.mean, interval.margin) == pytest.approx((0.7, 2.262 * 0.15275), abs=1e-3)


def test_the_baselines_on_two_tasks():
    table = Table(
        scores=torch.tensor([[0.0, 1, 1], [1, 0, 0]]),
        dollars=torch.tensor([[4.0, 2, 1], [4, 2, 1]]),
        answers=torch.tensor([[0, 1, 1], [0, 1, 2]]),
        tokens=torch.ones(2, 3),
        writing=torch.zeros(2, 3),
        saved=torch.zeros(2, 3),
    )
    vote, oracle = baselines.vote(table, 3), baselines.oracle(table)
    cascade = baselines.cascade(table, [2, 1, 0])
    assert (vote.scores.tolist(), vote.dollars.tolist()) == ([1, 1], [7, 7])
    assert (oracle.scores.tolist(), oracle.dollars.tolist()) == ([1, 1], [1, 4])
    assert (cascade.dollars.tolist(), cascade.rounds.tolist()) == ([3, 7], [1, 2])

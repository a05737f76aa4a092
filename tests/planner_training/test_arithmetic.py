"""Rewards, advantages and masks, against examples worked by hand."""

from pytest import approx, mark

from topoloom.policies.conductor.recipe import conductor_reward
from topoloom.policies.orchestra.recipe import decision_reward
from topoloom.policies.planning.training import advantages
from topoloom.policies.planning.training.grpo import merge_repeats
from topoloom.policies.planning.training.sequences import Tokens, join_turns
from topoloom.policies.planning.training.sft import labels
from topoloom.policies.uno.recipe import cost_reward, uno_reward

HALF_ROOT_2 = 0.7071


def near(rows):
    return [approx(row, abs=2e-3) for row in rows]


@mark.parametrize(
    ("valid", "score", "reward"), [(False, 1, 0), (True, 0, 0.5), (True, 0.5, 0.75), (True, 1, 1)]
)
def test_conductors_reward(valid, score, reward):
    assert conductor_reward(valid=valid, score=score) == reward


@mark.parametrize(
    ("right", "cost", "reward"), [(True, 0, 1), (True, 100, 0.95), (True, 400, 0.9), (False, 0, 0)]
)
def test_unos_reward_falls_with_the_root_of_cost(right, cost, reward):
    recent = [n**2 for n in range(21)]  # roots 0 to 20, so p5 is 1 and p95 is 19
    got = uno_reward(right=right, cost=cost, recent=recent, cost_weight=0.1)
    assert got == approx(reward)


@mark.parametrize("recent", [[], [3], [3, 3, 3]])
def test_costs_with_no_range_give_half_the_cost_term(recent):
    assert cost_reward(3, recent) == 0.5


def test_da_grpos_weights():
    def reward(*parts):
        names = ("well_formed", "valid_action", "tools", "decision")
        return decision_reward(**dict(zip(names, parts, strict=True)))

    alone = [reward(1, 0, 0, 0), reward(0, 1, 0, 0), reward(0, 0, 3, 0), reward(0, 0, 0, 3)]
    assert alone == approx([0.1, 0.1, 0.2, 0.6])
    assert reward(1, 1, 2, 1) == approx(0.2 + 0.4 / 3 + 0.2)


def test_standardising():
    assert advantages.standardise([0, 0.5, 1]) == approx([-1, 0, 1], abs=1e-3)
    assert advantages.standardise([0.1] * 3) == [0, 0, 0]
    assert advantages.standardise([]) == []


def test_a_turns_return_is_the_discounted_reward_and_all_later_shaping():
    assert advantages.turn_returns(1, [0.05, -0.05, 0.05]) == approx([1.05, 1, 1.05])
    assert advantages.turn_returns(1, [0.1, 0.2], discount=0.5) == approx([0.7, 1.2])


def test_agentic_grpo_gives_each_turn_its_own_advantage_and_plain_grpo_does_not():
    returns = [[1, 1], [0.5, 0], [0]]  # the five have a mean of 0.5, and a deviation of 0.5
    assert advantages.turn_advantages(returns) == near([[1, 1], [0, -1], [-1]])
    assert advantages.plain_advantages(returns) == near([[1, 1], [0, 0], [-1]])
    by_round = [[1, HALF_ROOT_2], [0, -HALF_ROOT_2], [-1]]
    assert advantages.round_advantages(returns) == near(by_round)


def test_agentic_grpo_favours_both_right_answers_when_only_they_reach_a_third_turn():
    got = advantages.turn_advantages([[0.95] * 3, [0.94] * 3, [0, 0], [0, 0]])
    assert got == near([[0.785] * 3, [0.764] * 3, [-1.162] * 2, [-1.162] * 2])


def test_tree_grpo_compares_siblings_and_trains_a_shared_turn_once():
    # "a" is worth the mean of its two endings, 0.5, and beats "b". "y" has no sibling after "b".
    replies = [["a", "x"], ["b", "y"], ["a", "z"]]
    got = advantages.tree_advantages([[1, 1], [0, 0], [0, 0]], replies, copied=[0, 0, 1])
    assert got == near([[HALF_ROOT_2, HALF_ROOT_2], [-HALF_ROOT_2, 0], [0, -HALF_ROOT_2]])


def test_prompts_and_observations_are_masked():
    (tokens,) = join_turns([([1, 2], [3], 0.5), ([1, 2, 3, 4, 5], [6, 7], -1)])
    assert tokens == Tokens(
        ids=(1, 2, 3, 4, 5, 6, 7),
        mask=(0, 0, 1, 0, 0, 1, 1),
        advantages=(0, 0, 0.5, 0, 0, -1, -1),
    )
    assert labels(tokens) == [-100, -100, 3, -100, -100, 6, 7]


def test_a_rewritten_history_starts_a_new_sequence():
    first, second = join_turns([([1, 2], [3], 1), ([1, 9], [4], 2)])
    assert (first.ids, second.ids, second.mask) == ((1, 2, 3), (1, 9, 4), (0, 0, 1))


def test_repeats_add_up_and_sequences_with_no_advantage_are_dropped():
    def tokens(last, advantage):
        return Tokens((1, last), (0, 1), (0, advantage))

    assert merge_repeats([tokens(2, 1), tokens(3, 0), tokens(2, 0.5)]) == [tokens(2, 1.5)]

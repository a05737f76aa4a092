"""Each recipe's groups, from scripted planners run through the real engine."""

import itertools
import json

import pytest

from tests.planner_training import tiny
from tests.planner_training.tiny import conclusion
from tests.support.fake_openai import Act
from topoloom import Orchestrator, Worker
from topoloom.policies.conductor import Conductor
from topoloom.policies.conductor.recipe import ConductorRecipe
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.orchestra.recipe import OrchestraRecipe
from topoloom.policies.planning.training.curriculum import Curriculum, demonstration, rl_tasks
from topoloom.policies.uno import Uno
from topoloom.policies.uno.recipe import UnoRecipe

COLOUR, SHAPE = tiny.tasks()[:2]


def scripted(kind, *replies):
    """A planner that gives these replies in turn."""
    script = itertools.cycle(replies)

    def plan(request):
        return next(script)

    return kind(Worker("planner", plan), retries=0, compact=True)


def group(recipe, step=0):
    return recipe.episodes([0], step, first_slot=0)


def rewards(episodes):
    return sorted(episode.figures["reward"] for episode in episodes)


def conductor(env, *replies, recursion_from=9):
    return ConductorRecipe(env, scripted(Conductor, *replies), [COLOUR], recursion_from)


def asks(worker, method="conductor"):
    return tiny.delegate(method, worker)


def test_conductor_rewards_nonsense_a_wrong_answer_and_a_right_one(env):
    episodes = group(conductor(env(group_size=3), "hello", asks("mason"), asks("painter")))
    got = {sample.text: (e.figures["reward"], a) for e in episodes for sample, a in e.turns}
    assert got == {
        "hello": (0, pytest.approx(-1, abs=1e-3)),
        asks("mason"): (0.5, 0),
        asks("painter"): (1, pytest.approx(1, abs=1e-3)),
    }


def test_a_provider_failure_is_left_out_of_the_group(env, server):
    server.default = lambda body: Act(status=503)
    pool = [Worker("painter", tiny.painter), server.worker("mason", retries=0)]
    recipe = conductor(env(pool, group_size=3), "hello", asks("mason"), asks("painter"))
    assert rewards(group(recipe)) == [0, 1]


def test_a_free_function_that_raises_is_the_plans_fault(env):
    pool = [Worker("painter", tiny.painter), Worker("mason", lambda request: 1 / 0)]
    recipe = conductor(env(pool, group_size=2), asks("mason"), asks("painter"))
    assert rewards(group(recipe)) == [0.5, 1]


def test_a_repeated_call_is_paid_once_and_still_counts_in_each_rollouts_cost(env, server):
    server.default = lambda body: Act("red")
    recipe = conductor(env([server.worker("painter")], group_size=4), asks("painter"))
    episodes = group(recipe) + group(recipe, step=1)
    assert len(server.seen) == 1
    assert recipe.env.spent_usd == pytest.approx(20e-6)
    assert [episode.figures["cost_usd"] for episode in episodes] == pytest.approx([20e-6] * 8)


def test_an_update_that_the_budget_cannot_cover_sends_nothing(env, server):
    recipe = conductor(env([server.worker("painter")], budget_usd=1e-6), asks("painter"))
    assert group(recipe) is None
    assert server.seen == []


def test_random_pools_show_each_question_its_own_subset(env):
    pool = [Worker(name, tiny.painter) for name in "abcd"]
    recipe = conductor(env(pool, group_size=2, random_pools=True), asks("painter"))
    rosters = [
        {episode.turns[0][0].messages[0]["content"] for episode in group(recipe, step)}
        for step in range(8)
    ]
    assert all(len(roster) == 1 for roster in rosters)
    assert {roster.pop().count(",") + 1 for roster in rosters} == {2, 3, 4}


def test_the_recursion_stage_trains_both_rounds_and_scales_the_first(env):
    first = iter([asks("painter"), asks("mason")])

    def plan(request):
        return conclusion("conductor", "") if "The answer" in request.prompt else next(first)

    policy = Conductor(Worker("planner", plan), retries=0, compact=True)
    episodes = group(ConductorRecipe(env(group_size=2), policy, [COLOUR], recursion_from=0))
    best = max(episodes, key=lambda episode: episode.figures["reward"])
    assert [a for _, a in best.turns] == pytest.approx([0.25 * 0.707, 0.707], abs=1e-3)


def test_the_recursion_stage_offers_a_self_call_and_trains_the_child_run_too(env):
    deeper = (
        """model_id=["self"]\nsubtasks=["What colour is item 10? Just say."]\naccess_list=[[]]"""
    )
    first = iter([deeper, asks("mason")])

    def plan(request):
        if "The answer" in request.prompt:
            return conclusion("conductor", "")
        return asks("painter") if "Just say" in request.prompt else next(first)

    policy = Conductor(Worker("planner", plan), retries=0, compact=True, recursion=True)
    episodes = group(ConductorRecipe(env(group_size=2), policy, [COLOUR], recursion_from=0))
    best = max(episodes, key=lambda episode: episode.figures["reward"])
    trained = {sample.text: advantage for sample, advantage in best.turns}
    assert '"self"' in best.turns[0][0].messages[0]["content"] and best.figures["score"] == 1
    assert trained[deeper] == trained[asks("painter")] == pytest.approx(0.25 * 0.707, abs=1e-3)


def uno(env, tmp_path, workers):
    choices = itertools.cycle(workers)
    policy = Uno(tiny.teacher("uno", lambda _: next(choices)), retries=0, compact=True)
    return UnoRecipe(env, policy, [COLOUR], tmp_path / "costs")


def test_uno_prefers_the_cheaper_of_two_right_answers(env, tmp_path):
    pool = [
        Worker("painter", tiny.painter, price=(1, 1)),
        Worker("mason", tiny.painter, price=(9, 9)),
    ]
    episodes = group(uno(env(pool, group_size=2), tmp_path, ["mason", "painter"]))
    episodes.sort(key=lambda episode: episode.figures["cost_usd"])
    assert [episode.figures["reward"] for episode in episodes] == pytest.approx([1, 0.9])
    assert [a for _, a in episodes[0].turns] == pytest.approx([0.865, 0.865], abs=2e-3)


def test_a_branch_of_tree_grpo_trains_only_its_own_turns(env, tmp_path):
    episodes = group(uno(env(group_size=4, advantage="tree"), tmp_path, ["painter", "mason"]))
    assert [len(episode.turns) for episode in episodes] == [2, 2, 1, 1]
    assert rewards(episodes) == pytest.approx([0, 0, 0.95, 0.95])


def expert_run(method="orchestra", task=COLOUR, **options):
    policy = tiny.PLANNERS[method](tiny.teacher(method, **options))
    return Orchestrator(tiny.pool(), policy).run(task.question)


def da_grpo(env, state, *replies, judge=None):
    def never(request):
        raise AssertionError("DA-GRPO executes nothing")

    policy = scripted(Orchestra, *replies)
    states = demonstration(policy, COLOUR, expert_run())
    pool = [Worker(name, never) for name in tiny.EXPERTS.values()]
    return OrchestraRecipe(env(pool, group_size=len(replies)), policy, [states[state]], judge)


def test_da_grpo_checks_format_and_action_by_code_and_grades_by_rules(env):
    replies = [
        "hello",
        '{"action": "dance"}',
        *(asks(w, "orchestra") for w in ("mason", "painter")),
    ]
    assert rewards(group(da_grpo(env, 0, *replies))) == pytest.approx([0, 0.1, 0.8, 1])
    replies = [conclusion("orchestra", answer) for answer in ("red", "blue")]
    assert rewards(group(da_grpo(env, 1, *replies))) == pytest.approx([0.4, 1])


def test_the_rules_see_that_an_expert_s_delegation_is_needless(env):
    again, answer = asks("painter", "orchestra"), conclusion("orchestra", "red")
    run = Orchestrator(tiny.pool(), scripted(Orchestra, again, again, answer)).run(COLOUR.question)
    policy = scripted(Orchestra, again, answer)
    recipe = OrchestraRecipe(
        env(group_size=2), policy, demonstration(policy, COLOUR, run)[1:], None
    )
    got = {episode.turns[0][0].text: episode.figures["reward"] for episode in group(recipe)}
    assert got == pytest.approx({again: 0.4, answer: 1})


@pytest.mark.parametrize("no_grades", ["I cannot say.", '{"tools": 9, "decision": 3}', "[1, 2]"])
def test_da_grpo_takes_a_judges_grades_and_drops_what_it_does_not_grade(env, no_grades):
    def judge(request):
        case = json.loads(request.prompt)
        assert (case["right_answer"], case["expert"]) == ("red", asks("painter", "orchestra"))
        return no_grades if "mason" in case["candidate"] else '{"tools": 3, "decision": 1}'

    replies = ["hello", asks("mason", "orchestra"), asks("painter", "orchestra")]
    recipe = da_grpo(env, 0, *replies, judge=Worker("judge", judge))
    assert rewards(group(recipe)) == pytest.approx([0, 0.6])


def lessons(curriculum, *tasks):
    taught = curriculum.env.pay_for(map(curriculum.curate, tasks), up_to=1)
    return [lesson for each in taught for lesson in each]


def test_the_curriculum_drops_solved_tasks_and_leaves_the_teachers_failures_for_rl(env):
    other_shape = tiny.tasks()[3]
    student = Uno(tiny.teacher("uno", lambda _: "painter"), compact=True)
    stored = {(SHAPE.question, ""): [expert_run("uno", SHAPE)]}
    teacher = Uno(tiny.teacher("uno", lambda _: "painter"))
    curriculum = Curriculum(env(probes=3), student, [teacher], None, stored)
    got = lessons(curriculum, COLOUR, SHAPE, other_shape)
    assert [lesson.outcome for lesson in got] == ["solved", "taught", "hard"]
    assert rl_tasks(got, hard_only=True) == [other_shape]
    assert rl_tasks(got, hard_only=False) == [SHAPE, other_shape]


def test_a_stored_run_that_is_wrong_or_of_another_method_teaches_nothing(env):
    runs = [expert_run("uno", choose=lambda _: "mason"), expert_run("orchestra")]
    curriculum = Curriculum(env(), scripted(Uno, ""), [], None, {(COLOUR.question, ""): runs})
    assert [(lesson.outcome, lesson.run) for lesson in lessons(curriculum, COLOUR)] == [
        ("hard", None)
    ]


def test_curation_keeps_only_rewrites_that_verify_and_do_not_give_the_answer_away(env):
    rewrites = [
        "Please: What colour is item 10?",
        "What colour is item 11?",
        "What colour is item 10? Red?",
        COLOUR.question,
    ]
    rewriter = Worker("rewriter", lambda r: rewrites[json.loads(r.prompt)["variant"] - 1])
    teacher = Orchestra(tiny.teacher("orchestra"))
    curriculum = Curriculum(env(rewrites=4), teacher, [teacher], rewriter, {})
    got = [(lesson.task.question, lesson.rewritten) for lesson in lessons(curriculum, COLOUR)]
    assert got == [(COLOUR.question, False), (rewrites[0], True)]

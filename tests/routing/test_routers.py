import json
from dataclasses import replace

import pytest
import torch

from tests.engine.kit import broken
from tests.routing import world
from topoloom import Graph, InputError, Orchestrator, Worker, load_policy
from topoloom.evaluation.recording import Row
from topoloom.policies.neural.encoders import load_encoder
from topoloom.policies.neural.entities import find_entities
from topoloom.policies.neural.features import Featurizer, Questions
from topoloom.policies.puppeteer.policy import Puppeteer
from topoloom.policies.puppeteer.reinforce import returns
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.training import TrainingWarning, evaluate, record, train

EASY, HARD = "Solve this easy problem: 901", "Solve this geometry problem: 903"


def rescored(recording, score, rows=None):
    """The recording with every outcome of these rows scored by `score(worker)`."""
    ids = {row.task.id for row in rows or recording.rows}
    return recording.having(
        Row(row.task, {name: replace(o, score=score(name)) for name, o in row.outcomes.items()})
        if row.task.id in ids
        else row
        for row in recording.rows
    )


def test_adaptive_beats_the_best_single_worker_for_less_on_held_out_tasks(trained, recording):
    report = evaluate(trained("adaptive"), recording)
    assert len(report.tasks) == 75 and report.baseline().workers == ("owl",)
    assert report.policy.score > report.baseline().score + 0.03 and report.policy.cost < 0.9
    assert report.policy.rounds <= 3 and report.calibration_error < 0.1
    assert len({task.calls for task in report.tasks}) > 1


@pytest.mark.pyg
def test_evolve_router_learns_who_is_good_at_what(trained, recording):
    router = trained("evolve-router")
    geometry, algebra = (
        [router.pick(f"Solve this {subject} problem: {n}") for n in range(900, 940)]
        for subject in ("geometry", "algebra")
    )
    assert geometry.count("owl") > 30 and algebra.count("cat") > geometry.count("cat") + 10
    report = evaluate(router, recording)
    assert report.policy.score > report.baseline().score


def test_puppeteer_scores_more_and_costs_less_than_its_untrained_self(trained, recording):
    after = evaluate(trained("puppeteer"), recording).policy
    before = evaluate(Puppeteer(trained("puppeteer").config), recording).policy
    assert after.score > before.score and after.cost < before.cost


def test_puppeteer_s_return_is_no_less_than_the_best_single_call_s(trained, recording):
    report = evaluate(trained("puppeteer"), recording)
    alone = returns([1.0, 0.0], report.baseline().score, depth=4)[0]
    # Its costs are charged as if all fell in the last turn, where they weigh most.
    costs = [0.0] * round(report.policy.rounds - 1) + [report.policy.cost, 0.0]
    assert returns(costs, report.policy.score, depth=4)[0] >= alone - 1e-6


def test_a_passage_gives_a_graph_more_entities_than_version_1_had():
    names = [f"Port{letter * 2}" for letter in "abcdefghijklmnopqrst"]
    context = " ".join(f"so Alder met {name}." for name in names)
    assert find_entities("Who met Alder?", context).texts == ["Alder", *names]
    assert len(find_entities("Who met Alder?", context, format_version=1).texts) == 8


@pytest.mark.parametrize("wording", ["about {}", "about geometry"])
def test_a_training_graph_does_not_give_its_own_task_s_outcome_away(wording):
    # Each task has an entity of its own, or all share one. The winner is a coin's toss.
    prompts = [wording.format(1_000 + n) for n in range(400)]
    questions = Questions.encode(load_encoder("hashing"), prompts, [""] * 400)
    winner = torch.randint(2, (400,), generator=torch.Generator().manual_seed(0))
    scores, widths = torch.eye(2)[winner], (questions.text.shape[1], questions.entities.shape[2])
    graphs = Featurizer(*widths, 2).fit(questions, scores.mean(1), scores, scores * 0 + 1)
    assert 0.4 < (graphs.agent_similarity[:, 0].argmax(1) == winner).float().mean() < 0.6


def test_a_passage_and_not_the_question_says_whether_two_entities_are_linked():
    def links(context, version=2):
        return find_entities("how is Alder tied to Birch?", context, version).links

    apart = "so Alder left.\n\nso Birch came."
    assert (links("so Alder met Birch."), links(apart)) == ([(0, 0, 1)], [])
    assert links(apart, version=1) == [(0, 0, 1)]


def test_a_reloaded_router_chooses_the_same(trained, recording, method, tmp_path):
    saved = load_policy(trained(method).save(tmp_path))
    ours, theirs = (evaluate(each, recording).tasks for each in (saved, trained(method)))
    assert [(task.calls, task.answer) for task in ours] == [(t.calls, t.answer) for t in theirs]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.json", "model.safetensors"]


def test_training_is_seeded_and_never_reads_the_held_out_rows(trained, recording, method):
    spoiled = rescored(recording, lambda name: float(name == "ant"), recording.split()[1].rows)
    again = train(method, spoiled, encoder="hashing")
    assert again.model.to_bytes() == trained(method).model.to_bytes()


@pytest.mark.filterwarnings("ignore:The policy has collapsed")
def test_a_cost_ratio_holds_on_new_tasks(recording, method, tmp_path):
    later = [task.model_copy(update={"split": "test"}) for task in world.tasks(500)[300:]]
    router = train(method, recording, cost_ratio=0.2, encoder="hashing")
    new = record(later, world.pool(), tmp_path)
    assert evaluate(router, new.having([*recording.rows, *new.rows])).policy.cost <= 0.2


def test_one_training_gives_the_whole_curve(trained, recording):
    router = trained("adaptive")
    thrifty, best = (evaluate(each, recording) for each in (router.at(0.1), router))
    assert thrifty.policy.cost < 0.1 < best.policy.cost and thrifty.policy.score < best.policy.score
    # The chart's curve is worked out without the engine, and must agree with it.
    point = best.curves["adaptive"][router.config.curve.index(router.point)]
    assert point == pytest.approx((best.policy.cost, best.policy.score), abs=1e-4)
    with pytest.raises(InputError, match="at least"):
        router.at(0.0001)


def test_a_saved_router_votes_on_the_free_text_of_live_workers(trained, method):
    run = Orchestrator(world.pool(), trained(method)).run(EASY)
    assert run.status == "answered" and run.answer.endswith("Answer: 6307")
    choice = run.turns[0].decision.choices[0]
    assert all(choice.probabilities[name] > 0 for name in choice.chosen)
    assert all(name in run.draw().dot for name in choice.chosen)


@pytest.mark.parametrize("fault", ["missing", "failing"])
def test_a_worker_that_is_down_is_routed_around(trained, method, fault):
    down = trained(method).explain(EASY).first[0]
    pool = [worker for worker in world.pool() if worker.name != down]
    pool += [Worker(down, broken)] if fault == "failing" else []
    run = Orchestrator(pool, trained(method)).run(EASY)
    assert run.status == "answered"
    assert run.answer in {world.reply(name, EASY) for name in world.PRICES if name != down}


def test_with_every_worker_down_the_run_fails(trained, method):
    run = Orchestrator([Worker(name, broken) for name in world.PRICES], trained(method)).run(EASY)
    assert (run.status, run.answer) == ("failed", None) and "it broke" in run.error


def test_a_pool_of_strangers_is_named_as_the_cause(trained, method):
    run = Orchestrator([Worker("other", str)], trained(method)).run(EASY)
    assert run.status == "failed" and "owl" in run.error and not run.calls


def test_an_untrained_router_works(method):
    assert Orchestrator(world.pool(), method).run(EASY).status == "answered"


def test_a_router_answers_a_graph_s_subtasks(trained):
    graph = Graph(workers=world.pool(), router=trained("adaptive"))
    graph.finish(graph.subtask("solve", "{input}"))
    run = graph.run(EASY)
    assert run.answer.endswith("6307") and run["solve"].child.confidence > 0.8


@pytest.mark.pyg
def test_explain_shows_the_router_s_view(trained):
    view = trained("evolve-router").explain(HARD, "A geometry problem from New York.")
    assert view.first[0] == "owl" and "New York" in view.entities and "owl" in str(view)


def test_training_warns_of_collapse_and_the_report_says_that_nothing_was_gained(recording):
    lopsided = rescored(recording, lambda name: float(name == "ant"))
    with pytest.warns(TrainingWarning, match="collapsed"):
        router = train("adaptive", lopsided, encoder="hashing")
    assert "does not beat the best single worker" in str(evaluate(router, lopsided))


def test_a_recording_whose_scores_are_all_zero_is_still_reported(trained, recording):
    report = evaluate(trained("adaptive"), rescored(recording, lambda name: 0.0))
    assert report.policy.score == 0 and "Every recorded score is 0" in str(report)
    assert all(task["calls"] for task in json.loads(report.to_json())["tasks"])


@pytest.mark.pyg
@pytest.mark.models
def test_the_policy_remembers_its_encoder(recording, tmp_path):
    train("evolve-router", recording, tmp_path)
    router = load_policy(tmp_path)
    assert (router.model.encoder.name, router.pick(HARD)) == (DEFAULT_ENCODER, "owl")


def test_damaged_weights_and_newer_formats_are_refused(trained, tmp_path):
    config = trained("adaptive").save(tmp_path) / "config.json"
    (tmp_path / "model.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match="Copy the whole folder"):
        load_policy(tmp_path)
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format_version 99"):
        load_policy(tmp_path)

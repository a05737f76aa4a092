"""Whole jobs on the tiny transformer."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.planner_training import tiny
from tests.planners.stage import started
from topoloom import Orchestrator, Worker, load_policy
from topoloom.errors import InputError
from topoloom.policies.planning.training.settings import PRESETS
from topoloom.training.planner import PlannerReport, PlannerSettings, train_planner

TASKS = tiny.tasks()
MANY_TURNS = {"steps": 24, "temperature": 0.7, "seed": 1}
FIXTURES = Path(__file__).parents[1] / "fixtures" / "planner"


def train(method, folder, settings, tasks=TASKS, workers=None, **options):
    return train_planner(
        method, tasks, workers or tiny.pool(), folder, settings=settings, **options
    )


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("conductor", {}),
        ("uno", MANY_TURNS | {"beta": 0.001}),
        ("uno", MANY_TURNS | {"advantage": "plain"}),
        ("uno", MANY_TURNS | {"advantage": "tree"}),
        ("orchestra", {"steps": 20}),
    ],
    ids=["grpo", "agentic-grpo", "plain-grpo", "tree-grpo", "da-grpo"],
)
def test_each_recipe_raises_the_held_out_score(method, changes, settings, tmp_path):
    report = train(method, tmp_path, settings(**changes))
    before, after = report.evaluations
    assert after.stage == "rl"
    assert after.score >= before.score + 0.25
    assert after.scores.keys() == {task.id for task in TASKS if task.split == "test"}


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_sft_learns_from_a_teacher_and_the_result_runs(lora_rank, settings, tmp_path):
    settings = settings(steps=0, sft_epochs=3, lora_rank=lora_rank, sft_learning_rate=2e-3)
    report = train("conductor", tmp_path, settings, teacher=tiny.teacher("conductor"))
    before, after = report.evaluations
    assert (before.score <= 0.6, after.score, report.lessons) == (True, 1, {"taught": 32})
    assert PlannerReport.load(tmp_path) == report
    files = {"config.json", "curves.svg", "report.json", "runs", "weights"}
    assert {file.name for file in tmp_path.iterdir()} == files

    # Conductor names workers by position, and this pool is in the other order.
    team = Orchestrator(tiny.pool()[::-1], load_policy(tmp_path))
    assert team.run("What shape is item 77?").answer == "square"
    strangers = Orchestrator([Worker("other", str)], load_policy(tmp_path))
    assert "trained for the workers painter, mason" in strangers.run("Hello").error


def test_held_out_tasks_are_never_taught(settings, tmp_path):
    copy = TASKS[-1].model_copy(update={"id": "copy", "split": "train"})
    train("conductor", tmp_path, settings(steps=0, sft_epochs=0.1), [*TASKS, copy])
    taught = {json.loads(file.read_text())["input"] for file in (tmp_path / "runs").iterdir()}
    assert taught == {task.question for task in TASKS if task.split == "train"}


def test_an_interrupted_job_ends_with_the_same_weights(settings, tmp_path):
    settings = settings(sft_epochs=0.25, steps=4, checkpoint_every=2, max_tasks=16, held_out=2)
    seen = []

    def interrupt(point):
        if (point["stage"], point["step"]) == ("rl", 3):
            raise KeyboardInterrupt

    whole = train("conductor", tmp_path / "whole", settings)
    with pytest.raises(KeyboardInterrupt):
        train("conductor", tmp_path / "cut", settings, progress=interrupt)
    with pytest.raises(InputError, match="unfinished job with other settings"):
        train("conductor", tmp_path / "cut", settings.model_copy(update={"seed": 1}))
    resumed = train("conductor", tmp_path / "cut", settings, progress=seen.append)

    assert [(p["stage"], p["step"]) for p in seen if "loss" in p] == [("rl", 3), ("rl", 4)]
    assert len(resumed.curve) == len(whole.curve) == 5
    ours, theirs = (
        load_file(tmp_path / name / "weights" / "adapter_model.safetensors")
        for name in ("cut", "whole")
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="already holds a trained policy"):
        train("conductor", tmp_path / "cut", settings)


def test_a_job_goes_on_from_a_trained_planner(settings, tmp_path):
    first = train("conductor", tmp_path / "a", settings(steps=0, sft_epochs=2))
    second = train("conductor", tmp_path / "b", settings(steps=1), start=tmp_path / "a")
    assert second.evaluations[0].score == first.evaluations[-1].score > first.evaluations[0].score
    with pytest.raises(InputError, match="holds a conductor planner"):
        train("uno", tmp_path / "c", settings(), start=tmp_path / "a")


def test_max_rollouts_stops_the_updates(settings, tmp_path):
    report = train("conductor", tmp_path, settings(max_rollouts=50, held_out=2))
    assert len(report.curve) == 2
    assert report.notes == ("max_rollouts allowed 2 updates of 24 rollouts.",)


def test_a_budget_stops_training_and_leaves_enough_to_evaluate(settings, tmp_path):
    workers = tiny.pool(price=(10, 0), max_output_tokens=8)
    settings = settings(budget_usd=0.01, held_out=1, steps=30)
    report = train("conductor", tmp_path, settings, workers=workers)
    assert 0.006 < report.spent_usd <= 0.01
    assert "The budget ran out in update" in report.notes[0]
    assert [each.left_out for each in report.evaluations] == [0, 0]


@pytest.mark.parametrize(
    ("method", "changes", "tasks", "message"),
    [
        ("conducter", {}, TASKS, "Did you mean 'conductor'"),
        ("uno", {"steps": 0, "sft_epochs": 0}, TASKS, "nothing to train"),
        ("uno", {"random_pools": True}, TASKS, "for conductor alone"),
        ("uno", {"rewrites": 1}, TASKS, "needs a model"),
        ("uno", {"policy": {"colour": 1}}, TASKS, "colour"),
        ("uno", {}, TASKS[:1], "others to hold out"),
        ("uno", {}, TASKS + TASKS, "same id"),
        ("uno", {}, [t.model_copy(update={"answer": None}) for t in TASKS], "has no answer"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(method, changes, tasks, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(method, tmp_path / "out", PlannerSettings(**changes), tasks)
    assert not (tmp_path / "out").exists()


def test_the_papers_presets():
    conductor, uno, o1 = (PlannerSettings.preset(name) for name in PRESETS if name != "small")
    assert (conductor.steps, conductor.questions, conductor.group_size) == (200, 4, 64)
    assert (uno.questions, uno.group_size, uno.beta, uno.cost_weight) == (64, 8, 0.001, 0.1)
    assert (o1.questions, o1.epochs, o1.learning_rate, o1.beta) == (24, 5, 5e-6, 0.01)


def test_a_report_of_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    report = PlannerReport.load(FIXTURES / "v1")
    assert [each.stage for each in report.evaluations] == ["before", "sft", "rl"]
    (tmp_path / "report.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format_version 2"):
        PlannerReport.load(tmp_path)


def test_a_config_of_version_1_opens_only_with_its_weights(tmp_path):
    shutil.copy(FIXTURES / "v1" / "config.json", tmp_path)
    with pytest.raises(InputError, match="holds no weights"):
        load_policy(tmp_path)
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "adapter_model.safetensors").touch()
    policy = load_policy(tmp_path)
    assert (policy.name, policy.trained_on) == ("conductor", ("north", "south", "east"))


@pytest.mark.parametrize(
    ("method", "policy", "version", "offered"),
    [
        ("uno", {}, 1, False),
        ("uno", {}, 2, True),
        ("orchestra", {}, 1, False),
        ("conductor", {"compact": True, "recursion": True}, 1, False),
        ("conductor", {"compact": True, "recursion": True}, 2, True),
    ],
)
def test_a_planner_is_offered_only_what_its_version_had(method, policy, version, offered, tmp_path):
    config = json.loads((FIXTURES / f"v{version}" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"method": method, "policy": policy}))
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights" / "adapter_model.safetensors").touch()
    text = "".join(each["content"] for each in load_policy(tmp_path).policy.messages(started("a")))
    assert ("done once more" in text or '"self"' in text) == offered

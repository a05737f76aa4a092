"""The two recipes that call workers as they train."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from tests.engine.kit import DIME, broken
from tests.routing import world
from tests.support.fake_openai import Act
from tests.viz.samples import boxes
from topoloom import InputError, Orchestrator, TopoloomError, Worker, load_policy
from topoloom.policies.puppeteer.live import train_live
from topoloom.policies.puppeteer.paths import Move, PathChoice, lineages, vote
from topoloom.policies.puppeteer.policy import Puppeteer
from topoloom.training import Recording, TrainingWarning, evaluate, evolve, record

pytestmark = pytest.mark.filterwarnings("ignore:The policy has collapsed")

ROLES = {"hasty": "Be quick.", "neat": "Be neat."}


def careful_when_told(request):
    number = int(request.input.rpartition(" ")[2])
    return 7 * number + ("careful" not in request.messages[0].text and number % 3 > 0)


@pytest.mark.pyg
def test_only_a_rewrite_with_a_held_out_gain_is_kept(tmp_path):
    cases = []

    def rewrite(request):
        cases.append(json.loads(request.prompt))
        return "Be careful." if cases[-1]["variant"] == "1.2" else "Be bold."

    pool, out = [Worker("model", careful_when_told)], tmp_path / "policy"
    before = record(world.tasks(80), pool, tmp_path / "data", roles=ROLES)
    settings = {"rewriter": Worker("rewriter", rewrite), "roles": 1, "encoder": "hashing"}
    result = evolve(before, pool, out, **settings)

    fates = [(trial.generation, trial.prompt, trial.kept) for trial in result.trials]
    assert fates == [(1, "Be bold.", False), (1, "Be careful.", True), (2, "Be bold.", False)]
    assert Recording.load(tmp_path / "data") == before
    assert evaluate(load_policy(out), out / "recording").policy.score == 1
    assert Orchestrator(pool, load_policy(out)).run("Solve 1000").answer == 7000
    shown = {failure["question"] for case in cases for failure in case["failures"]}
    assert shown and shown.isdisjoint(row.task.question for row in before.split()[1].rows)

    asked = len(cases)
    assert evolve(before, pool, out, **settings).trials == result.trials and len(cases) == asked


@pytest.mark.pyg
def test_a_recording_with_no_roles_cannot_evolve(recording, tmp_path):
    with pytest.raises(InputError, match="--roles"):
        evolve(recording, world.pool(), tmp_path, rewriter=Worker("rewriter", broken))


def test_live_puppeteer_learns_whom_to_ask(tmp_path):
    def right(request):
        return 7 * int(request.input.rpartition(" ")[2])

    pool = [Worker("good", right), *(Worker(name, lambda request: -1) for name in "abc")]
    runs, settings = [], {"patterns": ["reasoner", "critic"], "encoder": "hashing", "depth": 3}
    train_live(world.tasks(40), pool, tmp_path, updates=12, on_run=runs.append, **settings)
    assert {run.metadata["step"] for run in runs} == set(range(12))
    assert any(run.worker_topology == "cyclic" for run in runs)

    def score_and_calls(policy):
        fresh = {n: Orchestrator(pool, policy).run(f"Solve {n}") for n in range(500, 520)}
        calls = fmean(len(run.calls) for run in fresh.values())
        return fmean(run.answer == 7 * n for n, run in fresh.items()), calls

    # Each chosen agent is drawn once, as its step, and not again as an option beside it.
    for run in runs[:10]:
        first = run.model_copy(update={"turns": run.turns[:1]})
        drawn = [lines[0].split()[0] for lines in boxes(first.draw()).values()]
        assert {drawn.count(name) for name in first.turns[0].decision.choices[0].chosen} == {1}

    trained = load_policy(tmp_path)
    after, before = score_and_calls(trained), score_and_calls(Puppeteer(trained.config))
    assert after[0] > before[0] + 0.4 and after[1] < before[1]


def test_live_training_stops_at_its_budget_and_keeps_what_it_learned(server, tmp_path):
    server.default = lambda body: Act("0", usage=(10, 100))
    settings = {"patterns": ["reasoner"], "encoder": "hashing", "questions": 1, "depth": 1}
    with pytest.warns(TrainingWarning, match="after 2 of 40 updates"):
        train_live(world.tasks(8), [server.worker(**DIME)], tmp_path, budget_usd=1, **settings)
    assert len(server.seen) <= 10 and load_policy(tmp_path).model


class KilledError(Exception):
    """Stands for a kill, in the middle of the third update."""


def dying(run):
    if run.metadata["step"] == 2:
        raise KilledError


def test_live_training_carries_on_to_the_same_policy(tmp_path):
    settings = {"patterns": ["reasoner", "critic"], "encoder": "hashing", "updates": 4}
    arguments, seen = (world.tasks(12), world.pool()[:2]), []
    whole = train_live(*arguments, **settings)
    with pytest.raises(KilledError):
        train_live(*arguments, tmp_path, on_run=dying, **settings)
    with pytest.raises(InputError, match="unfinished training"):
        train_live(*arguments, tmp_path, depth=2, **settings)
    resumed = train_live(*arguments, tmp_path, on_run=seen.append, **settings)
    assert {run.metadata["step"] for run in seen} == {2, 3}
    assert resumed.model.to_bytes() == whole.model.to_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["config.json", "model.safetensors"]


def test_a_stored_checkpoint_carries_on(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/puppeteer-v1", tmp_path / "unfinished")
    settings, seen = {"patterns": ["reasoner"], "encoder": "hashing", "updates": 3}, []
    train_live(world.tasks(8), world.pool()[:1], tmp_path, on_run=seen.append, **settings)
    assert {run.metadata["step"] for run in seen} == {2}


def test_one_budget_holds_across_a_kill(server, tmp_path):
    server.default = lambda body: Act("0", usage=(10, 100))
    settings = {"patterns": ["reasoner"], "encoder": "hashing", "questions": 1, "depth": 1}
    arguments = (world.tasks(8), [server.worker(**DIME)], tmp_path)
    with pytest.raises(KilledError):
        train_live(*arguments, budget_usd=2, on_run=dying, **settings)
    # Two updates and the lost third cost $1.20, which leaves enough for two more.
    with pytest.warns(TrainingWarning, match="after 4 of 40 updates"):
        train_live(*arguments, budget_usd=2, **settings)
    assert len(server.seen) == 20


def test_a_path_s_revised_answer_stands_though_it_is_outnumbered():
    path = tuple(Move(0, str(at), key) for at, key in enumerate(["wrong", "wrong", None, "right"]))
    assert [vote([path], revised=each)[0].key for each in (True, False)] == ["right", "wrong"]


def test_a_draft_that_two_paths_share_does_not_outvote_its_correction():
    draft, critic, mended = Move(0, "1", "wrong"), Move(1, "2", None), Move(0, "3", "right")
    paths = [(draft,), (draft, critic), (draft, critic, mended)]
    assert vote(paths, revised=True) == [mended, draft]


def test_each_sample_is_credited_to_one_path():
    first, second, third = Move(0, "a", "1"), Move(1, "b", "2"), Move(1, "c", "3")
    any_action, stop = [True] * 3, 2
    draws = [
        [PathChoice((), any_action, [0, 1, 0])],
        [PathChoice((first,), any_action, [1, stop]), PathChoice((second,), any_action, [stop])],
    ]
    found = lineages(draws, [(first,), (second,), (first, third)])
    credited = [[[a for draw in turn for a in draw.actions] for turn in e.draws] for e in found]
    assert credited == [[[], [stop]], [[1], [stop]], [[0, 0], [1]]]


def test_an_outage_is_not_learned_from():
    with pytest.raises(TopoloomError, match=r"could be scored.*it broke"):
        train_live(world.tasks(8), [Worker("down", broken)], encoder="hashing")

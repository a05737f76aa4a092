"""Where PyG cannot run, the linear router and Puppeteer work, and the rest is refused up front."""

import sys

import pytest

from tests.engine.kit import broken
from tests.formats import tuned
from tests.formats.make import FIXTURES
from tests.optimize import world as optimize_world
from tests.routing import world
from topoloom import MissingExtraError, Orchestrator, Worker, load_policy
from topoloom.policies.neural import pyg
from topoloom.training import TrainingWarning, evaluate, evolve, train

MESSAGE = r"needs PyTorch Geometric.*Use Python 3\.14.*pip install"


@pytest.fixture(autouse=True)
def disable_pyg(monkeypatch):
    """Block the import on Python 3.14. On 3.15, these tests meet PyG's real failure."""
    if sys.version_info < (3, 15):
        monkeypatch.setitem(sys.modules, "torch_geometric.nn", None)
        pyg._import_and_probe.cache_clear()


def test_adaptive_trains_without_its_network_and_beats_the_best_worker(recording, tmp_path):
    with pytest.warns(TrainingWarning, match=f"without its optional RouterGNN.*{MESSAGE}"):
        train("adaptive", recording, tmp_path, encoder="hashing")
    router = load_policy(tmp_path)
    report = evaluate(router, recording)
    assert not router.config.network
    assert report.policy.score > report.baseline().score + 0.03 and report.policy.cost < 0.9


@pytest.mark.parametrize("directory", ["v1/puppeteer", "v2/puppeteer", "v2/adaptive"])
def test_a_saved_router_with_no_gnn_loads(directory):
    assert load_policy(FIXTURES / directory).explain("What is 7 times 8?").first


@pytest.mark.parametrize("directory", ["v1/adaptive", "v1/evolve-router", "v2/evolve-router"])
def test_a_saved_router_with_a_gnn_is_refused(directory):
    with pytest.raises(MissingExtraError, match=MESSAGE):
        load_policy(FIXTURES / directory)


def test_an_untrained_evolve_router_runs():
    run = Orchestrator(world.pool(), "evolve-router").run("Solve this easy problem: 901")
    assert run.status == "answered"


def test_training_evolve_router_is_refused_before_any_file_is_written(recording, tmp_path):
    with pytest.raises(MissingExtraError, match=f"^evolve-router {MESSAGE}"):
        train("evolve-router", recording, tmp_path, encoder="hashing")
    with pytest.raises(MissingExtraError, match=f"^evolve-router {MESSAGE}"):
        evolve(recording, world.pool(), tmp_path, rewriter=Worker("rewriter", broken))
    assert not any(tmp_path.iterdir())


def test_per_question_edges_are_refused_before_any_call():
    graph, tasks = tuned.graph(), world.tasks(40)
    call_count = optimize_world.ASKED.total()
    with pytest.raises(MissingExtraError, match=MESSAGE):
        graph.optimize(tasks, edges="per-question", encoder="hashing", progress=False)
    assert optimize_world.ASKED.total() == call_count
    with pytest.raises(MissingExtraError, match=MESSAGE):
        graph.tuned(tuned.FOLDER / "v1", [tuned.cheap])

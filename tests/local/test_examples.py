"""The examples, run as scripts on the real models that they name."""

import runpy
import shutil
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.models

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def play(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def play(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        run = runpy.run_path(str(EXAMPLES / name), run_name="__main__")["run"]
        assert run.status == "answered"
        return run

    return play


def test_chain(play):
    run = play("chain.py")
    assert run.topology == "chain"
    assert "Auto" in run.answer


def test_tree(play):
    run = play("tree.py")
    assert run.topology == "tree"
    assert run.answer == {"date": "14 May", "place": "in the town hall", "price": "3 dollars"}


def test_cycle(play):
    run = play("cycle.py")
    drafts = [result.output for result in run.results if result.step == "headline"]
    assert run.topology == "cyclic"
    assert len(drafts[0].split()) > 10 >= len(run.answer.split())


def test_recursion(play):
    run = play("recursion.py")
    assert run.answer == 3
    assert sum(call.worker == "judge" for call in run.calls) == 4


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
def test_multimodal(play):
    run = play("multimodal.py")
    order, price = run.results[:2]
    assert run.answer == "42.00"
    assert max(order.started, price.started) < min(order.ended, price.ended)


def test_optimize(play, tmp_path):
    assert "1962" in play("optimize.py", "12").answer
    assert (tmp_path / "out" / "tuned" / "changes.svg").exists()


@pytest.mark.filterwarnings("ignore::topoloom.training.TrainingWarning")
def test_routing(play, tmp_path):
    assert "1884" in play("routing.py", "12").answer
    assert (tmp_path / "out" / "gains.svg").exists()

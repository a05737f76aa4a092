import pytest

from tests.viz import samples
from topoloom.cli import main
from topoloom.viz import draw


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*args):
        with pytest.raises(SystemExit) as stop:
            main(["draw", *args, "-o", "out.dot"])
        out = tmp_path / "out.dot"
        return out.read_text(encoding="utf-8") if stop.value.code == 0 else stop.value.code

    return command


def test_a_graph_a_plan_and_a_run(command, tmp_path):
    (tmp_path / "flow.py").write_text("from tests.viz import samples\ng = samples.loop()\n")
    g = samples.loop()
    g.plan.save("plan.json")
    run = g.run("x")
    run.save("run.json")
    assert command("flow.py:g") == command("plan.json") == draw(g.plan).dot
    assert command("run.json", "--view", "timeline") == run.draw(view="timeline").dot


def test_a_folder_and_a_store(command, tmp_path):
    runs = [samples.routed(*order, store="runs.db", run_id=order) for order in ("a", "ab")]
    runs[0].save("runs/9.json")
    runs[1].save("runs/10.json")
    (tmp_path / "runs/config.json").write_text('{"method": "route"}')
    assert command("runs") == command("runs.db") == draw(runs).dot
    assert command("runs", "--view", "timeline") == draw(runs, view="timeline").dot
    assert command("runs.db", "--run-id", "ab") == runs[1].draw().dot


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("missing.db", "does not exist"),
        ("missing.json", "Cannot read"),
        ("empty", "holds no runs"),
        ("other.json", "holds no run or plan"),
        ("torn.json", "is not JSON"),
    ],
)
def test_bad_input_exits_with_2(command, tmp_path, capsys, source, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "other.json").write_text("[1]")
    (tmp_path / "torn.json").write_text('{"turns": [')
    assert command(source) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "missing.db").exists()

import json
import signal

import pytest

from tests.batch.cluster import topoloom, wait_until
from topoloom.cli import main


def exit_code(arguments):
    with pytest.raises(SystemExit) as stopped:
        main(arguments)
    return stopped.value.code


def test_exit_codes_and_json(project, capsys):
    project.ask("a", "b", "c")
    assert exit_code(project.command("--batch-budget", 0.04, "--concurrency", 1)) == 1
    assert "2 answered, 1 over_budget, $0.0400" in capsys.readouterr().out
    assert exit_code(project.command("--batch-budget", 1, "--json")) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["statuses"], summary["reused"]) == ({"answered": 3}, 2)

    project.tasks.write_text("qestion\na")
    assert exit_code(project.command()) == 2
    assert "tasks.csv, line 1" in capsys.readouterr().err
    assert project.answers() == ["A", "B", "C"]


def test_a_context_file_from_windows(project):
    project.ask("a")
    (project.folder / "notes.txt").write_bytes("\ufeffé\r\ntwo\r\n".encode())
    assert exit_code(project.command("--context", project.folder / "notes.txt")) == 0
    assert project.answers() == ["Aé\ntwo"]


def test_a_terminal_gets_a_progress_bar(project, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    project.ask("a", "b")
    assert exit_code(project.command()) == 0
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("stop", "code", "kept"),
    [(signal.SIGKILL, -9, ["A"]), (signal.SIGTERM, 1, ["A", "C"])],
    ids=["killed", "stopped"],
)
def test_after_a_signal_only_the_step_in_flight_runs_again(project, capsys, stop, code, kept):
    project.ask("a", "slow", "c", "slow too")
    with topoloom(*project.command("--concurrency", 2)) as running:
        wait_until(lambda: len(project.calls("second slow")) == 2 and project.answers())
        running.send_signal(stop)
        assert running.wait() == code
    assert project.answers() == kept

    project.go()
    assert exit_code(project.command("--json", "--batch-budget", 0.1)) == 0
    assert project.answers() == ["A", "SLOW", "C", "SLOW TOO"]
    assert (len(project.calls("first")), len(project.calls("second"))) == (4, 6)
    assert json.loads(capsys.readouterr().out)["cost_usd"] == 0.1

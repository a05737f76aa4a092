import json
import os
import socket
import subprocess
import sys

import pytest
from langchain_core.messages import convert_to_messages

from tests.planner_training import tiny
from tests.support.fake_openai import Act
from topoloom import Orchestrator, Request
from topoloom.cli import main
from topoloom.evaluation.recording import Outcome, RecordedWorker, Recording, Row
from topoloom.policies.conductor import Conductor
from topoloom.training.planner import PlannerReport

SET = [f"--set={name}={value}" for name, value in tiny.SETTINGS.items()]


def topoloom(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code


@pytest.fixture
def recording(tmp_path):
    def outcomes(task):
        said = {w.name: w.model(Request(task.question)) for w in tiny.pool()}
        return {
            name: Outcome(text, float(text == task.answer), 9, 1) for name, text in said.items()
        }

    workers = tuple(RecordedWorker(name, 1, 1) for name in tiny.EXPERTS.values())
    rows = tuple(Row(task, outcomes(task)) for task in tiny.tasks())
    return Recording(workers, rows).save(tmp_path / "recording")


@pytest.fixture
def live(tmp_path, server):
    """A file of tasks, and the option for a pool on the test server, with a teacher in it."""
    roles = {"painter": tiny.painter, "mason": tiny.mason, "sage": tiny.teacher("conductor").model}

    def answer(body):
        messages = convert_to_messages(body["messages"])
        prompt = messages[-1].text
        return Act(roles[body["model"]](Request(prompt, prompt=prompt, messages=messages)))

    server.default = answer
    table = '[[workers]]\nname = "{0}"\nmodel = "openai:{0}"\nprice = [1, 2]\nbase_url = "{1}"\n'
    (tmp_path / "pool.toml").write_text("".join(table.format(name, server.url) for name in roles))
    (tmp_path / "tasks.jsonl").write_text("\n".join(t.model_dump_json() for t in tiny.tasks()))
    return tmp_path / "tasks.jsonl", "--workers", tmp_path / "pool.toml"


def test_train_on_a_live_pool_with_a_teacher_and_run_the_result(live, tiny_model, tmp_path, capsys):
    out = tmp_path / "out"
    options = ["--model", tiny_model, *SET, "--set", "sft_epochs=2", "--steps", 1, "--budget", 1]
    assert topoloom("train", "conductor", *live, "--teacher", "sage", "--out", out, *options) == 0
    printed = capsys.readouterr()
    assert all(words in printed.out for words in ("Before", "After SFT", "After RL", "1.000"))
    assert "rl 1/1 reward" in printed.err
    assert json.loads((out / "config.json").read_text())["workers"] == ["painter", "mason"]

    assert topoloom("run", "What shape is item 77?", *live[1:], "--policy", out) == 0
    assert capsys.readouterr().out == "square\n"


@pytest.mark.parametrize("source", ["folder", "store"])
def test_sft_from_stored_runs(source, recording, tiny_model, tmp_path):
    team = Orchestrator(tiny.pool(), Conductor(tiny.teacher("conductor")))
    for task in tiny.tasks()[:3]:
        team.run(task.question, store=tmp_path / "store").save(tmp_path / f"folder/{task.id}.json")
    options = ["--model", tiny_model, *SET, "--set", "sft_epochs=1", "--steps", 0]
    options += ["--runs", tmp_path / source, "--out", tmp_path / "out"]
    assert topoloom("train", "conductor", recording, *options) == 0
    assert PlannerReport.load(tmp_path / "out").lessons == {"taught": 3, "untried": 29}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "stepz=3"], "Did you mean 'steps'"),
        (["--set", "steps"], "NAME=VALUE"),
        (["--set", "learning_rate=fast"], "learning_rate"),
        (["--preset", "uno"], "There is no preset"),
        (["--teacher", "sag"], "Did you mean 'sage'"),
        (["--metric", "f2"], "There is no metric"),
        (["--model", "a", "--start", "b"], "Drop --model"),
    ],
)
def test_bad_options_spend_nothing(options, message, live, server, tmp_path, capsys):
    assert topoloom("train", "uno", *live, "--out", tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err
    assert server.seen == []
    assert not (tmp_path / "out").exists()


def test_tasks_need_a_pool(live, tmp_path, capsys):
    assert topoloom("train", "uno", live[0], "--out", tmp_path / "out") == 2
    assert "--workers" in capsys.readouterr().err


@pytest.mark.timeout(900)
def test_two_cpu_processes_under_accelerate(recording, tiny_model, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    launch += ["--num_processes=2", "--main_process_ip=127.0.0.1", f"--main_process_port={port}"]
    train = ["-m", "topoloom", "train", "conductor", recording, "--out", tmp_path / "out"]
    train += ["--model", tiny_model, *SET, "--set", "sft_epochs=0.25"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*launch, *train], env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "teacher 16/16" in done.stderr  # The first process had half of the 32 tasks.
    assert done.stdout.count("Saved in") == 1
    report = PlannerReport.load(tmp_path / "out")
    before, _, after = report.evaluations
    assert (len(after.scores), report.lessons) == (16, {"taught": 32})
    assert after.score >= before.score + 0.25

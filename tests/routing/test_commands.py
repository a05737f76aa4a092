import json

import pytest

from tests.routing import world

pytestmark = pytest.mark.filterwarnings("ignore:The policy has collapsed")

HASHING = ("--encoder", "hashing")
POOL = ("--workers", "pool.toml")


@pytest.fixture
def files(server, tmp_path):
    world.serve(server, tmp_path)
    rows = [f"{task.question},{task.answer}" for task in world.tasks(40)]
    (tmp_path / "tasks.csv").write_text("\n".join(["Question,Answer", *rows]))


def test_record_train_eval_and_run(cli, files, server, tmp_path):
    code, out, _ = cli("record", "tasks.csv", *POOL, "--out", "data")
    assert (code, len(server.seen)) == (0, 160) and "scored by number" in out
    assert cli("train", "adaptive", "data", "--out", "policy", *HASHING)[0] == 0

    code, out, _ = cli("eval", "policy", "data", "--chart", "chart.svg", "--runs", "runs")
    assert code == 0 and all(name in out for name in ("best single", "kNN", "cascade", "oracle"))
    assert "<svg" in (tmp_path / "chart.svg").read_text()
    assert cli("draw", "runs", "-o", "runs.svg")[0] == 0
    tasks = json.loads(cli("eval", "policy", "data", "--json")[1])["tasks"]
    assert len(tasks) == 10 and {"id", "answer", "calls"} <= tasks[0].keys()
    assert len(server.seen) == 160

    code, out, _ = cli("run", "Solve this easy problem: 1001", *POOL, "--policy", "policy")
    assert code == 0 and out.endswith("7007\n")


@pytest.mark.pyg
def test_prompts_evolve_from_the_command_line(cli, files, server, tmp_path):
    (tmp_path / "pool.toml").write_text((tmp_path / "pool.toml").read_text().split("\n\n")[0])
    cli("record", "tasks.csv", *POOL, "--out", "data", "--roles")
    more = ("--rewriter", "ant", "--generations", "1", *HASHING)
    code, out, _ = cli("train", "evolve-router", "data", "--out", "policy", *POOL, *more)
    assert code == 0 and "dropped" in out
    assert cli("eval", "policy", "policy/recording")[0] == 0


def test_puppeteer_trains_live_from_the_command_line(cli, files, tmp_path):
    more = ("--updates", "1", *HASHING)
    assert cli("train", "puppeteer", "tasks.csv", "--out", "policy", *POOL, *more)[0] == 0
    assert len([*(tmp_path / "policy" / "runs").iterdir()]) == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "adaptive", "absent", "--out", "policy"], "topoloom record"),
        (["train", "adaptive", "data", "--out", "policy", "--cost-ratio", "0"], "above 0"),
        (["train", "adaptive", "data", "--out", "tasks.csv"], "a file is in the way"),
        (["train", "evolve-router", "data", "--out", "policy", *POOL], "--rewriter"),
        (
            ["record", "tasks.csv", *POOL, "--out", "data", "--metric", "numbr"],
            "Did you mean 'number'",
        ),
    ],
)
def test_bad_input_exits_with_2(cli, files, server, arguments, message):
    code, _, err = cli(*arguments)
    assert (code, server.seen) == (2, []) and message in err

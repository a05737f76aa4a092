"""Tuned folders, and the commands."""

import json
from pathlib import Path

import pytest

from tests.optimize.world import model, one_step, optimize, right, solver, tasks
from tests.support.fake_openai import Act
from topoloom import Graph, InputError, Worker

dear, cheap = solver("dear", 1, price=10), solver("cheap", 1)


def nested(worker=dear, wording="Solve {input}", extra=False):
    g = Graph()
    inner = g.call("inner", one_step(worker, wording))
    g.finish(inner, *([g.call("extra", dear)] if extra else []))
    return g


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    optimize(nested(), [cheap], count=15, out=(out := tmp_path_factory.mktemp("tuned")))
    return out


def test_it_holds_the_report_and_the_pictures(folder):
    assert "inner/solve" in (folder / "report.txt").read_text()
    assert all("as written" in (folder / f).read_text() for f in ("changes.svg", "frontier.svg"))


def test_a_worker_that_holds_code_is_given_again(folder):
    assert nested().tuned(folder, [cheap]).run("q1").calls[0].worker == "cheap"
    with pytest.raises(InputError, match="Give it again"):
        nested().tuned(folder)
    with pytest.raises(InputError, match="Give that model"):
        nested().tuned(folder, [Worker("cheap", dear.model)])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (nested(wording="Do {input}"), "'inner/solve' has changed"),
        (nested(Worker("dear", cheap.model)), "'inner/solve' has changed"),
        (nested(solver("dear", 1, role="Be brief.")), "'inner/solve' has changed"),
        (nested(extra=True), "'extra' is new"),
    ],
)
def test_a_graph_that_has_changed_refuses_it(folder, graph, message):
    with pytest.raises(InputError, match=message):
        graph.tuned(folder, [cheap])


def test_a_new_price_is_no_change(folder):
    assert nested(solver("dear", 1, price=3)).tuned(folder, [cheap]).run("q1").answer == "a1"


def test_a_missing_a_broken_and_a_newer_folder_are_refused(folder, tmp_path):
    stored = json.loads((folder / "tuned.json").read_text())
    texts = {"format_version 99": json.dumps(stored | {"format_version": 99}), "not JSON": "{"}
    with pytest.raises(InputError, match=r"no tuned\.json"):
        nested().tuned(tmp_path)
    for message, text in texts.items():
        (tmp_path / "tuned.json").write_text(text)
        with pytest.raises(InputError, match=message):
            nested().tuned(tmp_path)


def test_a_search_with_no_money_leaves_an_earlier_result(tmp_path):
    optimize(nested(), [cheap], count=15, out=tmp_path)
    before = (tmp_path / "tuned.json").read_text()
    nested().optimize(tasks(15, start=99), [cheap], out=tmp_path, budget_usd=0, progress=False)
    assert (tmp_path / "tuned.json").read_text() == before


def test_no_key_is_saved(openai, tmp_path):
    openai.default = lambda request: Act(right(json.dumps(request)))
    secret = {"default_headers": {"X-Team": "sk-secret"}}
    hosted = Worker("hosted", "openai:gpt-5-nano", settings=secret)
    result = optimize(one_step(model("dear", right, price=1_000)), [hosted], count=15, out=tmp_path)
    assert result.changes and not any(b"sk-secret" in f.read_bytes() for f in tmp_path.iterdir())


GRAPH = """
from topoloom import Graph, Worker

g = Graph("desk")
g.finish(g.call("solve", Worker("deep", "openai:gpt-5"), "Solve {input}"))
"""
POOL = """
[[workers]]
name = "deep"
model = "openai:gpt-5"

[[workers]]
name = "fast"
model = "openai:gpt-5-nano"
fallback = "deep"
"""


def test_the_commands_from_a_task_file_to_a_tuned_run(openai, cli):
    openai.default = lambda request: Act(right(json.dumps(request)))
    Path("desk.py").write_text(GRAPH)
    Path("pool.toml").write_text(POOL)
    Path("prompts.toml").write_text('solve = ["Please solve {input}"]')
    Path("t.csv").write_text("Question;Answer\n" + "".join(f"q{n};a{n or 9}\n" for n in range(15)))
    graph, tuned = ("--graph", "desk.py:g"), ("--tuned", "out")

    status, out, _ = cli("score", "t.csv", *graph, "--runs", "worst")
    assert status == 0 and "93.3" in out and Path("worst/1.json").exists()
    more = "--workers", "pool.toml", "--prompts", "prompts.toml", "--budget", 5
    status, out, err = cli("optimize", "t.csv", *graph, "--out", "out", *more)
    assert status == 0 and "The tuned graph is cheaper" in out and "--tuned out" in err

    # The worker that the graph lacks was saved with the folder.
    status, out, _ = cli("run", "q3", *graph, *tuned, "--json")
    assert status == 0 and json.loads(out)["turns"][0]["results"][0]["worker"] == "fast"
    _, out, _ = cli("score", "t.csv", *graph, *tuned, "--against", "desk.py:g", "--json")
    assert json.loads(out)["difference"]["cost_usd"]["mean"] < 0
    assert cli("batch", "t.csv", "--out", "r.jsonl", *graph, *tuned)[0] == 0
    assert cli("draw", "desk.py:g", *tuned, "-o", "g.mmd")[0] == 0
    assert "fast" in Path("g.mmd").read_text()
    status, _, err = cli("run", "q3", *tuned)
    assert status == 2 and "--graph" in err

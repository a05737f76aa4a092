"""`topoloom run` and `topoloom runs`, and what importing the package loads."""

import json
import subprocess
import sys

import pytest

import topoloom

NESTED = """
from topoloom import Graph, Worker

print("noise from the user's file")
model = Worker("model", "openai:fake", base_url="{url}", price=(1, 2))

def make():
    inner = Graph("inner")
    inner.finish(inner.call("send", lambda r: "sent " + r.prompt, approve=True,
                            needs=inner.call("paid", model, "{{input}}")))
    return inner

outer = Graph("outer")
outer.finish(outer.call("inner", make()))
"""


@pytest.fixture(autouse=True)
def flow(tmp_path, server):
    (tmp_path / "flow.py").write_text(NESTED.format(url=server.url))


RUN = ("run", "hi", "--graph", "flow.py:outer", "--store", "runs.db", "--run-id", "r")


def test_a_nested_paid_call_is_made_once_across_an_approval_and_a_new_process(cli, server):
    code, out, err = cli(*RUN)
    assert (code, out) == (1, "") and "Approval 'inner/send' waits" in err
    assert "paused" in cli("runs", "list", "runs.db")[1]
    assert cli("runs", "approve", "runs.db", "r", "inner/send")[0] == 0

    later = subprocess.run([sys.executable, "-m", "topoloom", *RUN, "--json"], capture_output=True)
    record = json.loads(later.stdout)
    assert (later.returncode, record["status"], record["answer"]) == (
        0,
        "answered",
        "sent echo: hi",
    )
    assert len(server.seen) == 1
    assert json.loads(cli("runs", "show", "runs.db", "r", "--json")[1]) == record


def test_an_edit_and_a_rejection(cli):
    cli(*RUN)
    cli("runs", "edit", "runs.db", "r", "--text", "\x1b[2Jmine")
    assert cli(*RUN)[:2] == (0, "sent \N{REPLACEMENT CHARACTER}[2Jmine\n")
    cli(*RUN[:-1], "other")
    cli("runs", "reject", "runs.db", "other", "--reason", "Not today.")
    code, _, err = cli(*RUN[:-1], "other")
    assert code == 1 and "Not today." in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "hi", "--graph", "absent.py:g"], "no Python file"),
        (["run", "hi", "--graph", "flow.py:outre"], "Did you mean 'outer'"),
        (["run", "hi", "--graph", "flow.py", "--policy", "uno"], "brings its own workers"),
        (["run", "hi", "--policy", "uno"], "--workers"),
        (["run", " ", "--graph", "flow.py"], "empty"),
        ([*RUN, "--context", "absent.txt"], "absent.txt"),
        ([*RUN, "--out", "flow.py/run.json"], "flow.py"),
        (["runs", "list", "absent.db"], "no store"),
    ],
)
def test_bad_input_exits_with_2_and_spends_nothing(cli, server, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out, server.seen) == (2, "", []) and message in err


@pytest.mark.parametrize(
    ("code", "heavy"),
    [
        ("from topoloom.cli import build_app; build_app()", {"langgraph", "langchain_core"}),
        ("from topoloom import *", {"torch", "transformers"}),
    ],
)
def test_what_is_not_needed_is_not_imported(code, heavy):
    program = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not heavy & set(loaded)


def test_every_export_is_there():
    assert all(getattr(topoloom, name) for name in topoloom.__all__)

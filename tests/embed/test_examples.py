import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples" / "embed"


@pytest.fixture
def play(openai, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)

    def play(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    yield play
    sys.modules.pop("brief", None)


@pytest.mark.parametrize(
    ("name", "printed", "requests"),
    [
        ("as_runnable.py", "heat pumps in Norway", 3),
        ("as_tool.py", "The team's run cost $", 5),
        ("as_chat_model.py", "12 in stock", 5),
        ("as_subgraph.py", "answered", 3),
        ("with_middleware.py", "fast answered", 5),
    ],
)
def test_a_surface(play, openai, name, printed, requests):
    assert printed in play(name) and len(openai.seen) == requests


def test_langgraph_json_names_a_compiled_graph(openai):
    file, name = json.loads((EXAMPLES / "langgraph.json").read_text())["graphs"]["brief"].split(":")
    graph = runpy.run_path(str(EXAMPLES / file))[name]
    assert graph.invoke({"input": "heat pumps"})["status"] == "answered"


def test_the_serve_command(play):
    command = ["serve", "--graph", f"{EXAMPLES / 'brief.py'}:team", "--port", "0"]
    arguments = [sys.executable, "-m", "topoloom", *command]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert "heat pumps" in play("openai_client.py", url)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0

"""Drawing LangGraph apps that have nothing of Topoloom's in them."""

import runpy
from pathlib import Path
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langgraph.func import entrypoint
from langgraph.graph import START, StateGraph

from tests.viz import samples
from topoloom import InputError
from topoloom.viz import draw

APP = """
from typing import TypedDict
from langgraph.graph import END, START, StateGraph

class State(TypedDict):
    text: str

def never(state):
    raise AssertionError("A node was called.")

def build():
    inner = StateGraph(State).add_sequence([("search", never), ("read", never)])
    inner.add_edge(START, "search")
    outer = StateGraph(State).add_node("research", inner.compile()).add_node("write", never)
    outer.add_node("publish", never).add_edge(START, "research").add_edge("research", "write")
    routes = {"thin": "research", "good": "publish", "again": "write"}
    outer.add_conditional_edges("write", lambda state: "good", routes)
    return outer.add_edge("publish", END)

builder = build()
app = builder.compile(name="newsroom", interrupt_before=["publish"])
"""


class State(TypedDict):
    text: str


def test_subgraphs_conditions_and_loops_from_code_and_from_the_command(cli):
    Path("app.py").write_text(APP)
    picture = draw(runpy.run_path("app.py")["app"])
    assert samples.arrows(picture) == {
        ("start", "search"): "",
        ("search", "read"): "",
        ("read", "write"): "",
        ("write", "search"): "thin",
        ("write", "write"): "again",
        ("write", "publish"): "good",
        ("publish", "end"): "",
    }
    assert samples.lines(picture)["publish"] == ["interrupt before"]
    assert {"newsroom", "research"} <= set(samples.texts(picture.svg))
    assert picture.mermaid.count("-.->") == 3 and picture.png and picture.graphml and picture.html
    for target in ("app.py", "app.py:app"):
        assert cli("draw", target, "-o", "app.svg")[0] == 0
        assert Path("app.svg").read_text() == picture.svg
    assert cli("draw", "app.py:builder", "-o", "app.mmd")[0] == 0


def test_an_agent_shows_its_tools(server):
    def weather(city: str) -> str:
        """Look it up."""

    drawn = samples.arrows(draw(create_agent(server.worker().client, tools=[weather])))
    assert {("model", "tools"), ("tools", "model"), ("tools", "weather")} <= drawn.keys()
    assert not server.seen


def test_a_router_with_undeclared_targets_is_said_to_be_so():
    graph = StateGraph(State).add_node("a", lambda s: s).add_node("b", lambda s: s)
    graph.add_edge(START, "a").add_conditional_edges("a", lambda state: "b")
    assert "Routes from a are not known. Give them a path_map." in samples.texts(draw(graph).svg)


def test_awkward_names_stay_text():
    names = [name for name in samples.AWKWARD if not {":", "|"} & set(name)]
    graph = StateGraph(State).add_sequence([(name, lambda s: s) for name in names])
    drawn = samples.lines(draw(graph.add_edge(START, names[0]).compile()))
    assert {name for name in names if len(name) <= 40} <= drawn.keys()


def test_a_compiled_team_and_an_entrypoint():
    assert ("check", "draft") in samples.arrows(draw(samples.loop().compile()))
    assert ("start", "len") not in samples.arrows(draw(entrypoint()(lambda text: text)))


def test_what_cannot_be_drawn_says_why():
    with pytest.raises(InputError, match="entrypoint"):
        draw(StateGraph(State).add_node("a", lambda s: s))
    with pytest.raises(InputError, match="no timeline view"):
        draw(samples.loop().compile(), view="timeline")

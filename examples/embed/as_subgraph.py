"""A team as a node of your own graph. Its approval is an interrupt of that graph."""

from typing import TypedDict

from brief import team
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from topoloom import Graph


class State(TypedDict):
    input: str
    answer: str
    status: str


reviewed = Graph("reviewed brief")
reviewed.finish(reviewed.call("brief", team, "{input}", approve="after"))

builder = StateGraph(State).add_node("team", reviewed.compile()).add_edge(START, "team")
app, thread = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}

(question,) = app.invoke({"input": "heat pumps"}, thread)["__interrupt__"]
print("To approve:", question.value["approvals"][0]["value"])
print(app.invoke(Command(resume="approve"), thread)["status"])

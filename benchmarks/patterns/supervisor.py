"""`examples/patterns/supervisor.py` in plain LangGraph."""

from typing import Literal, TypedDict

from langchain.chat_models import init_chat_model
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel


class Board(BaseModel):
    task: str
    notes: str
    next: Literal["researcher", "writer", "nobody"]


class State(TypedDict):
    task: str
    board: Board
    report: str


model = init_chat_model("openai:gpt-5-mini")


def supervisor(state: State):
    asked = f"Set up a board for: {state['task']}"
    if "board" in state:
        asked = f"Add this to the notes, and say who is next: {state['board']}\n{state['report']}"
    board = model.with_structured_output(Board).invoke(asked)
    return Command(update={"board": board}, goto=END if board.next == "nobody" else board.next)


def researcher(state: State):
    return {"report": model.invoke(f"Find the facts: {state['board']}").text}


def writer(state: State):
    return {"report": model.invoke(f"Write it up: {state['board']}").text}


builder = StateGraph(State).add_node(supervisor).add_node(researcher).add_node(writer)
builder.add_edge("researcher", "supervisor").add_edge("writer", "supervisor")
graph = builder.add_edge(START, "supervisor").compile()

if __name__ == "__main__":
    state = graph.invoke({"task": "A paragraph on tidal power."}, {"recursion_limit": 61})
    print(state["board"].notes)

"""`examples/patterns/classifier.py` in plain LangGraph."""

from typing import TypedDict

from langchain.chat_models import init_chat_model
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from pydantic import BaseModel


class Label(BaseModel):
    kind: str
    dollars: float


class State(TypedDict):
    text: str
    reply: str


fast, deep = init_chat_model("openai:gpt-5-mini"), init_chat_model("openai:gpt-5")


def label(state: State):
    asked = f"Is it billing, a bug or other? {state['text']}"
    found = fast.with_structured_output(Label).invoke(asked)
    if found.kind == "billing" and found.dollars > 100:
        return Command(goto="dispute")
    return Command(goto="bug" if found.kind == "bug" else "other")


def dispute(state: State):
    try:
        return {"reply": deep.invoke(f"Settle this dispute: {state['text']}").text}
    except Exception:
        return {"reply": fast.invoke(f"Say that we will call back: {state['text']}").text}


def bug(state: State):
    return {"reply": fast.invoke(f"Ask how to reproduce: {state['text']}").text}


def other(state: State):
    return {"reply": fast.invoke(f"Reply kindly: {state['text']}").text}


builder = StateGraph(State).add_node(label).add_node(dispute).add_node(bug).add_node(other)
graph = builder.add_edge(START, "label").compile()

if __name__ == "__main__":
    print(graph.invoke({"text": "You charged me $240 twice."})["reply"])

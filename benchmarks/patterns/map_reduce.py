"""`examples/patterns/map_reduce.py` in plain LangGraph."""

import operator
from typing import Annotated, TypedDict

from langchain.chat_models import init_chat_model
from langchain_core.documents import Document
from langgraph.graph import START, StateGraph
from langgraph.types import Send

REPORTS = [Document("Sales rose in May."), Document("Costs fell in June."), Document("July: flat.")]


class State(TypedDict):
    reports: list[Document]
    lines: Annotated[list[str], operator.add]
    digest: str


model = init_chat_model("openai:gpt-5-mini")


def one(report: Document):
    try:
        facts = model.invoke(f"List the facts: {report.page_content}").text
        return {"lines": [model.invoke(f"Sum up in a line: {facts}").text]}
    except Exception:
        return {}


def join(state: State):
    return {"digest": model.invoke(f"Join these: {state['lines']}").text}


builder = StateGraph(State).add_sequence([one, join])
builder.add_conditional_edges(START, lambda state: [Send("one", d) for d in state["reports"]])
graph = builder.compile()

if __name__ == "__main__":
    print(graph.invoke({"reports": REPORTS})["digest"])

"""`examples/patterns/corrective_rag.py` in plain LangGraph."""

from typing import TypedDict

from langchain.chat_models import init_chat_model
from langchain_core.documents import Document
from langgraph.graph import START, StateGraph
from pydantic import BaseModel

LIBRARY = [
    Document("The Heron ferry has 120 seats.", metadata={"source": "fleet"}),
    Document("Bicycles travel free before nine.", metadata={"source": "fares"}),
]


class Grade(BaseModel):
    relevant: bool
    facts: str


class State(TypedDict):
    question: str
    found: list[Document]
    grades: list[Grade]
    more: list[Document]
    answer: str


def search(query: str) -> list[Document]:
    words = set(query.lower().split())
    return [each for each in LIBRARY if words & set(each.page_content.lower().split())]


model = init_chat_model("openai:gpt-5-mini")


def retrieve(state: State):
    return {"found": search(state["question"]), "more": []}


def grade(state: State):
    asked = [f"Does this help with: {state['question']}\n{d.page_content}" for d in state["found"]]
    return {"grades": model.with_structured_output(Grade).batch(asked)}


def search_again(state: State):
    return {"more": search(model.invoke(f"Reword as a search: {state['question']}").text)}


def answer(state: State):
    asked = f"Answer from these: {state['question']}\n{state['grades']}\n{state['more']}"
    return {"answer": model.invoke(asked).text}


def after_grading(state: State) -> str:
    return "answer" if any(each.relevant for each in state["grades"]) else "search_again"


builder = StateGraph(State).add_sequence([retrieve, grade]).add_sequence([search_again, answer])
graph = builder.add_edge(START, "retrieve").add_conditional_edges("grade", after_grading).compile()

if __name__ == "__main__":
    print(graph.invoke({"question": "What does the bike cost?"})["answer"])

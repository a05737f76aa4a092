"""`examples/patterns/plan_and_execute.py` in plain LangGraph."""

from typing import TypedDict

from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel


class Agenda(BaseModel):
    goal: str
    todo: list[str]
    known: str


class State(TypedDict):
    question: str
    agenda: Agenda


def seats(ferry: str) -> int:
    """How many seats a ferry has."""
    return {"Heron": 120, "Tern": 80}[ferry]


planner = init_chat_model("openai:gpt-5-mini").with_structured_output(Agenda)
agent = create_agent("openai:gpt-5-mini", tools=[seats])


def plan(state: State):
    return {"agenda": planner.invoke(f"Plan how to answer: {state['question']}")}


def work(state: State):
    agenda = state["agenda"]
    done = agent.invoke({"messages": f"Do this: {agenda.todo[0]}\nKnown: {agenda.known}"})
    return {"agenda": planner.invoke(f"Update the agenda: {agenda}\n{done['messages'][-1].text}")}


builder = StateGraph(State).add_sequence([plan, work]).add_edge(START, "plan")
builder.add_conditional_edges("work", lambda state: "work" if state["agenda"].todo else END)
graph = builder.compile()

if __name__ == "__main__":
    state = graph.invoke({"question": "How many more seats has the Heron than the Tern?"})
    print(state["agenda"].known)

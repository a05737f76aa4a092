"""`examples/patterns/debate.py` in plain LangGraph."""

from langchain.chat_models import init_chat_model
from langgraph.graph import START, StateGraph
from pydantic import BaseModel


class Debate(BaseModel):
    motion: str
    minutes: str = ""


class State(BaseModel):
    debate: Debate
    rounds: int = 0
    ruling: str = ""


model = init_chat_model("openai:gpt-5-mini")


def exchange(state: State):
    pro = model.invoke(f"Argue for the motion: {state.debate}").text
    con = model.invoke(f"Argue against the motion: {state.debate}\n{pro}").text
    asked = f"Add to the minutes: {state.debate}\n{pro}\n{con}"
    return {
        "debate": model.with_structured_output(Debate).invoke(asked),
        "rounds": state.rounds + 1,
    }


def judge(state: State) -> str:
    verdict = model.invoke(f"Is it settled? {state.debate}\nBegin with PASS or FAIL.").text
    return "rule" if verdict.startswith("PASS") or state.rounds == 8 else "exchange"


def rule(state: State):
    return {"ruling": model.invoke(f"Who won? {state.debate.minutes}").text}


builder = StateGraph(State).add_node(exchange).add_node(rule).add_edge(START, "exchange")
graph = builder.add_conditional_edges("exchange", judge).compile()

if __name__ == "__main__":
    print(graph.invoke({"debate": Debate(motion="Cities should ban cars.")})["ruling"])

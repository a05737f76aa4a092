"""`examples/patterns/support_chat.py` with LangChain's ready-made agent, on LangGraph."""

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

ORDERS = {"A7": 40}


def look_up(order: str, runtime: ToolRuntime[dict[str, int]]) -> int:
    """What an order cost, in dollars."""
    return runtime.context[order]


def refund(order: str, runtime: ToolRuntime[dict[str, int]]) -> str:
    """Pay an order back."""
    return f"Refunded ${runtime.context.pop(order)}."


if __name__ == "__main__":
    with SqliteSaver.from_conn_string("support.db") as saver:
        graph = create_agent(
            "openai:gpt-5-mini",
            tools=[look_up, refund],
            middleware=[HumanInTheLoopMiddleware({"refund": True})],
            checkpointer=saver,
        )
        chat = {"config": {"configurable": {"thread_id": "customer 1"}}, "context": ORDERS}
        for message in ("What did order A7 cost?", "It came broken. Please refund it."):
            state = graph.invoke({"messages": message}, **chat)
            while "__interrupt__" in state:
                print("Approving", state["__interrupt__"][0].value)
                state = graph.invoke(Command(resume={"decisions": [{"type": "approve"}]}), **chat)
            print(state["messages"][-1].text)

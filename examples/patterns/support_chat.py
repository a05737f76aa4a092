"""A support chat that remembers, and whose refunds wait for a person."""

from typing import Annotated

from langchain_core.tools import InjectedToolArg

from topoloom import Graph, Reply, Worker

ORDERS = {"A7": 40}


def look_up(order: str, deps: Annotated[dict[str, int], InjectedToolArg]) -> int:
    """What an order cost, in dollars."""
    return deps[order]


def refund(order: str, deps: Annotated[dict[str, int], InjectedToolArg]) -> str:
    """Pay an order back."""
    return f"Refunded ${deps.pop(order)}."


agent = Worker("agent", "openai:gpt-5-mini", tools=[look_up, refund], approve_tools=["refund"])

graph = Graph("support", budget_usd=0.50)
graph.finish(graph.call("reply", agent, history=True))

if __name__ == "__main__":
    chat = {"store": "support.db", "thread_id": "customer 1", "deps": ORDERS}
    for message in ("What did order A7 cost?", "It came broken. Please refund it."):
        run = graph.run(message, **chat)
        while run.approvals:
            print("Approving", run.approvals[0].value)
            run = graph.run(message, **chat, run_id=run.id, replies=Reply.approve())
        print(run.answer)

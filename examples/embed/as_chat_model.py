"""A team as the model of an agent. Its first chat model calls the tools, and the team answers."""

from brief import team
from langchain.agents import create_agent


def stock(product: str) -> str:
    """Say how many of a product are in the warehouse."""
    return f"12 in stock: {product}"


agent = create_agent(team.as_chat_model(), tools=[stock])
reply = agent.invoke({"messages": "Should we order more heat pumps?"})["messages"][-1]
print(reply.text)
print(f"It cost ${reply.response_metadata['cost_usd']:.4f}")

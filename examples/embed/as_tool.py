"""A team as an agent's tool. The agent reads the answer, and the record is the artifact."""

from brief import team
from langchain.agents import create_agent

from topoloom import Run

research = team.as_tool("research", "Writes a short brief on any subject.")
agent = create_agent("openai:gpt-5-mini", tools=[research])

messages = agent.invoke({"messages": "Research heat pumps for me."})["messages"]
print(messages[-1].text)
for message in messages:
    if message.type == "tool":
        print(f"The team's run cost ${Run.model_validate(message.artifact).cost_usd:.4f}")

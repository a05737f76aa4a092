"""A router picks an agent's model, and one cap covers the agent and the team in its tool.

Give a trained router's folder as the argument. With none, an untrained one picks the cheapest.
"""

import sys

from brief import team
from langchain.agents import create_agent

from topoloom import Orchestrator, Worker, load_policy
from topoloom.integrations.middleware import BudgetMiddleware, RouterMiddleware

workers = [Worker("fast", "openai:gpt-5-mini"), Worker("deep", "openai:gpt-5")]
router = load_policy(sys.argv[1]) if sys.argv[1:] else Orchestrator(workers).policy

agent = create_agent(
    "openai:gpt-5",
    tools=[team.as_tool()],
    middleware=[RouterMiddleware(router, workers), BudgetMiddleware(0.50)],
)
result = agent.invoke({"messages": "Brief me on heat pumps."})
print(result["messages"][-1].text)
print(f"{result['messages'][-1].response_metadata['worker']} answered, ${result['cost_usd']:.4f}")

"""The team that the other examples here embed. They all need OPENAI_API_KEY."""

from topoloom import Graph, Worker

model = Worker("model", "openai:gpt-5-mini")

team = Graph("brief", budget_usd=0.25)
facts = team.call("facts", model, "List the main facts on: {input}")
risks = team.call("risks", model, "List the main risks of: {input}")
team.finish(team.call("draft", model, "Write a brief of 100 words.", needs=[facts, risks]))

# What langgraph.json points at.
compiled = team.compile()

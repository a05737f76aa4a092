"""A debate: two sides argue, a moderator keeps the minutes, and a judge says when to stop."""

from pydantic import BaseModel

from topoloom import Graph, Worker


class Debate(BaseModel):
    motion: str
    minutes: str = ""


model = Worker("model", "openai:gpt-5-mini")

exchange = Graph("exchange", input=Debate)
pro = exchange.call("for", model, "Argue for the motion: {input}")
con = exchange.call("against", model, "Argue against the motion: {input}", needs=pro)
exchange.finish(
    exchange.call(
        "moderator", model, "Add to the minutes: {input}", needs=[pro, con], output=Debate
    )
)

graph = Graph("debate", input=Debate)
debate = graph.repeat("debate", exchange, until=model, criterion="Is it settled?", max_rounds=8)
graph.finish(graph.call("ruling", model, "Who won? {debate.minutes}", needs=debate))

if __name__ == "__main__":
    run = graph.run(Debate(motion="Cities should ban cars."), budget_usd=0.50)
    print(run.answer)

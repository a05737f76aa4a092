"""Plan and execute: do the first task with tools, then plan the rest again."""

from pydantic import BaseModel

from topoloom import Graph, Worker


class Agenda(BaseModel):
    goal: str
    todo: list[str]
    known: str


def seats(ferry: str) -> int:
    """How many seats a ferry has."""
    return {"Heron": 120, "Tern": 80}[ferry]


def is_done(agenda: Agenda) -> bool:
    return not agenda.todo


model = Worker("model", "openai:gpt-5-mini")
agent = Worker("agent", "openai:gpt-5-mini", tools=[seats])

task = Graph("one task", input=Agenda)
done = task.call("execute", agent, "Do this: {input.todo[0]}\nKnown: {input.known}")
task.finish(task.call("replan", model, "Update the agenda: {input}", needs=done, output=Agenda))

graph = Graph("plan and execute")
agenda = graph.call("plan", model, "Plan how to answer: {input}", output=Agenda)
graph.finish(graph.repeat("work", task, start=agenda, until=is_done, max_rounds=20)["known"])

if __name__ == "__main__":
    run = graph.run("How many more seats has the Heron than the Tern?", budget_usd=0.50)
    print(run.answer)

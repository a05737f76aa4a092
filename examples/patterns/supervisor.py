"""A supervisor hands work to one specialist at a time, until it is satisfied."""

from typing import Literal

from pydantic import BaseModel

from topoloom import Graph, Worker


class Board(BaseModel):
    task: str
    notes: str
    next: Literal["researcher", "writer", "nobody"]


def is_done(board: Board) -> bool:
    return board.next == "nobody"


model = Worker("model", "openai:gpt-5-mini")

turn = Graph("hand-off", input=Board)
who = turn.input["next"]
facts = turn.call("researcher", model, "Find the facts: {input}", when=who.equals("researcher"))
text = turn.call("writer", model, "Write it up: {input}", when=who.equals("writer"))
ask = "Add this to the notes, and say who is next: {input}"
turn.finish(turn.call("supervisor", model, ask, needs=[facts, text], output=Board))

graph = Graph("supervisor")
board = graph.call("brief", model, "Set up a board for: {input}", output=Board)
graph.finish(graph.repeat("work", turn, start=board, until=is_done, max_rounds=30)["notes"])

if __name__ == "__main__":
    run = graph.run("A paragraph on tidal power.", budget_usd=0.50)
    print(run.answer)

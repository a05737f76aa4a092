"""A recursion: count the good reviews by halves. Run it with `python examples/recursion.py`."""

from topoloom import Graph, Request, Worker

REVIEWS = """\
The best noodles I have had in years.
We waited an hour, and the soup was cold.
Friendly staff and a lovely view.
I would happily come back."""


def lines_of(request: Request) -> list[str]:
    return [line for line in request.input.splitlines() if line.strip()]


def is_single(request: Request) -> bool:
    return len(lines_of(request)) <= 1


def halve(request: Request) -> list[str]:
    lines = lines_of(request)
    middle = len(lines) // 2
    return ["\n".join(lines[:middle]), "\n".join(lines[middle:])]


judge = Worker("judge", "local:google/flan-t5-base", max_output_tokens=16)

graph = Graph("good reviews", max_depth=8)
single = graph.call("single", is_single)

# One review: the model reads it.
question = "{input}\n\nIs this review positive or negative?"
mood = graph.call("mood", judge, question, when=single.equals(True))
one = graph.call("one", lambda request: int("positive" in request.inputs["mood"]), needs=mood)

# Several: this same graph counts each half.
halves = graph.call("halves", halve, when=single.equals(False))
counts = graph.recurse("counts", over=halves)
total = graph.call("total", lambda request: sum(request.inputs["counts"]), needs=counts)

graph.finish(one, total)

if __name__ == "__main__":
    run = graph.run(REVIEWS)
    run.raise_for_status()
    print(f"{run.answer} good reviews")

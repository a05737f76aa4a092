"""A tree: three lookups at once, joined in code. Run it with `python examples/tree.py`."""

from topoloom import Graph, Request, Worker

NOTICE = "The spring fair will be held on 14 May in the town hall. Entry costs 3 dollars."
PROMPT = "Read this and answer the question\n\n{input}\n\n"
QUESTIONS = {
    "date": "When is the event?",
    "place": "Where is the event?",
    "price": "What does entry cost?",
}


def as_entry(request: Request) -> dict[str, str]:
    return dict(request.inputs)


reader = Worker("reader", "local:google/flan-t5-base", max_output_tokens=32)

graph = Graph("calendar")
lookups = [graph.call(field, reader, PROMPT + question) for field, question in QUESTIONS.items()]
graph.finish(graph.call("entry", as_entry, needs=lookups))

if __name__ == "__main__":
    run = graph.run(NOTICE)
    run.raise_for_status()
    print(run.answer)

"""A chain: each step reads the one before. Run it with `python examples/chain.py`."""

from topoloom import Graph, Worker

NOTE = (
    "Sorry, I cannot come to the meeting tomorrow, because my car is broken. "
    "I will send you the figures by email."
)

model = Worker("model", "local:google/flan-t5-base", max_output_tokens=64)

graph = Graph("excuse")
reason = graph.call("reason", model, "{input}\n\nWhy can the writer not come?")
german = graph.call("german", model, "Translate English to German: {reason}", needs=reason)
graph.finish(german)

if __name__ == "__main__":
    run = graph.run(NOTE)
    run.raise_for_status()
    print(run.answer)

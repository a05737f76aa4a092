"""A cycle: a verifier sends a draft back until it fits. Run it with `python examples/cycle.py`."""

from topoloom import Graph, Request, Verdict, Worker

NEWS = (
    "The old stone bridge at Harrow Mill will close for six weeks this summer while engineers "
    "repair the damage left by the winter floods. A ferry will carry walkers across the river."
)
MAX_WORDS = 10


def fits(request: Request) -> Verdict:
    words = len(request.inputs["headline"].split())
    return Verdict(words <= MAX_WORDS, f"It has {words} words. Write a very short title instead.")


writer = Worker("writer", "local:google/flan-t5-base", max_output_tokens=64)

graph = Graph("headline")
headline = graph.call("headline", writer, "{input}\n\nSum up this news.")
graph.finish(graph.verify("fits", fits, of=headline, retries=3))

if __name__ == "__main__":
    run = graph.run(NEWS)
    for draft in run.results:
        if draft.step == "headline":
            print(f"Draft {draft.key.attempt}: {draft.output}")
    print(f"{run.status}: {run.answer}")

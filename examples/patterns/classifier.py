"""A classifier with a default branch, and a backup for the branch that matters most."""

from pydantic import BaseModel

from topoloom import Graph, Worker


class Label(BaseModel):
    kind: str
    dollars: float


def is_large(dollars: float) -> bool:
    return dollars > 100


fast, deep = Worker("fast", "openai:gpt-5-mini"), Worker("deep", "openai:gpt-5")

graph = Graph("triage")
label = graph.call("label", fast, "Is it billing, a bug or other? {input}", output=Label)
is_dispute = label["kind"].equals("billing") & label["dollars"].where(is_large)
dispute = graph.call("dispute", deep, "Settle this dispute: {input}", when=is_dispute)
backup = graph.call("backup", fast, "Say that we will call back: {input}", when=dispute.failed)
bug = graph.call("bug", fast, "Ask how to reproduce: {input}", when=label["kind"].equals("bug"))
other = graph.call("other", fast, "Reply kindly: {input}", when=graph.otherwise(dispute, bug))
graph.finish(graph.either("reply", dispute, backup, bug, other))

if __name__ == "__main__":
    run = graph.run("You charged me $240 twice.", budget_usd=0.50)
    print(run.answer)

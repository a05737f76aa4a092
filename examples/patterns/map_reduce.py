"""Map and reduce, with several steps for each document. One that fails is left out."""

from langchain_core.documents import Document

from topoloom import Graph, Worker

REPORTS = [Document("Sales rose in May."), Document("Costs fell in June."), Document("July: flat.")]

model = Worker("model", "openai:gpt-5-mini")

one = Graph("one report", input=Document)
facts = one.call("facts", model, "List the facts: {input.page_content}")
one.finish(one.call("summary", model, "Sum up in a line: {facts}", needs=facts))

graph = Graph("digest", input=list[Document])
lines = graph.call("each", one, over=graph.input, on_error="skip")
graph.finish(graph.call("digest", model, "Join these: {each}", needs=lines))

if __name__ == "__main__":
    run = graph.run(REPORTS, budget_usd=0.50)
    print(run.answer)

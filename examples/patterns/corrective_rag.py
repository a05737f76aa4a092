"""Corrective RAG: grade what was retrieved, and search again if none of it helps."""

from langchain_core.documents import Document
from pydantic import BaseModel

from topoloom import Graph, Request, Worker

LIBRARY = [
    Document("The Heron ferry has 120 seats.", metadata={"source": "fleet"}),
    Document("Bicycles travel free before nine.", metadata={"source": "fares"}),
]


class Grade(BaseModel):
    relevant: bool
    facts: str


def search(request: Request) -> list[Document]:
    words = set(request.prompt.lower().split())
    return [each for each in LIBRARY if words & set(each.page_content.lower().split())]


def nothing_helps(grades: list[Grade]) -> bool:
    return not any(grade.relevant for grade in grades)


model = Worker("model", "openai:gpt-5-mini")

graph = Graph("corrective RAG")
found = graph.call("retrieve", search, output=list[Document])
grades = graph.call(
    "grade", model, "Does this help with: {input}\n{item.page_content}", over=found, output=Grade
)
query = graph.call("reword", model, "Reword as a search: {input}", when=grades.where(nothing_helps))
more = graph.call("search again", search, needs=query, output=list[Document])
graph.finish(graph.call("answer", model, "Answer from these: {input}", needs=[grades, more]))

if __name__ == "__main__":
    run = graph.run("What does the bike cost?", budget_usd=0.50)
    print(run.answer)

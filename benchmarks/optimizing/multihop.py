"""A multi-hop reader on live local models: search, rerank, a first hop, search again, and read.

A model's price for a million tokens is its parameters in billions, so cost is tokens times size.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

import torch
from langchain_core.messages import AIMessage
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from topoloom import Graph, Request, Worker
from topoloom.workers.local.loading import loading

PASSAGE_WORDS = 40
SHORTLIST = 4
SETS = ("keywords", "reranked", "second")
READ = "Answer the question from the passages. Question: {question}"


def flan(size: str, billions: float) -> Worker:
    return Worker(
        size,
        f"local:google/flan-t5-{size}",
        price=(billions, billions),
        max_output_tokens=48,
        settings={"context_window": 2_048},
    )


READERS = base, small = flan("base", 0.248), flan("small", 0.077)


def load(kind, name: str):
    with loading(repr(name)):
        return AutoTokenizer.from_pretrained(name), kind.from_pretrained(name).eval()


# Loaded here, since transformers cannot load two models at once on two threads.
RERANKER = load(AutoModelForSequenceClassification, "cross-encoder/ms-marco-MiniLM-L6-v2")
EXTRACTOR = load(AutoModelForQuestionAnswering, "distilbert/distilbert-base-cased-distilled-squad")


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def passages(request: Request) -> list[str]:
    return [" ".join(each.split()[:PASSAGE_WORDS]) for each in request.context.split("\n\n")]


def bm25(query: str, texts: list[str]) -> list[str]:
    """The texts, best first. A title counts three times."""
    counts = [Counter(words(text) + 2 * words(text.partition(": ")[0])) for text in texts]
    average = sum(count.total() for count in counts) / len(counts)

    def relevance(at: int) -> float:
        count, total = counts[at], 0.0
        for word in set(words(query)) & count.keys():
            holders = sum(word in other for other in counts)
            rarity = math.log(1 + (len(counts) - holders + 0.5) / (holders + 0.5))
            damping = 1.2 * (0.25 + 0.75 * count.total() / average)
            total += rarity * count[word] / (count[word] + damping)
        return round(total, 9)

    return [texts[at] for at in sorted(range(len(texts)), key=relevance, reverse=True)]


def billed(text: str, tokens: int) -> AIMessage:
    usage = {"input_tokens": tokens, "output_tokens": 0, "total_tokens": tokens}
    return AIMessage(text, usage_metadata=usage)


def question(request: Request) -> str:
    return request.input


def keywords(request: Request) -> str:
    return "\n".join(bm25(request.input, passages(request))[:2])


@torch.no_grad()
def rerank(request: Request) -> AIMessage:
    tokenizer, model = RERANKER
    found = bm25(request.input, passages(request))[:SHORTLIST]
    batch = tokenizer([request.input] * len(found), found, padding=True, return_tensors="pt")
    order = model(**batch).logits[:, 0].argsort(descending=True)
    return billed("\n".join(found[at] for at in order[:2]), int(batch.attention_mask.sum()))


@torch.no_grad()
def first_hop(request: Request) -> AIMessage:
    """The span of the best passage that comes nearest to an answer, which is often the bridge."""
    tokenizer, model = EXTRACTOR
    best = request.inputs["reranked"].split("\n")[0]
    batch = tokenizer(request.input, best, return_offsets_mapping=True, return_tensors="pt")
    found = model(batch.input_ids, batch.attention_mask)
    inside = torch.tensor([part == 1 for part in batch.sequence_ids()])
    allowed = (inside[:, None] & inside).triu().tril(12)
    spans = (found.start_logits.T + found.end_logits).masked_fill(~allowed, -torch.inf)
    start, end = divmod(int(spans.argmax()), len(inside))
    offsets = batch.offset_mapping[0]
    return billed(best[offsets[start, 0] : offsets[end, 1]] or "?", len(inside))


def second_hop(request: Request) -> str:
    """The best passage, and the one that the bridge and the rest of the question lead to."""
    best = request.inputs["reranked"].split("\n")[0]
    others = [each for each in passages(request) if each != best] or [best]
    unmet = " ".join(word for word in words(request.input) if word not in words(best))
    known = f"{request.input} {best}".casefold()
    named = [each for each in others if re.split(r" \(|: ", each)[0].casefold() in known]
    query = f"{request.inputs['bridge']} {unmet}"
    return f"{best}\n{bm25(query, named or others)[0]}"


reranker = Worker("reranker", rerank, price=(0.023, 0), cache_key="1", max_concurrency=1)
extractor = Worker("extractor", first_hop, price=(0.065, 0), cache_key="1", max_concurrency=1)


def reader_graph(worker: Worker, reads: Sequence[str], offered: Sequence[str] = ()) -> Graph:
    """The graph whose last step reads some of the three `SETS` of passages."""
    g, wanted = Graph("multi-hop reader"), {*reads, *offered}
    g.call("question", question)
    if "keywords" in wanted:
        g.call("keywords", keywords)
    if wanted & {"reranked", "second"}:
        g.call("reranked", reranker)
    if "second" in wanted:
        g.call("bridge", extractor, needs="reranked")
        g.call("second", second_hop, needs=["reranked", "bridge"])
    g.finish(g.call("answer", worker, READ, needs=["question", *reads]))
    if offered:
        g.offer(offered, to="answer")
    return g

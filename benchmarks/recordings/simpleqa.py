"""SimpleQA, as six reasoning models of 2026 answered it. Tokens and prices are the true ones.

The scores are those of the source's grader, which read the whole reply. The short answers are ours.
"""

import re
import unicodedata
from collections import Counter

from benchmarks.recordings.source import Source, recording
from topoloom.evaluation.recording import TEXT_CHARACTERS, Outcome, RecordedWorker, Row
from topoloom.training import Task

MODELS = (
    "gemini-3.1-pro-preview",
    "gemini-3-flash-preview",
    "claude-opus-4.6-thinking",
    "gpt-5.2-high",
    "gpt-5-mini",
    "MiniMax-M2.5",
)
MONTH = "(?:January|February|March|April|May|June|July|August|September|October|November|December)"
DAY = r"\d{1,2}(?:st|nd|rd|th)?"
BOLD = re.compile(r"\*\*(.+?)\*\*")
DATE = re.compile(rf"(?:{DAY} (?:of )?)?{MONTH}(?: {DAY}\b)?(?:,? \d{{4}})?")
YEAR = re.compile(r"\b\d{4}\b")
UNITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
NUMBER = re.compile(rf"\d+(?:[.,:]\d+)*|\b(?:{'|'.join(UNITS)})\b", re.IGNORECASE)
NAME = re.compile(r"\b[A-ZÀ-Þ][\w'-]*(?:\.? ?[A-ZÀ-Þ][\w'-]*)*")
# What a question asks for, by its words.
WANTED = {
    r"\b(?:month|date|day),? (?:and|month|day|year|did|was|of)\b": DATE,
    r"\b(?:what|which) (?:was the )?year\b": YEAR,
    r"\bhow (?:many|much|old|long|tall)\b": NUMBER,
}
DECLINES = re.compile(r"\W*I(?:.m| am)? (?:do ?n.t|can ?n?.t|could ?n.t|not|unable|sorry)")
FILLER = {"a", "an", "the", "of", "in", "on", "at", "it", "he", "she", "i", "as", "and", "for"}


def words(text):
    text = unicodedata.normalize("NFKD", text.casefold())
    text = re.sub(r"[\u0300-\u036f]|(?<=\d)(?:st|nd|rd|th)\b|,(?=\d{3})|.s\b(?<=\Ws)", "", text)
    found = re.findall(r"[^\W_]+", text)
    return {str(UNITS.index(word)) if word in UNITS else word for word in found} - FILLER


def short_answer(question, reply):
    """The first bold span, date, number or name that the question lacks, as sorted words.

    The replies were not asked to mark an answer. This sees neither the gold answer nor the score.
    """
    bold = [re.sub(r" \(.*?\)", "", span) for span in BOLD.findall(reply)]
    opening = "" if DECLINES.match(reply) else reply.partition("\n")[0]
    wanted = [kind for asks, kind in WANTED.items() if re.search(asks, question, re.IGNORECASE)]
    spans = [span for kind in wanted for text in (*bold, opening) for span in kind.findall(text)]
    spans += [*bold, *(span for kind in (NAME, NUMBER) for span in kind.findall(opening)), opening]
    asked = words(question)
    return next(filter(None, (" ".join(sorted(words(span) - asked)) for span in spans)), None)


def convert(clones):
    source = Source(clones, "lchen001/pricing-reversal", "69f5f1a0e89ee5bdd6599d46a1bf74a55b22f27d")
    prices = {
        each["model_name"]: (each["input_price_per_MTok"], each["output_price_per_MTok"])
        for each in source.json("constant/model_info.json")["models"]
    }
    replies = {}
    for model in MODELS:
        records = source.json(f"data/consolidated/simpleqa-test-{model}.json")["records"]
        copies = Counter(record["origin_query"] for record in records)
        # A call that hit a rate limit has no tokens.
        replies[model] = {
            record["origin_query"]: record
            for record in records
            if record["completion_tokens"] and copies[record["origin_query"]] == 1
        }
    rows = (
        Row(
            Task(id=f"simpleqa-{first['index']}", question=question, answer=first["ground_truth"]),
            {model: outcome(question, replies[model][question]) for model in MODELS},
        )
        for question, first in replies[MODELS[0]].items()
        if all(question in answered for answered in replies.values())
    )
    workers = (RecordedWorker(name, *prices[name], "List price, 2026-02-28") for name in MODELS)
    return recording(workers, rows, "exact")


def outcome(question, record):
    reply = record["raw_output"] or ""
    answer = short_answer(question, reply)
    usage = record["prompt_tokens"], record["completion_tokens"]
    return Outcome(answer, record["score"] if answer else 0.0, *usage, reply[-TEXT_CHARACTERS:])

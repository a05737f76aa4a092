"""The embedded team's workers. One model does all the reading, and the rest is rules."""

import re

from topoloom.demo import tables, thresholds
from topoloom.demo.calculator import calculate
from topoloom.demo.checks import KIND, UNANSWERABLE, check
from topoloom.demo.passages import retrieve
from topoloom.demo.quantities import locate
from topoloom.demo.words import counted, stem, times_quoted
from topoloom.engine import ask
from topoloom.loops import gather
from topoloom.workers import Request, Worker

READER_MODEL = "google/flan-t5-base"
# The wordings that this model was tuned on. With others it attempts the arithmetic itself.
READING_CUE = "Read this and answer the question"
CAUTIOUS_CUE = f'{READING_CUE}. If the question is unanswerable, say "{UNANSWERABLE}".'
READING_CHARS = 1_200
MAX_QUESTION_CHARS = 500
MAX_ROWS = 30


def reader() -> Worker:
    """It answers its subtask from the run's context. Sent back, it counts what the text names."""
    return Worker("reader", _read, description="Looks up one fact in the context.")


def lister() -> Worker:
    """It answers a subtask such as "How big is each office?" with a table of names and numbers."""
    return Worker("lister", _list, description="Looks up one number for each of several things.")


def limit_finder() -> Worker:
    """It quotes the sentence with the limit that the run's question is about."""
    return Worker("limits", _quote_limit, description="Finds the limit on a number.")


def calculator() -> Worker:
    """It evaluates its subtask, a formula, in the sandbox."""
    return Worker("python", calculate, description="Evaluates a formula, such as #1 + #2.")


def checker() -> Worker:
    return Worker("checker", check, description="Checks a result against what was asked.")


async def look_up(question: str, text: str, cue: str = CAUTIOUS_CUE) -> str:
    """The model's answer from the most relevant passages or, with no text, from memory."""
    # T5's positions are relative, so text dense with digits may safely run past its usual 512.
    settings = {"context_window": READING_CHARS + MAX_QUESTION_CHARS}
    model = Worker("extractor", f"local:{READER_MODEL}", max_output_tokens=64, settings=settings)
    passages = retrieve(question, text, READING_CHARS)
    prompt = f"{cue}\n\n{passages}\n\n{question}" if text else question
    return str((await ask(model, prompt)).text).strip()


async def _read(request: Request) -> str:
    question, text = request.instruction, request.context
    if not (request.feedback and (noun := counted(question))):
        return await look_up(question, text)
    names = tables.named(noun, text)
    if len(names) < 2:
        names = tables.items(await look_up(re.sub("(?i)how many", "Which", question), text))
    is_list = len(names) > 1 and not any(name[:1].isdigit() for name in names)
    return f"{len(names)}: {', '.join(names)}" if is_list else UNANSWERABLE


async def _list(request: Request) -> dict[str, str]:
    text, kind = request.context, KIND.search(request.instruction)
    # Asked about one of several, the cautious reader finds the question unanswerable.
    cue = READING_CUE if kind else CAUTIOUS_CUE
    first = locate(await look_up(KIND.sub(r"the \1", request.instruction), text, cue), text)
    row = tables.parallel(first, text) if first else []
    if len(row) > MAX_ROWS:
        return {}
    if len(row) == 1:
        count = tables.multiplier(row[0], text)
        return {row[0].sentence: f"{count * row[0].value:.15g}"} if count else {}
    if kind is None:
        return {f"{number}": each.text for number, each in enumerate(row, 1)}
    names = await gather(look_up(f"Which {kind[1]} has {each.text}?", text) for each in row)
    table: dict[str, str] = {}
    for name, each in zip(names, row, strict=True):
        if times_quoted(name, text) and stem(name) != stem(kind[1]):
            table.setdefault(name, each.text)
    # A number that got no name of its own may be a member that was misread.
    is_whole = len(table) in (len(row), tables.stated_count(kind[1], text))
    return table if is_whole and len(table) > 1 else {}


def _quote_limit(request: Request) -> str:
    question = str(request.input)
    limit = thresholds.find_limit(question, retrieve(question, request.context, READING_CHARS))
    return limit.quantity.sentence if limit else UNANSWERABLE

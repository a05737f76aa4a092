"""The planner's memory: one structured line for each step, compressed to a token limit."""

import json
import re
from collections.abc import Sequence

from topoloom.nodes import as_text
from topoloom.policies.planning.steps import finished_steps, tasks_of
from topoloom.policies.planning.text import excerpt, outcome
from topoloom.record import Run, StepResult

# Bytes of UTF-8, since a token holds fewer characters of Chinese than of English.
BYTES_PER_TOKEN = 4

_SHORTEST_RESULT = 80
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")


def history(run: Run, *, max_tokens: int, result_chars: int) -> str:
    """What has been done so far, in at most `max_tokens`.

    Long results shrink first, to their most relevant sentences. If the steps still do not fit,
    the least relevant are left out; the latest round goes last.
    """
    limit = max_tokens * BYTES_PER_TOKEN
    tasks, question = tasks_of(run), _words(as_text(run.input))
    results = list(finished_steps(run).values())

    def line(result: StepResult, chars: int) -> str:
        task = tasks[result.step]
        entry = {
            "id": result.step,
            "task": excerpt(task, min(chars, 300)),
            "model": result.worker,
            "tools": list(dict.fromkeys(call.name for call in result.tool_calls)),
            "status": result.status,
            "result" if result.usable else "error": _condense(
                outcome(result), question | _words(task), chars
            ),
        }
        return json.dumps({key: value for key, value in entry.items() if value}, ensure_ascii=False)

    chars = min(result_chars, limit)
    while True:
        lines = {result.step: line(result, chars) for result in results}
        if _size(list(lines.values())) <= limit:
            return "\n".join(lines.values())
        if chars <= _SHORTEST_RESULT:
            break
        chars = max(_SHORTEST_RESULT, chars * 2 // 3)

    def relevance(result: StepResult) -> tuple[bool, int, int]:
        latest = result.key.turn == len(run.turns) - 1
        return latest, len(question & _words(lines[result.step])), result.key.turn

    notice = ""
    for dropped, result in enumerate(sorted(results, key=relevance), start=1):
        del lines[result.step]
        notice = f"({dropped} less relevant steps are left out.)"
        if _size([notice, *lines.values()]) <= limit:
            break
    return "\n".join([notice, *lines.values()]).encode()[:limit].decode(errors="ignore")


def _condense(text: str, topic: set[str], limit: int) -> str:
    """The sentences that share most words with the topic, and the last, in their own order."""
    if len(text) <= limit:
        return text
    sentences = _SENTENCE_END.split(text.strip())
    last = len(sentences) - 1
    ranked = sorted(range(last), key=lambda at: -len(topic & _words(sentences[at])))
    kept, room = {}, limit
    for at in [*ranked[:1], last, *ranked[1:]]:
        sentence = excerpt(sentences[at], limit // 2 - 2 if last else limit - 1)
        if len(sentence) < room:
            kept[at], room = sentence, room - len(sentence) - 1
    return " ".join(kept[at] for at in sorted(kept))


def _words(text: str) -> set[str]:
    # Short words are mostly function words. Numbers of any length are kept.
    return set(re.findall(r"\w{4,}|\d+", text.lower()))


def _size(lines: Sequence[str]) -> int:
    return sum(len(line.encode()) + 1 for line in lines)

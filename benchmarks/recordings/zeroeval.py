"""GSM8K and the hardest level of MATH, as 27 models of 2024 answered them in JSON.

As in the source, an answer is reduced to its first number, so "3\\sqrt{2}" counts as 3. The o1
models are left out, since their hidden tokens were not recorded.
"""

import re

from benchmarks.recordings.source import Source, priced, recording, tokens
from topoloom.evaluation.recording import Outcome, Row
from topoloom.training import Task

WORKERS = priced(
    {
        "Mistral-Large-2": (3.0, 9.0),
        "claude-3-5-haiku-20241022": (1.0, 5.0),
        "claude-3-5-sonnet-20240620": (3.0, 15.0),
        "claude-3-5-sonnet-20241022": (3.0, 15.0),
        "claude-3-haiku-20240307": (0.25, 1.25),
        "claude-3-opus-20240229": (15.0, 75.0),
        "deepseek-v2.5-0908": (0.14, 0.28),
        "gemini-1.5-flash": (0.075, 0.3),
        "gemini-1.5-pro": (1.25, 5.0),
        "gpt-3.5-turbo-0125": (0.5, 1.5),
        "gpt-4o-2024-05-13": (5.0, 15.0),
        "gpt-4o-2024-08-06": (2.5, 10.0),
        "gpt-4o-mini-2024-07-18": (0.15, 0.6),
    },
    {
        0.1: "Phi-3.5-mini-instruct gemma-2-2b-it",
        0.2: "Meta-Llama-3-8B-Instruct Meta-Llama-3.1-8B-Instruct Qwen2-7B-Instruct",
        0.3: "Yi-1.5-9B-Chat gemma-2-9b-it",
        0.8: "Yi-1.5-34B-Chat gemma-2-27b-it",
        0.9: "Athene-70B Meta-Llama-3-70B-Instruct Meta-Llama-3.1-70B-Instruct Qwen2-72B-Instruct",
        3.5: "Llama-3.1-405B-Instruct",
    },
)
# The ten nearest the frontier of score and cost.
FRONTIER = {
    *("claude-3-5-sonnet-20241022", "claude-3-5-haiku-20241022", "Llama-3.1-405B-Instruct"),
    *("gpt-4o-2024-08-06", "gpt-4o-mini-2024-07-18", "deepseek-v2.5-0908", "gemini-1.5-flash"),
    *("Phi-3.5-mini-instruct", "gemma-2-2b-it", "Qwen2-7B-Instruct"),
}
# The files that are not named as their model is.
FILES = {
    "gsm/Llama-3.1-405B-Instruct": "gsm/Llama-3.1-405B-Inst@sambanova",
    "math-l5/Llama-3.1-405B-Instruct": "math-l5/Llama-3.1-405B-Inst@sambanova",
    "gsm/gemma-2-27b-it": "gsm/gemma-2-27b-it@together",
}
FIELD = re.compile(r'"answer"\s*:\s*(?:"([^"]*)"|([^,\s]*))')
BOXED = re.compile(r"\\boxed\{(\w+)\}.{0,20}\Z", re.DOTALL)


def first_number(text):
    text = text.replace("$", "").replace(",", "").strip()
    if fraction := re.fullmatch(r"(-?[\d.]*\d) ?/ ?([1-9]\d*)", text):
        return f"{float(fraction[1]) / int(fraction[2]):.15g}"
    number = re.search(r"-?\d+(?:\.\d+)?", text)
    return number and f"{float(number[0]):.15g}"


def convert(clones):
    source = Source(clones, "WildEval/ZeroEval", "8c1485edf12c6efb5f69135a562927c5ad484059")
    rows = []
    for folder, prefix, key in (("gsm", "gsm8k", "question"), ("math-l5", "math-l5", "problem")):
        paths = {worker.name: f"{folder}/{worker.name}" for worker in WORKERS}
        replies = {
            model: {each[key]: each for each in source.json(f"result_dirs/{FILES.get(p, p)}.json")}
            for model, p in paths.items()
        }
        for at, (question, first) in enumerate(replies[WORKERS[0].name].items()):
            gold = first_number(first["answer"])
            outcomes = {name: outcome(name, gold, each[question]) for name, each in replies.items()}
            rows.append(Row(Task(id=f"{prefix}-{at}", question=question, answer=gold), outcomes))
    return recording(WORKERS, rows, "number")


def outcome(model, gold, record):
    reply = record["output"][0]
    # The source also reads a closing box, but only of this family.
    found = FIELD.search(reply) or ("Llama-3.1" in model and BOXED.search(reply))
    answer = first_number(found[found.lastindex]) if found else None
    usage = tokens(record["chat_history"][0]), tokens(reply)
    return Outcome(answer, float(answer == gold), *usage, reply[-700:])

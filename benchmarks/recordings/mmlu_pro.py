"""MMLU-Pro, as 30 models of 2024 answered it, with five examples and a chain of thought."""

import io
import json
import re
import zipfile

from benchmarks.recordings.source import Source, priced, recording, tokens
from topoloom.evaluation.recording import Outcome, Row
from topoloom.evaluation.tasks import LETTERS, Task

REPOSITORY = "TIGER-AI-Lab/MMLU-Pro"
COMMIT = "f418b116db00b065c2aea046518d8fcf74d39872"
# Two models' replies are read from an earlier commit, which has a folder for each.
EARLIER = "eeeb46ca13acc9e60ce45a8dc2fb141ee76600ab"
FOLDERS = {"gpt-4o-2024-05-13": "gpt4o", "DeepSeek-V2-Chat": "deepseek"}
# The benchmark was revised between runs, and this file has the latest gold answers.
GOLD = "gemini-1.5-pro-002"
# The five examples are not in the files.
EXAMPLE_TOKENS = 1_000
# The source misses a letter in bold, which would handicap the models that write Markdown.
STATED = re.compile(r"[Aa]nswer(?: is|:)[\s:*]*\(?([A-J])\b")

WORKERS = priced(
    {
        "gpt-4o-2024-05-13": (5.0, 15.0),
        "gemini-1.5-pro-002": (1.25, 5.0),
        "gemini-1.5-flash-002": (0.075, 0.3),
        "DeepSeek-V2-Chat": (0.14, 0.28),
        "Mixtral-8x7B-Instruct-v0.1": (0.6, 0.6),
        "jamba-1.5-large": (2.0, 8.0),
    },
    {
        0.1: "Phi-3-mini-4k-instruct",
        0.2: "Llama-2-7b-hf Meta-Llama-3-8B Meta-Llama-3.1-8B Meta-Llama-3.1-8B-Instruct "
        "Mistral-7B-Instruct-v0.1 Mistral-7B-Instruct-v0.2 Mistral-7B-v0.1 Mistral-7B-v0.2-hf "
        "Qwen1.5-7B-Chat Yi-6B Yi-6b-Chat gemma-7b mathstral-7B",
        0.3: "Llama-2-13b-hf",
        0.6: "Mixtral-8x7B-v0.1",
        0.8: "Yi-34B c4ai-command-r-v01",
        0.9: "Llama-2-70b-hf Meta-Llama-3-70B Meta-Llama-3.1-70B Meta-Llama-3.1-70B-Instruct "
        "Qwen1.5-72B-Chat",
        1.8: "Qwen1.5-110B",
    },
)
# The ten nearest the frontier of score and cost.
FRONTIER = {
    *("gpt-4o-2024-05-13", "gemini-1.5-pro-002", "gemini-1.5-flash-002", "DeepSeek-V2-Chat"),
    *("Meta-Llama-3.1-70B-Instruct", "Meta-Llama-3.1-70B", "Meta-Llama-3.1-8B-Instruct"),
    *("Phi-3-mini-4k-instruct", "mathstral-7B", "gemma-7b"),
}


def records(clones, model):
    if model in FOLDERS:
        source = Source(clones, REPOSITORY, EARLIER)
        files = source.files(f"eval_results/{FOLDERS[model]}")
        return [each for f in files if f.endswith("_result.json") for each in source.json(f)]
    path = f"eval_results/model_outputs_{model.replace('3.1', '3_1')}_5shots.zip"
    with zipfile.ZipFile(io.BytesIO(Source(clones, REPOSITORY, COMMIT).read(path))) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


def by_question(found):
    """Records by question and options, since ids changed between runs. The first twin is kept."""
    return {(each["question"], tuple(each["options"])): each for each in reversed(found)}


def convert(clones):
    replies = {worker.name: by_question(records(clones, worker.name)) for worker in WORKERS}
    rows = []
    for key, gold in reversed(replies[GOLD].items()):
        if all(key in answered for answered in replies.values()):
            name = f"{gold['category']}-{gold['question_id']}"
            task = Task(id=name, question=key[0], choices=key[1], answer=gold["answer"])
            outcomes = {model: outcome(task, found[key]) for model, found in replies.items()}
            rows.append(Row(task, outcomes))
    return recording(WORKERS, rows, "choice")


def outcome(task, record):
    reply = record.get("generated_text") or record.get("model_outputs") or record.get("response")
    letter = record["pred"] or next(iter(STATED.findall(reply or "")), None)
    answer = letter if letter in tuple(LETTERS[: len(task.choices)]) else None
    usage = tokens(task.prompt) + EXAMPLE_TOKENS, tokens(reply or "")
    return Outcome(answer, float(answer == task.answer), *usage, (reply or "")[-700:])

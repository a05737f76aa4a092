"""HotpotQA and 2Wiki, as Llama-3.1-8B answered them with no retrieval, with one, and with several.

The context holds the benchmark's own passages, for live readers. The recorded workers did not read
it, and their tokens are rough constants.
"""

import ast
import csv
import io
from itertools import product

from benchmarks.recordings.source import Source, priced, recording
from topoloom.evaluation.metrics import token_f1
from topoloom.evaluation.recording import Outcome, Row
from topoloom.training import Task

STRATEGIES = {"no-retrieval": "nor", "one-retrieval": "oner", "ircot": "ircot"}
WORKERS = priced({}, {0.2: " ".join(f"llama-3.1-8b/{name}" for name in STRATEGIES)})
# For each set, the length of its prompt with no passages, and the mean number of calls of IRCoT.
SETS = {"hotpotqa": (2_443, 4.4), "2wikimultihopqa": (1_688, 5.4)}
PARTS = {"train": "dev_500", "test": "test"}
PROMPT_TOKENS, REPLY_TOKENS = 7_500, 60


def passages(cell):
    """The cell is a printed NumPy array, which has line breaks where a list has commas."""
    found = ast.literal_eval(cell.replace("}\n {", "}, {"))
    texts = (f"{each['title']}: {each['paragraph_text']}" for each in found)
    return "\n\n".join(" ".join(text.split()) for text in texts)


def convert(clones):
    source = Source(clones, "s-nlp/AdaRAGUE", "31c3428c37b294fb7b55292fcef10601047b8001")
    rows = []
    for (name, (bare, calls)), (file, part) in product(SETS.items(), PARTS.items()):
        files = source.files(f"Adaptive_Rag/predictions/{part}")

        def read(strategy, kind, name=name, part=part, files=files):
            ending = f"/{kind}__{name}_to_{name}__{part}_subsampled.json"
            (path,) = (f for f in files if f"/{strategy}_qa_llama" in f and f.endswith(ending))
            return source.json(path)

        golds = read("nor", "ground_truth")
        answers = [read(strategy, "prediction") for strategy in STRATEGIES.values()]
        repeated = round(calls * PROMPT_TOKENS), round(calls * REPLY_TOKENS)
        usage = [(bare, REPLY_TOKENS), (PROMPT_TOKENS, REPLY_TOKENS), repeated]
        table = source.read(f"data/adaptive_rag_{name}/{file}.csv").decode()
        for line in csv.DictReader(io.StringIO(table)):
            key, question = line["qid"], line["question_text"]
            gold, context = golds[key][0], passages(line["context"])
            outcomes = {
                worker.name: Outcome(given[key] or None, token_f1(given[key], gold), *spent)
                for worker, given, spent in zip(WORKERS, answers, usage, strict=True)
            }
            task = Task(id=f"{name}-{key}", question=question, answer=gold, context=context)
            rows.append(Row(task, outcomes))
    return recording(WORKERS, rows, "f1")

"""Makes recordings from public repositories of real models' answers. It needs git.

    python -m benchmarks.recordings [NAME...]

Each goes in `out/recordings/NAME`. The sources and their credits are in docs/figures.md.
"""

from dataclasses import replace
from pathlib import Path

from benchmarks.recordings import mmlu_pro, multihop, simpleqa, zeroeval
from topoloom.evaluation.recording import Row

CLONES, FOLDER = Path("out/clones"), Path("out/recordings")


def narrowed(recording, names=None, *, text=True):
    """The recording with only these workers, and with or without the ends of their replies."""
    workers = tuple(w for w in recording.workers if names is None or w.name in names)

    def kept(row):
        outcomes = {worker.name: row.outcomes[worker.name] for worker in workers}
        return outcomes if text else {k: replace(each, text=None) for k, each in outcomes.items()}

    rows = tuple(Row(row.task, kept(row)) for row in recording.rows)
    return replace(recording, workers=workers, rows=rows)


SETS = {
    "simpleqa-2026": simpleqa.convert,
    "mmlu-pro": lambda clones: narrowed(mmlu_pro.convert(clones), text=False),
    "mmlu-pro-text": lambda clones: narrowed(mmlu_pro.convert(clones), mmlu_pro.FRONTIER),
    "zeroeval-math": lambda clones: narrowed(zeroeval.convert(clones), text=False),
    "zeroeval-math-text": lambda clones: narrowed(zeroeval.convert(clones), zeroeval.FRONTIER),
    "multihop-qa": multihop.convert,
}


def made(name):
    """The folder of a public set, which is converted if it is not there yet."""
    if not (FOLDER / name / "tasks.jsonl.gz").exists():
        SETS[name](CLONES).save(FOLDER / name)
    return FOLDER / name

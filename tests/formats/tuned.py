"""Writes a fixture of the tuned folder: `python -m tests.formats.tuned`. It never replaces one."""

import shutil
import tempfile
from pathlib import Path

from tests.optimize.world import chance, model, right
from topoloom import Graph
from topoloom.optimize.folder import Tuning
from topoloom.training import Task

FOLDER = Path(__file__).parents[1] / "fixtures" / "tuned"


def reads(text):
    fits = ("engine" in text) == ("torque" in text) and "Check" in text
    return right(text) if fits else "wrong"


cheap = model("cheap", reads)


def graph():
    """One that gains from another worker, another prompt, no verifier and edges that vary."""
    g = Graph("desk")
    manual = g.call("manual", model("manual", lambda text: "torque"), "Look up {input}")
    answer = g.call("answer", model("dear", reads, price=10), "Guess {input}", needs=manual)
    g.finish(g.verify("check", model("yes", lambda text: "PASS", price=3), of=answer))
    return g


def main():
    topics = ("the engine" if chance(n) < 0.5 else "a berth" for n in range(120))
    tasks = [Task(id=str(n), question=f"q{n} on {t}", answer=f"a{n}") for n, t in enumerate(topics)]
    (folder := FOLDER / f"v{Tuning(steps={}).format_version}").mkdir(parents=True)
    with tempfile.TemporaryDirectory() as out:
        prompts = {"answer": ["Check {input}"]}
        options = {"edges": "per-question", "encoder": "hashing"}
        print(graph().optimize(tasks, [cheap], prompts=prompts, out=out, **options))
        for name in ("tuned.json", "edges.safetensors"):
            shutil.copy(Path(out, name), folder)


if __name__ == "__main__":
    main()

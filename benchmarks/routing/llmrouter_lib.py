"""How do llmrouter-lib's kNN and SVM routers fare on the splits of `papers.py`?

Install `llmrouter-lib` first. Its routers are given the same MiniLM vectors as ours, in place of
its Longformer's. Among workers that tie on a task it learns the first, so the best is listed first.

    python -m benchmarks.routing.llmrouter_lib RECORDING...
"""

import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from statistics import fmean, stdev

import torch
from llmrouter.models import KNNRouter, KNNRouterTrainer, SVMRouter, SVMRouterTrainer

from benchmarks.routing.splits import load, split
from topoloom.evaluation import baselines
from topoloom.evaluation.answers import without_choices
from topoloom.evaluation.comparison import Comparison
from topoloom.policies.neural.encoders import load_encoder
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.training import Recording

ROUTERS = {
    "kNN": (KNNRouter, KNNRouterTrainer, {"n_neighbors": 5}),
    "SVM": (SVMRouter, SVMRouterTrainer, {"kernel": "rbf"}),
}


def vectors(rows: Recording) -> torch.Tensor:
    stems = [without_choices(row.task.prompt) for row in rows.rows]
    return load_encoder(DEFAULT_ENCODER).sentences(stems)


def trained(kind: str, training: Recording, names: list[str], folder: Path):
    router_class, trainer_class, hparam = ROUTERS[kind]
    lines = (
        {"query": n, "embedding_id": n, "model_name": name, "performance": row.outcomes[name].score}
        for n, row in enumerate(training.rows)
        for name in names
    )
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, lines)))
    torch.save(dict(enumerate(vectors(training))), folder / "vectors.pt")
    data = {"routing_data_train": "rows.jsonl", "query_embedding_data": "vectors.pt"}
    config = {
        "data_path": {key: str(folder / name) for key, name in data.items()},
        "model_path": {"ini_model_path": "", "save_model_path": str(folder / "model.pkl")},
        "hparam": hparam,
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    with contextlib.redirect_stdout(io.StringIO()):
        trainer = trainer_class(router_class(str(folder / "config.yaml")))
        trainer.train()
    return trainer.model


def main() -> None:
    for name in sys.argv[1:]:
        recording, found = load(name), {kind: [] for kind in ROUTERS}
        for seed in range(5):
            training, held = split(recording, seed)
            comparison = Comparison(training, held, load_encoder(DEFAULT_ENCODER).sentences)
            names, table = comparison.held.names, comparison.table
            for kind in ROUTERS:
                with tempfile.TemporaryDirectory() as folder:
                    picks = trained(kind, training, names, Path(folder)).predict(vectors(held))
                results = baselines.alone(table, torch.tensor([*map(names.index, picks)]))
                gain = 100 * (results.scores - table.scores[:, 0]).mean().item()
                found[kind].append((gain, results.costs.mean().item()))
        for kind, rows in found.items():
            gains, costs = zip(*rows, strict=True)
            figures = f"{fmean(gains):+.1f} ± {stdev(gains):.1f} at {fmean(costs):.0%}"
            print(f"{name}, {kind}: {figures}")


if __name__ == "__main__":
    main()

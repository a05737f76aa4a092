"""A tuned folder: the settings that a search chose, as data, and the graph that they were for."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from topoloom.engine.program import by_name
from topoloom.errors import InputError, needs_extra
from topoloom.evaluation.task_runs import StepPath
from topoloom.files import PathLike, read_bytes, read_text, write_atomically
from topoloom.graph import Graph
from topoloom.nodes import Frozen
from topoloom.nodes.base import digest, parse_versioned
from topoloom.optimize.editing import edit
from topoloom.optimize.settings import Reading, Staffing, Variant, name_of
from topoloom.optimize.sites import graph_in, jobs_in, worker_of
from topoloom.workers import Worker
from topoloom.workers.pool_file import table_of, worker_from

SETTINGS_FILE, WEIGHTS_FILE = "tuned.json", "edges.safetensors"
MAX_BYTES = 64 * 2**20


class SavedWorker(Frozen):
    """A worker that the settings name.

    Attributes:
        signature: A digest of its model, its role and its tools.
        arguments: None if it holds code, or perhaps a key.
    """

    model: str | None
    signature: str
    arguments: dict[str, Any] | None


class SavedNetwork(Frozen):
    """The edge network, and each edge that it picks, as the search had fixed it."""

    encoder: str
    edges: tuple[Reading, ...]
    sha256: str


class Tuning(Frozen):
    """What `tuned.json` holds.

    Attributes:
        steps: A digest of each step of the graph as written, by name.
        settings: The confirmed result. With a network, they take every edge that it picks among.
        frontier: The best settings at each cost ratio, cheapest first.
    """

    format_version: int = 1
    steps: dict[str, str]
    settings: Variant = ()
    network: SavedNetwork | None = None
    frontier: tuple[tuple[float, Variant], ...] = ()
    workers: dict[str, SavedWorker] = Field(default_factory=dict)

    def at(self, cost_ratio: float) -> Variant:
        affordable = [variant for cost, variant in self.frontier if cost <= cost_ratio]
        if not affordable:
            least = min((cost for cost, _ in self.frontier), default=1)
            raise InputError(
                f"No version that was found costs as little as {cost_ratio!r:.20} of the graph. "
                f"Give a cost ratio of at least {least:g}."
            )
        return affordable[-1]


def step_digests(graph: Graph, within: StepPath = ()) -> Iterator[tuple[str, str]]:
    """Each step with its offers and its model. A function's code does not count."""
    nodes, _, offers, _ = graph.parts()
    for step, node in nodes.items():
        workers = {path: worker_of(job, graph.program()) for path, job in jobs_in(node, within)}
        models = [_signature(worker) for worker in workers.values() if worker]
        offered = [source for source, reader in offers if reader == step]
        written = node.kind, node.model_dump_json(exclude_defaults=True)
        yield name_of((*within, step)), digest(written, offered, models)
        for path, worker in workers.items():
            yield from step_digests(child, path) if (child := graph_in(worker)) else ()


def _signature(worker: Worker) -> str:
    return digest(worker.model_name, worker.role, [tool.name for tool in worker.tools])


def saved_workers(
    variants: Iterable[Variant], pool: Mapping[str, Worker]
) -> dict[str, SavedWorker]:
    used = (pool[name] for name in _names_in(variants) if name in pool)
    return {
        w.name: SavedWorker(model=w.model_name, signature=_signature(w), arguments=table_of(w))
        for w in used
    }


def save_tuning(folder: Path, tuning: Tuning, weights: bytes | None) -> None:
    if weights:
        write_atomically(folder / WEIGHTS_FILE, weights)
    write_atomically(folder / SETTINGS_FILE, tuning.model_dump_json(indent=2) + "\n")
    if not weights:
        (folder / WEIGHTS_FILE).unlink(missing_ok=True)


def checksum(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def load_tuned(
    graph: Graph, folder: PathLike, workers: Iterable[Worker], cost_ratio: float | None
) -> Graph:
    """See `Graph.tuned`."""
    if not (file := Path(folder, SETTINGS_FILE)).is_file():
        raise InputError(
            f"{folder} has no {SETTINGS_FILE}. Give the out= folder of a search that has finished."
        )
    tuning = parse_versioned(Tuning, read_text(file, limit=MAX_BYTES), str(file))
    _check_unchanged(graph, tuning, folder)
    variant = tuning.settings if cost_ratio is None else tuning.at(cost_ratio)
    given = by_name(workers)
    pool = {
        name: _worker(name, tuning.workers[name], [given.get(name), *_own(graph, name)], folder)
        for name in _names_in([variant])
        if name in tuning.workers
    }
    tuned = edit(graph, variant, pool).graph
    if tuning.network is None or cost_ratio is not None:
        return tuned
    with needs_extra("learn", "Edges for each question"):
        from topoloom.optimize.edges.policy import restored

    weights = read_bytes(Path(folder, WEIGHTS_FILE), limit=MAX_BYTES)
    if checksum(weights) != tuning.network.sha256:
        raise InputError(
            f"{Path(folder, WEIGHTS_FILE)} is not the file that {SETTINGS_FILE} was saved with. "
            "Copy the whole folder again, or optimize again."
        )
    return restored(tuned, tuning.network.edges, weights, tuning.network.encoder)


def _check_unchanged(graph: Graph, tuning: Tuning, folder: PathLike) -> None:
    now, then = dict(step_digests(graph)), tuning.steps
    for step in {**now, **then}:
        if now.get(step) != then.get(step):
            how = "is new" if step not in then else "has changed" if step in now else "is gone"
            raise InputError(
                f"{folder} was tuned for another version of this graph: step {step!r} {how}. "
                "Optimize it again into the same folder, which pays only for what is new."
            )


def _names_in(variants: Iterable[Variant]) -> list[str]:
    staffings = (each for variant in variants for each in variant if isinstance(each, Staffing))
    return sorted({name for staffing in staffings for name in staffing.workers})


def _own(graph: Graph, name: str) -> Iterator[Worker]:
    """The workers of this name in the graph, and in the graphs inside it."""
    for worker in graph.parts().workers.values():
        yield from [worker] if worker.name == name else ()
        yield from _own(child, name) if (child := graph_in(worker)) else ()


def _worker(
    name: str, saved: SavedWorker, found: Sequence[Worker | None], folder: PathLike
) -> Worker:
    """The one that was given, or else the graph's own, or else the saved one."""
    given, *own = found
    if given and _signature(given) != saved.signature:
        raise InputError(
            f"{folder} was tuned with {saved.model or 'a function'} as worker {name!r}. "
            "Give that model, with the same role and tools, or optimize again."
        )
    alike = next((each for each in own if each and _signature(each) == saved.signature), None)
    if worker := given or alike or (saved.arguments and worker_from(saved.arguments)):
        return worker
    raise InputError(
        f"{folder} uses the worker {name!r}, which holds code or a key and so was not saved. "
        "Give it again, with tuned(folder, workers=[...]) or --workers."
    )

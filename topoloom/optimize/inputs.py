"""What `optimize` is given, checked before anything is spent."""

from collections.abc import Iterable, Iterator, Sequence

from topoloom.engine.calls.bill import require_price
from topoloom.engine.program import by_name, one_call
from topoloom.errors import InputError, needs_extra, suggest
from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.recording import fingerprint, split_tasks
from topoloom.evaluation.task_runs import StepPath
from topoloom.evaluation.tasks import Task
from topoloom.graph import Graph
from topoloom.graph.builder import each_of
from topoloom.optimize.options import OptimizeOptions
from topoloom.optimize.settings import name_of
from topoloom.optimize.sites import Survey, graph_in, jobs_in, worker_of
from topoloom.optimize.space import Space
from topoloom.workers import Worker

HELD_SHARE = 1 / 3
# With fewer tasks nothing could be confirmed. Of more than the most, a sample is taken.
LEAST_SEARCHED, LEAST_HELD = 8, 4
MOST_SEARCHED, MOST_HELD = 2_000, 1_000
MAX_VARYING_EDGES = 16


def split(tasks: Sequence[Task], seed: int) -> tuple[list[Task], list[Task]]:
    """The tasks to search on and those held back, each in an order that only the seed decides."""
    searched, held = (
        sorted(part, key=lambda task: (fingerprint(task, seed), task.id))
        for part in split_tasks(tasks, seed, HELD_SHARE)
    )
    if len(searched) < LEAST_SEARCHED or len(held) < LEAST_HELD:
        raise InputError(
            f"That leaves {len(searched)} tasks to search on, and {len(held)} to confirm on. "
            f"Give at least {LEAST_SEARCHED} and {LEAST_HELD} distinct ones; a few hundred is best."
        )
    return searched[:MOST_SEARCHED], held[:MOST_HELD]


def space_of(
    graph: Graph, workers: Iterable[Worker], options: OptimizeOptions, kind: AnswerKind
) -> Space:
    if graph.program().varies:
        raise InputError(
            "A network picks this graph's edges. Optimize the graph as it was written."
        )
    pool = [*by_name(workers).values()]
    rewriter = options.get("rewriter")
    for worker in [*pool, *filter(None, [rewriter])]:
        one_call(worker).prepare(capped=True, durable=True)  # a missing key, or an unknown price
    for worker in _models_in(graph):
        require_price(worker)
    given = options.get("prompts") or {}
    prompts = {getattr(step, "id", step): each for step, each in given.items()}
    space = Space(graph, Survey(pool, _kept(graph, options)), prompts, kind)
    if not space.choices:
        raise InputError(
            f"There is nothing to try in {graph.name!r}: it has no model step, verifier or offer. "
            "If a function stands for a model, put it in workers= with its rivals."
        )
    if options["edges"] == "per-question":
        _check_edges(space, options["encoder"])
    return space


def _check_edges(space: Space, encoder: str) -> None:
    if len(space.top_edges) > MAX_VARYING_EDGES:
        raise InputError(
            f"The graph has {len(space.top_edges):,} optional edges, and a network picks among at "
            f"most {MAX_VARYING_EDGES}. Name some in their steps' instructions, or use keep=."
        )
    with needs_extra("learn", "Edges for each question"):
        import topoloom.optimize.edges.training  # noqa: F401
        from topoloom.policies.neural.encoders import load_encoder
        from topoloom.policies.neural.pyg import import_pyg_layers

    import_pyg_layers('edges="per-question"')
    load_encoder(encoder)


def _models_in(graph: Graph) -> Iterator[Worker]:
    for worker in graph.program().reachable_workers:
        yield from [worker] if worker.kind == "chat" else ()
        yield from _models_in(child) if (child := graph_in(worker)) else ()


def _kept(graph: Graph, options: OptimizeOptions) -> list[StepPath]:
    known = {name_of(path): path for path in _paths(graph, ())}
    names = [str(getattr(step, "id", step)) for step in each_of(options["keep"])]
    for name in names:
        if name not in known:
            raise InputError(f"keep= names an unknown step {name!r:.80}. {suggest(name, known)}")
    return [known[name] for name in names]


def _paths(graph: Graph, within: StepPath) -> Iterator[StepPath]:
    for step, node in graph.parts().nodes.items():
        yield (*within, step)
        for path, job in jobs_in(node, within):
            yield path
            if child := graph_in(worker_of(job, graph.program())):
                yield from _paths(child, path)

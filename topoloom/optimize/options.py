"""The options of `Graph.optimize`, and their checking."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from topoloom.engine.options import check_names
from topoloom.engine.stores.cache import CacheLike
from topoloom.errors import InputError
from topoloom.evaluation.metrics import Metric, Scorer
from topoloom.evaluation.recorder import CONCURRENCY
from topoloom.files import PathLike
from topoloom.nodes import Step
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.workers import Worker


class OptimizeOptions(TypedDict, total=False):
    """The keyword arguments of `Graph.optimize`.

    Attributes:
        metric: As for `score`.
        budget_usd: A hard cap on the search, across restarts. With none, it spends about ten times
            what scoring the graph costs, at most.
        cost_ratio: The most that the result may cost, as a share of the graph's cost. By default 1.
        max_loss: The most score that a cheaper result may give up. By default 0.03.
        prompts: For a step, more instructions to try. One in a child graph is `inner/draft`.
        rewriter: A model that reads failures and proposes more instructions.
        edges: `fixed`, or `per-question` to have a network pick them where that clearly helps.
        encoder: That network's text encoder: a hub name, a folder, or `hashing`.
        keep: Steps to leave as they are, and never to drop.
        out: A folder for the result. With it, the same call carries on after a stop.
        cache: Where replies are kept. By default in `out`.
        seed: Decides which tasks are held back.
        concurrency: Runs in flight at once.
        deps: What each run gets as `deps`.
        progress: Say what it will cost, and show progress, on standard error. By default it does.
    """

    metric: str | Metric | Scorer | None
    budget_usd: float | None
    cost_ratio: float
    max_loss: float
    prompts: Mapping[str, Sequence[str]] | None
    rewriter: Worker | None
    edges: Literal["fixed", "per-question"]
    encoder: str
    keep: Iterable[Step | str]
    out: PathLike | None
    cache: CacheLike | None
    seed: int
    concurrency: int
    deps: Any
    progress: bool


_DEFAULTS: OptimizeOptions = {
    "cost_ratio": 1.0,
    "max_loss": 0.03,
    "edges": "fixed",
    "encoder": DEFAULT_ENCODER,
    "keep": (),
    "seed": 0,
    "concurrency": CONCURRENCY,
    "progress": True,
}


def checked(given: OptimizeOptions) -> OptimizeOptions:
    """The options with their defaults."""
    check_names(given, OptimizeOptions)
    options: Any = _DEFAULTS | {name: each for name, each in given.items() if each is not None}
    rules = {
        "cost_ratio": (_is_between(0, math.inf, open_below=True), "a number above 0, such as 0.5"),
        "max_loss": (_is_between(0, 1), "a number from 0 to 1, such as 0.03 for three points"),
        "seed": (lambda seed: type(seed) is int and 0 <= seed < 2**32, "a whole number from 0"),
        "edges": (lambda edges: edges in ("fixed", "per-question"), '"fixed" or "per-question"'),
        "prompts": (lambda prompts: isinstance(prompts, Mapping), '{"step": ["wording", ...]}'),
        "rewriter": (lambda worker: isinstance(worker, Worker), "a Worker"),
    }
    for name, (fits, wanted) in rules.items():
        if name in options and not fits(options[name]):
            raise InputError(f"{name}={options[name]!r:.60} cannot be used. Give {wanted}.")
    if options.get("budget_usd") == math.inf:
        del options["budget_usd"]
    whole: OptimizeOptions = options
    return whole


def _is_between(least: float, most: float, open_below: bool = False) -> Any:
    def fits(number: object) -> bool:
        within = isinstance(number, int | float) and least <= number <= most
        return within and not (open_below and number == least)

    return fits

"""A trained planner as a folder: `config.json`, and an adapter or a whole model in `weights/`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from topoloom.errors import InputError
from topoloom.files import write_atomically
from topoloom.nodes import Frozen
from topoloom.nodes.base import parse_versioned
from topoloom.policies import planner_class
from topoloom.policies.planning import Planner
from topoloom.record import Decision, Run
from topoloom.workers import Worker

Method = Literal["conductor", "uno", "orchestra"]

WEIGHTS = "weights"
# The grammar allows only as many steps as fit this limit at their longest, so a low one would cut
# plans short.
MIN_OUTPUT_TOKENS = 1_024


class PlannerConfig(Frozen):
    """What `config.json` holds.

    Attributes:
        base_model: The model that the adapter belongs to. None if every weight was trained.
        workers: The names of the pool that it was trained on, in order.
        policy: The policy's arguments.
    """

    format_version: int = 2
    method: Method
    base_model: str | None
    workers: tuple[str, ...]
    max_tokens: int = MIN_OUTPUT_TOKENS
    policy: dict[str, Any]

    def save(self, folder: Path) -> None:
        write_atomically(folder / "config.json", self.model_dump_json(indent=2) + "\n")


@dataclass(frozen=True)
class TrainedPlanner:
    """A planner that sees the pool in the order that it was trained on, however it is given.

    Conductor names workers by position, so another order would quietly swap them.
    """

    policy: Planner
    trained_on: Sequence[str]

    @property
    def name(self) -> str:
        return self.policy.name

    @property
    def workers(self) -> tuple[Worker, ...]:
        return self.policy.workers

    async def decide(self, run: Run) -> Decision:
        places = {name: place for place, name in enumerate(self.trained_on)}
        if places.keys().isdisjoint(worker.name for worker in run.workers):
            raise InputError(
                f"This planner was trained for the workers {', '.join(places)}, and the pool has "
                "none of them. Give it that pool, or train it for this one."
            )
        pool = sorted(run.workers, key=lambda worker: places.get(worker.name, len(places)))
        return await self.policy.decide(run.model_copy(update={"workers": tuple(pool)}))


def read_config(folder: Path, config: Mapping[str, Any]) -> PlannerConfig:
    saved = parse_versioned(PlannerConfig, json.dumps(config), str(folder / "config.json"))
    if not any((folder / WEIGHTS).glob("*.safetensors")):
        raise InputError(f"{folder / WEIGHTS} holds no weights. Copy the planner's whole folder.")
    if config.get("format_version", 1) == 1:
        # It was trained before planners could verify, and a compact prompt could offer self-calls.
        if saved.method != "conductor":
            return saved.model_copy(update={"policy": saved.policy | {"verifiers": False}})
        if saved.policy.get("compact"):
            return saved.model_copy(update={"policy": saved.policy | {"recursion": False}})
    return saved


def build(method: str, planner: Worker, arguments: Mapping[str, Any]) -> Planner:
    """One of the three policies, with arguments that came from a file or a command line."""
    try:
        return planner_class(method)(planner, **arguments)
    except TypeError as error:
        raise InputError(f"The {method} policy's arguments are wrong: {error}.") from error


def load(folder: Path, config: Mapping[str, Any]) -> TrainedPlanner:
    """The policy in `folder`. It decodes greedily under its grammar, and loads on first use."""
    saved = read_config(folder, config)
    weights = str((folder / WEIGHTS).resolve())
    planner = Worker(
        "planner",
        f"local:{saved.base_model or weights}",
        settings={"adapter": weights} if saved.base_model else None,
        max_output_tokens=max(saved.max_tokens, MIN_OUTPUT_TOKENS),
    )
    return TrainedPlanner(build(saved.method, planner, saved.policy), saved.workers)

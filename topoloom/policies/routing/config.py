"""A router's agents and settings, and the folder that a trained one is saved in."""

import hashlib
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from topoloom.errors import InputError, first_problem
from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.answers.marks import MARKED_INPUT
from topoloom.files import PathLike, read_bytes, write_atomically
from topoloom.nodes import Frozen, WorkerCall

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
WEIGHTS_FILE = "model.safetensors"


class Agent(Frozen):
    """Something that a router can call: a worker, perhaps under a role of the router's own.

    Attributes:
        name: Its name in the recording. A worker of this name in the pool stands for it.
        base: The worker to call if the pool has none of that name.
        role: The system prompt to call it with.
        tools: The names of the tools that it may use. None means all of its worker's.
        answers: False for one that only helps later steps, such as a critic.
        marks: Ask it to mark its answer, as its recording did.
        score: Its mean score in training, and `cost` its mean cost, relative to the best worker's.
    """

    name: str
    base: str | None = None
    role: str | None = None
    tools: tuple[str, ...] | None = None
    answers: bool = True
    marks: bool = False
    score: float = 0.0
    cost: float = 1.0

    def worker_in(self, pool: Collection[str]) -> str | None:
        return next((name for name in (self.name, self.base) if name in pool), None)

    def call(self, pool: Collection[str], **fields: Any) -> WorkerCall:
        """The step that puts the run's input to this agent."""
        instruction = MARKED_INPUT if self.marks else "{input}"
        step = {"id": self.name, "instruction": instruction, "role": self.role, "tools": self.tools}
        return WorkerCall(worker=self.worker_in(pool) or self.name, **step | fields)


class RouterConfig(Frozen):
    """The fields of `config.json` that every router has.

    Attributes:
        kind: How answers are extracted and compared. None reads it from each question.
        agents: Everything that it may call, from the best to the worst.
        widths: The sizes of the encoder's text and entity vectors.
        layers: The RouterGNN's depth. 0 is the MLP ablation.
        cost_ratio: The cap on mean cost that it was given.
        trained_on: A fingerprint of each training task, so that evaluation can leave them out.
    """

    format_version: int = 2
    method: str
    kind: AnswerKind | None = None
    agents: tuple[Agent, ...]
    encoder: str = ""
    widths: tuple[int, int] = (0, 0)
    layers: int = 0
    seed: int = 0
    cost_ratio: float | None = None
    weights_sha256: str = ""
    trained_on: str = ""


def write_saved(folder: PathLike, config: RouterConfig, weights: bytes) -> None:
    """Write the weights, then a `config.json` that holds their checksum."""
    config = config.model_copy(update={"weights_sha256": _digest(weights)})
    write_atomically(Path(folder) / WEIGHTS_FILE, weights)
    write_atomically(Path(folder) / "config.json", config.model_dump_json(indent=2) + "\n")


def read_saved[Config: RouterConfig](
    kind: type[Config], folder: PathLike, config: Mapping[str, Any]
) -> tuple[Config, bytes]:
    """A saved router's checked config, and its weights."""
    try:
        checked = kind.model_validate(config)
    except ValidationError as error:
        raise InputError(
            f"{Path(folder) / 'config.json'} is not valid: {first_problem(error)}. Train it again."
        ) from None
    weights = read_bytes(Path(folder) / WEIGHTS_FILE)
    if _digest(weights) != checked.weights_sha256:
        raise InputError(
            f"{Path(folder) / WEIGHTS_FILE} is not the file that config.json was saved with. "
            "Copy the whole folder again, or train it again."
        )
    return checked, weights


def _digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def cost_ratio_too_low(cost_ratio: float | None, least: float) -> InputError:
    # The 5e-4 rounds the suggested ratio up.
    return InputError(
        f"No routing costs as little as {cost_ratio:g} of the best single worker. "
        f"Give a cost ratio of at least {least + 5e-4:.3f}."
    )


def check_settings(out: PathLike | None, cost_ratio: float | None, seed: int) -> None:
    """Refuse bad settings before training, so that its work is not lost at the end."""
    if cost_ratio is not None and not 0 < cost_ratio < math.inf:
        raise InputError(f"The cost ratio is {cost_ratio}. Give a number above 0, such as 0.5.")
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
    if out is None:
        return
    folder = Path(out)
    if not next(place for place in (folder, *folder.absolute().parents) if place.exists()).is_dir():
        raise InputError(f"{out} cannot be a folder, as a file is in the way. Choose another.")
    config = folder / "config.json"
    if config.is_file() and b'"trained_on"' not in config.read_bytes():
        raise InputError(f"{config} is not a router's, and would be lost. Choose another folder.")

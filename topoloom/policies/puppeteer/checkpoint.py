"""What live training keeps in `unfinished/`, so that it carries on after a kill."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import safe_open

from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.errors import InputError
from topoloom.files import write_atomically
from topoloom.policies.puppeteer.network import PathModel
from topoloom.versions import check_version

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """One job's network, optimizer and spending.

    Attributes:
        job: A digest of all that must stay the same for it to carry on.
    """

    out: Path
    job: str
    model: PathModel
    optimizer: torch.optim.Optimizer

    @property
    def folder(self) -> Path:
        return self.out / "unfinished"

    @property
    def file(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    def ledger(self, budget_usd: float | None) -> StoredLedger:
        """The job's budget, less what it has spent already."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return StoredLedger(open_database(self.folder / "spent.db", "cache"), self.job, budget_usd)

    def save(self, updates: int, unit_usd: float) -> None:
        """Keep the state after so many updates, with the cost of a mean call in the first."""
        tensors = {f"model {name}": value for name, value in self.model.state_dict().items()}
        for at, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"{at} {name}": value for name, value in moments.items()}
        facts = {"format_version": FORMAT_VERSION, "job": self.job, "done": [updates, unit_usd]}
        dense = {name: value.contiguous() for name, value in tensors.items()}
        write_atomically(self.file, safetensors.torch.save(dense, {"facts": json.dumps(facts)}))

    def restore(self) -> tuple[int, float | None]:
        """Load what `save` kept, and return its arguments. With nothing kept, (0, None)."""
        if not self.file.exists():
            return 0, None
        with safe_open(self.file, "pt") as stored:
            facts = json.loads(stored.metadata()["facts"])
        check_version(facts["format_version"], FORMAT_VERSION, str(self.file))
        if facts["job"] != self.job:
            raise InputError(
                f"{self.out} holds unfinished training with other settings, workers or tasks. "
                f"Use the same ones to carry it on, or delete {self.folder} to start afresh."
            )
        parts: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
        for key, value in safetensors.torch.load_file(self.file).items():
            part, name = key.split()
            parts[part][name] = value
        self.model.load_state_dict(parts.pop("model"))
        state = {int(at): moments for at, moments in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        updates, unit_usd = facts["done"]
        return updates, unit_usd

    def finish(self) -> None:
        shutil.rmtree(self.folder)

"""What a training job found: held-out figures after each stage, and its curves."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Self

from topoloom.files import PathLike, read_text, write_atomically
from topoloom.nodes import Frozen
from topoloom.nodes.base import parse_versioned
from topoloom.policies.planning.training.rollouts import Rollout
from topoloom.viz.charts.learning import Curve, draw_learning_curves

Stage = Literal["before", "sft", "rl"]


class Evaluation(Frozen):
    """The planner on the held-out tasks, decoding greedily with no grammar and no second try.

    Attributes:
        valid: The share of runs in which every reply was a valid plan.
        cost_usd: The mean cost of a run, as if nothing had been cached.
        scores: Each task's score, by id, for paired comparisons.
        left_out: Tasks with no score, because a provider failed or the budget ran out.
    """

    stage: Stage
    valid: float
    score: float
    cost_usd: float
    scores: dict[str, float]
    left_out: int

    @classmethod
    def of(cls, stage: Stage, scored: Sequence[Rollout], asked: int) -> Self:
        means = {name: fmean(r.figures[name] for r in scored) for name in scored[0].figures}
        scores = {rollout.task.id: rollout.figures["score"] for rollout in scored}
        return cls(stage=stage, scores=scores, left_out=asked - len(scored), **means)


class PlannerReport(Frozen):
    """The outcome of `train_planner`.

    Attributes:
        lessons: How many training tasks were `solved`, `taught`, `hard`, `untried` or `rewritten`.
        curve: Each update's `stage`, `step`, `loss` and, in GRPO, `reward` and other means.
        spent_usd: What the job really cost.
        notes: Anything that was skipped or cut short, and why.
    """

    format_version: int = 1
    method: str
    settings: dict[str, Any]
    evaluations: tuple[Evaluation, ...]
    lessons: dict[str, int]
    curve: tuple[dict[str, Any], ...]
    spent_usd: float
    notes: tuple[str, ...] = ()

    def save(self, folder: Path) -> None:
        """Write `report.json` and `curves.svg`."""
        write_atomically(folder / "report.json", self.model_dump_json(indent=1))
        panels = {
            "SFT loss": self._curves("sft", "loss"),
            "GRPO rollouts": self._curves("rl", "reward", "score", "valid"),
            "Dollars a rollout": self._curves("rl", "cost_usd"),
        }
        draw_learning_curves(panels, folder / "curves.svg")

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        file = Path(folder) / "report.json"
        return parse_versioned(cls, read_text(file), str(file))

    def _curves(self, stage: Stage, *names: str) -> dict[str, Curve]:
        entries = [entry for entry in self.curve if entry["stage"] == stage]
        return {name: [(e["step"], e[name]) for e in entries if name in e] for name in names}

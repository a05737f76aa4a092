"""Train the embedded planner again: `python -m topoloom.demo.rebuild [FOLDER]`.

The generators' plans are right by construction, so they are taught as they are, and none is run.
An interrupted rebuild carries on from its checkpoints, in FOLDER/checkpoints.
"""

import shutil
import sys
from pathlib import Path

from topoloom.demo.everyday import Lesson, lessons
from topoloom.demo.exercises import READER, SolutionStep, exercises
from topoloom.demo.team import PLANNER
from topoloom.demo.workers import calculator, reader
from topoloom.policies.conductor import Conductor
from topoloom.policies.conductor.reply import WorkflowStep
from topoloom.policies.planning.saved import WEIGHTS, PlannerConfig
from topoloom.policies.planning.training.models import LogEntry, load_trainable, save_weights
from topoloom.policies.planning.training.settings import PlannerSettings
from topoloom.policies.planning.training.sft import fine_tune
from topoloom.record import Run, Sample
from topoloom.workers import Worker
from topoloom.workers.local.weights import Weights

EXERCISES = 446  # each of the 223 training wordings, twice
EVERYDAY_ROUNDS = 7
SETTINGS = PlannerSettings(
    sft_epochs=1,
    sft_batch=4,
    micro_batch=1,
    checkpoint_every=25,
    policy={"compact": True, "rounds": 1, "recursion": False, "worker_prompt": "{task}"},
)


def demonstrate(lesson: Lesson) -> Sample:
    """The planner's prompt for a question, and the reply that it should give."""
    question, steps = lesson
    policy = Conductor(Worker("planner", f"local:{SETTINGS.model}"), **SETTINGS.policy)
    run = Run(input=question, workers=(reader().info, calculator().info))
    steps = steps if len(steps) > 1 else (SolutionStep(READER, "#0"),)
    reply = policy.write([WorkflowStep(*step) for step in steps])
    return Sample(messages=tuple(policy.messages(run)), text=reply)


def rebuild(folder: Path, count: int = EXERCISES) -> None:
    """Train on `count` exercises and the everyday questions, and save a policy in `folder`."""
    weights = load_trainable(SETTINGS)
    # Only the passage tells whether a total is a sum or a product, so `tables` settles that.
    taught = [(e.task.question, e.steps) for e in exercises(count) if e.steps[-1].text != "#1 * #2"]
    shown = [[demonstrate(lesson)] for lesson in [*taught, *lessons(EVERYDAY_ROUNDS)]]
    fine_tune(weights, shown, SETTINGS, folder / "checkpoints", _show)
    save(weights, folder)
    shutil.rmtree(folder / "checkpoints")


def save(weights: Weights, folder: Path) -> None:
    weights.model.half()  # The adapter ships in the wheel, and this halves it.
    shutil.rmtree(folder / WEIGHTS, ignore_errors=True)
    save_weights(weights, folder / WEIGHTS)
    names = (reader().name, calculator().name)
    PlannerConfig(
        method="conductor", base_model=SETTINGS.model, workers=names, policy=SETTINGS.policy
    ).save(folder)


def _show(entry: LogEntry) -> None:
    print(f"Update {entry['step']} of {entry['steps']}: loss {entry['loss']:.3f}", flush=True)


def main() -> None:
    rebuild(Path(sys.argv[1]) if sys.argv[1:] else PLANNER)


if __name__ == "__main__":
    main()

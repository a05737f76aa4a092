"""`evaluate`: replay a recording's held-out tasks under a router, beside the baselines."""

from collections.abc import Callable

from topoloom.engine import Policy
from topoloom.engine.program import policy_name
from topoloom.errors import InputError, needs_extra
from topoloom.evaluation.recording import Recording, as_recording, fingerprint
from topoloom.evaluation.replay import replay
from topoloom.evaluation.report import Report, calibration_error, verdict
from topoloom.files import PathLike
from topoloom.policies.adaptive.policy import AdaptiveRouter
from topoloom.policies.routing.router import Router
from topoloom.record import Run


def evaluate(
    policy: Policy,
    recording: Recording | PathLike,
    *,
    split: str | None = None,
    on_run: Callable[[Run], None] | None = None,
    progress: bool = False,
) -> Report:
    """Replay a recording's held-out rows under a policy, and set it beside the baselines.

    Args:
        policy: A router, trained or not, or any policy that calls the recorded workers.
        recording: A recording, or its folder. The baselines are fitted on its other rows.
        split: Report the rows with this mark, in place of those that `train` holds out.
        on_run: Given each run's record, to save or to draw.
        progress: Show progress bars.
    """
    if getattr(policy, "workers", ()):
        raise InputError(
            "A planner writes new prompts, which a recording cannot answer. "
            "Its held-out figures are in the report.json that its training wrote."
        )
    with needs_extra("learn", "Evaluating a router"):
        from topoloom.evaluation.comparison import Comparison, method_figures
        from topoloom.policies.neural.encoders import HASHING, load_encoder

    config = policy.config if isinstance(policy, Router) else None
    training, held, notes = _rows(policy, as_recording(recording), split)
    encoder = load_encoder((config and config.encoder) or HASHING)
    comparison = Comparison(training, held, encoder.sentences, progress)
    tasks = replay(policy, comparison.held, on_run, progress)
    own = comparison.results(tasks)
    cap = max(own.costs.mean().item(), (config and config.cost_ratio) or 0)
    rivals = [method_figures(name, *rival, own) for name, rival in comparison.rivals(cap).items()]
    method = method_figures(policy_name(policy), own, (), own)

    curves = comparison.cascade_curves()
    if isinstance(policy, AdaptiveRouter) and policy.model:
        curves[method.name] = policy.held_out_curve(comparison.held, comparison.table)
    if not comparison.table.scores.any():
        notes.append("Every recorded score is 0, so only costs and calls mean anything here.")
    return Report(
        verdict=verdict(method, rivals),
        notes=tuple(notes),
        policy=method,
        baselines=tuple(rivals),
        calibration_error=calibration_error(tasks),
        curves=curves,
        tasks=tuple(tasks),
    )


def _rows(
    policy: Policy, recording: Recording, split: str | None
) -> tuple[Recording, Recording, list[str]]:
    """The rows that the baselines are fitted on, those to report, and what a reader should know."""
    config = policy.config if isinstance(policy, Router) else None
    training, held = recording.split(config.seed if config else 0, split)
    seen = set(config.trained_on.split()) if config else set()
    notes = []
    unseen = [row for row in held.rows if fingerprint(row.task) not in seen]
    if unseen and not any(row.task.split for row in held.rows):
        # If the recording has grown, its held-out quarter has changed and may hold training tasks.
        held = held.having(unseen)
    elif repeated := len(held.rows) - len(unseen):
        notes.append(
            f"The policy was trained on {repeated:,} of these questions, which flatters it."
        )

    whole = held.complete()
    if not whole.rows:
        raise InputError(
            "No held-out task has every worker's answer. Record again to fill them in."
        )
    if gaps := len(held.rows) - len(whole.rows):
        notes.append(f"{gaps:,} held-out tasks lack some worker's answer, and are left out.")
    names = set(whole.names)
    training = whole.having(row for row in training.rows if names <= row.outcomes.keys())
    if not training.rows:
        training = whole
        notes.append(
            "With no training rows, the baselines are fitted on these, which flatters them."
        )
    roles = {worker.name: worker.role for worker in whole.workers}
    agents = config.agents if config else ()
    if other := [a.name for a in agents if a.name in roles and roles[a.name] != a.role]:
        notes.append(f"Recorded under other prompts than the policy's: {', '.join(other)}.")
    return training, whole, notes

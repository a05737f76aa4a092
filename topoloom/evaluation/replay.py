"""Running a policy through the engine on a recording's answers, with no worker called."""

from collections import Counter, defaultdict
from collections.abc import Callable

from topoloom.engine import Policy, Team
from topoloom.engine.calls.replies import reply_text
from topoloom.engine.program import policy_program
from topoloom.errors import InputError
from topoloom.evaluation.recording import Recording, Row, fingerprint
from topoloom.evaluation.report import TaskResult
from topoloom.loops import run_sync
from topoloom.progress import progress_bar
from topoloom.record import Run


def replay(
    policy: Policy, held: Recording, on_run: Callable[[Run], None] | None, progress: bool = False
) -> list[TaskResult]:
    """Run the policy on each row's task. The policy sees recorded answers, and never scores."""
    # Replay finds a reply by its question, so copies of a question need pools of their own.
    copies: Counter[str] = Counter()
    layers: dict[int, list[Row]] = defaultdict(list)
    for row in held.rows:
        copies[code := fingerprint(row.task)] += 1
        layers[copies[code]].append(row)
    found: dict[str, TaskResult] = {}
    with_text = bool(getattr(policy, "reads_replies", False))

    async def run_all() -> None:
        for rows in layers.values():
            pool = held.having(rows).replay_workers(with_text=with_text)
            team = Team(policy_program(policy, pool))
            for row in rows:
                run = await team.arun(row.task.prompt, context=row.task.context)
                if not run.calls:
                    raise InputError(f"Task {row.task.id!r} could not be replayed. {run.error}")
                found[row.task.id] = result = _task_result(held, row, run, with_text)
                if on_run:
                    notes = {"task": row.task.id, "score": result.score}
                    on_run(run.model_copy(update={"metadata": notes}))
                done(1)

    with progress_bar("Replaying", len(held.rows), progress) as done:
        run_sync(run_all())
    return [found[row.task.id] for row in held.rows]


def _task_result(held: Recording, row: Row, run: Run, with_text: bool) -> TaskResult:
    plans = (turn.decision.plan for turn in run.turns if turn.decision)
    nodes = (node for plan in plans if plan for node in plan.nodes)
    limits = {node.id: getattr(node, "max_output_tokens", None) for node in nodes}
    limit_of = {
        call.id: limits.get(step) for step, each in run.steps.items() for call in each.calls
    }
    calls = [(call.worker, limit_of.get(call.id)) for call in run.calls]
    paid = [
        (name, limit, row.outcomes[name].limited_to(limit))
        for name, limit in calls
        if name in row.outcomes
    ]
    workers = {worker.name: worker for worker in held.workers}
    replies = ((each, each.reply(with_text=with_text)) for *_, each in paid)
    # The engine trims a reply, and the end of a longer text may begin with a space.
    givers = [each for each, reply in replies if reply and reply_text(reply) == run.answer]
    return TaskResult(
        id=row.task.id,
        answer=givers[0].answer if givers else run.answer,
        calls=tuple(name for name, _, _ in paid),
        limits=tuple(limit for _, limit, _ in paid),
        status=run.status,
        score=givers[0].score if givers and givers[0].answer is not None else 0.0,
        cost_usd=sum(workers[name].cost_usd(outcome) for name, _, outcome in paid),
        rounds=sum(any(result.calls for result in turn.results) for turn in run.turns),
        confidence=run.confidence,
    )

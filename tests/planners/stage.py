"""Scripted planners, simple workers and made-up records for the planners' tests."""

import json

from topoloom.nodes import Terminator
from topoloom.record import Run, StepKey, StepResult, Turn, WorkerInfo
from topoloom.workers import Worker

UNUSED = Worker("planner", lambda request: "")


def scripted(*replies, **settings):
    """A planner that gives these replies in order, and then repeats the last."""
    waiting = list(replies)

    def reply(request):
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    return Worker("planner", reply, **settings)


def signing(*names, **settings):
    """Workers that each answer with their own name."""
    return [Worker(name, lambda request, name=name: f"{name} says", **settings) for name in names]


def started(*workers, **fields):
    """A run with no turns yet. A worker is a name or a `WorkerInfo`."""
    pool = [WorkerInfo(name=w) if isinstance(w, str) else w for w in workers]
    return Run(**{"input": "Why?", "workers": pool, **fields})


def after(run, decision, *outputs):
    """The run once this decision's steps have given these outputs. An exception is a failure."""
    steps = [node for node in decision.plan.nodes if not isinstance(node, Terminator)]
    results = [
        StepResult(
            key=StepKey(len(run.turns), node.id),
            worker=getattr(node, "worker", None),
            **(
                {"status": "failed", "error": str(output)}
                if isinstance(output, Exception)
                else {"status": "done", "output": output}
            ),
        )
        for node, output in zip(steps, outputs, strict=True)
    ]
    return run.model_copy(update={"turns": (*run.turns, Turn(decision=decision, results=results))})


def lists(models, subtasks, access):
    return "\n".join(
        f"{label} = {json.dumps(entries)}"
        for label, entries in [
            ("model_id", models),
            ("subtasks", subtasks),
            ("access_list", access),
        ]
    )


def routes(*rows, verify=""):
    """Uno's reply, from rows of (id, model, skill, depends_on)."""
    subtasks = "".join(f'<subtask id="{n}" depends_on="{on}">part</subtask>' for n, *_, on in rows)
    sent = "".join(
        f'<route subtask="{n}" model="{model}" skill="{skill}">Do part {n}</route>'
        for n, model, skill, _ in rows
    )
    return f"{verify}<plan>{subtasks}</plan>{sent}"


def redo(target):
    return f'<verify status="repair_needed" target="{target}">Not yet.</verify>'


def final(answer):
    return f"<final_answer>{answer}</final_answer>"


def delegate(*tasks, **fields):
    named = [{"task_instruction": f"Do part {at}", **task} for at, task in enumerate(tasks)]
    return json.dumps({"action": "delegate_task", "params": {"tasks": named}, **fields})


def complete(answer, **fields):
    return json.dumps({"action": "complete", "params": {"answer": answer}, **fields})

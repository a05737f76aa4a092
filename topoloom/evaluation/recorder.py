"""Making a recording: each worker is asked each task once, and each reply is scored."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from topoloom.engine import Ledger, OverBudget, Team, ask, charging
from topoloom.engine.calls.bill import require_price
from topoloom.engine.calls.replies import reply_text
from topoloom.engine.program import by_name, one_call
from topoloom.engine.stores.cache import CacheLike
from topoloom.errors import CallError, InputError
from topoloom.evaluation import old_replies, replies
from topoloom.evaluation.answers import extract
from topoloom.evaluation.answers.marks import ASK_FOR_A_MARK, MARKED_INPUT
from topoloom.evaluation.metrics import Metric, Scorer, resolve_metric
from topoloom.evaluation.recording import (
    TEXT_CHARACTERS,
    Manifest,
    Outcome,
    RecordedWorker,
    Recording,
    Row,
)
from topoloom.evaluation.replies import Paid, Replies
from topoloom.evaluation.roles import ANSWER_FORMAT, under_role
from topoloom.evaluation.scoring import was_billed
from topoloom.evaluation.tasks import Task, Tasks, task_list
from topoloom.evaluation.warning import warn
from topoloom.files import PathLike
from topoloom.loops import gather, run_sync
from topoloom.nodes import as_text
from topoloom.progress import progress_bar
from topoloom.workers import Worker
from topoloom.workers.request import chat

CONCURRENCY = 16
# After this many failures in a row a worker is taken to be down, and is asked no more.
MAX_FAILURES = 8


def record(
    tasks: Tasks,
    workers: Iterable[Worker],
    out: PathLike,
    *,
    metric: str | Metric | Scorer | None = None,
    roles: Mapping[str, str] | None = None,
    budget_usd: float | None = None,
    concurrency: int = CONCURRENCY,
    progress: bool = False,
    cache: CacheLike | None = None,
    marks: bool | None = None,
) -> Recording:
    """Ask each worker each task, score the replies, and save them in the folder `out`.

    Only what the folder lacks is asked for, so the same call carries on after a stop, and a new
    worker, task or prompt costs only its own calls. A `TrainingWarning` explains any gaps.

    Args:
        tasks: Tasks, or a file of them.
        workers: The pool. Each needs a known price.
        out: A new folder, or one that this function has written.
        metric: A built-in one's name, such as `number`, or `judge(worker)`, or a function of the
            reply and the task that gives 0 to 1. By default, as suits most of the answers.
        roles: System prompts by name, such as `ROLES`. Each worker is recorded under each.
        budget_usd: A hard cap on what this call spends, a judge included.
        concurrency: Requests in flight at once.
        progress: Show a progress bar.
        cache: A cache whose replies it shares with runs and with other recordings.
        marks: Ask chat models to end with "Answer: ...". By default a new folder does if answers
            are short and the metric is built in or a judge, and an older one does as before.
    """
    listed = task_list(tasks)
    recorder = Recorder(
        workers,
        out,
        resolve_metric(metric, listed),
        listed,
        budget_usd,
        concurrency,
        progress,
        cache,
    )
    return recorder.record(recorder.agents_for(roles, marks))


def make_ledger(budget_usd: float | None, *workers: Worker | None) -> Ledger:
    """A ledger for one job. Under a budget, each of these workers must have a known price."""
    if budget_usd is not None and not budget_usd >= 0:
        raise InputError(f"The budget is {budget_usd}. Give a number of dollars, from 0.")
    for worker in filter(None, workers if budget_usd is not None else ()):
        require_price(worker)
    return Ledger(budget_usd)


async def for_each[Item](
    items: Iterable[Item], work: Callable[[Item], Awaitable[None]], lanes: int
) -> None:
    """Work through the items in order, `lanes` at a time, without an asyncio task for each item."""
    waiting: Iterator[Item] = iter(items)

    async def lane() -> None:
        for item in waiting:
            await work(item)

    await gather(lane() for _ in range(lanes))


@dataclass
class _Failures:
    """Why some answers are missing. `running` counts each worker's consecutive failures."""

    running: Counter[str] = field(default_factory=Counter)
    errors: dict[str, str] = field(default_factory=dict)
    over_budget: str | None = None


class Recorder:
    """Records a pool's answers in one folder, under one budget. It checks its inputs first."""

    def __init__(
        self,
        workers: Iterable[Worker],
        out: PathLike,
        metric: Metric,
        tasks: Sequence[Task],
        budget_usd: float | None = None,
        concurrency: int = CONCURRENCY,
        progress: bool = False,
        cache: CacheLike | None = None,
    ) -> None:
        self.pool, self.folder, self.metric, self.tasks = by_name(workers), Path(out), metric, tasks
        self.concurrency, self.progress = concurrency, progress
        if not self.pool or concurrency < 1:
            raise InputError("A recording needs at least one worker, and a concurrency from 1.")
        for task in tasks:
            metric.check(task)
        for worker in self.pool.values():
            if worker.kind == "team" or worker.price is None:
                raise InputError(
                    f"Worker {worker.name!r} has no known price for a token, and routing weighs "
                    "cost. Give a model with price=(input, output); (0, 0) means free."
                )
        self.ledger = make_ledger(budget_usd, metric.judge)
        for worker in filter(None, [*self.pool.values(), metric.judge]):
            _ = worker.client  # raises now if its key is missing
        taken = any((self.folder / name).exists() for name in ("workers.json", "tasks.jsonl.gz"))
        if taken and not any(
            (self.folder / name).exists() for name in (replies.FILE, old_replies.FILE)
        ):
            raise InputError(
                f"{out} holds a recording with no {replies.FILE}, so its answers would be lost. "
                "Record into another folder."
            )
        self._replies = Replies(self.folder)
        self._shared_cache = cache
        run_sync(self._replies.cache.check())
        for worker in filter(None, [*self.pool.values(), metric.judge]):
            if worker.identity is None and not worker.is_free_function:
                warn(
                    f"There is no telling when worker {worker.name!r} has changed, so its replies "
                    "are paid for each time. Give it a cache_key=, and change that when it changes."
                )

    def admit(self, adviser: Worker) -> None:
        """Check the price and the key of a worker that will be passed to `consult`."""
        make_ledger(self.ledger.cap_usd, adviser)
        _ = adviser.client

    async def consult(self, adviser: Worker, role: str, prompt: str) -> str | None:
        """A cached reply of a worker outside the pool. None, with a warning, if the call fails."""
        if paid := await self._replies.answer(adviser, role, prompt):
            return paid.reply
        try:
            with charging(self.ledger):
                reply = reply_text(await ask(adviser, chat(prompt, role, ())))
        except (CallError, OverBudget) as error:
            warn(str(error))
            return None
        await self._replies.add(adviser, role, prompt, value={"reply": reply})
        return reply

    def agents_for(
        self, roles: Mapping[str, str] | None, marks: bool | None = None
    ) -> list[RecordedWorker]:
        """The pool's workers as a recording lists them: each as it is, or under each role."""
        agents = []
        marks = run_sync(self._replies.asks_for_marks(marks, self.metric.wants_marks(self.tasks)))
        for name, worker in self.pool.items():
            price = worker.price or (0.0, 0.0)
            asks = marks and worker.kind == "chat"
            agents += [] if roles else [RecordedWorker(name, *price, marks=asks)]
            for role, prompt in (roles or {}).items():
                prompt = under_role(worker.role, prompt)
                agent = RecordedWorker(f"{name}/{role}", *price, base=name, role=prompt)
                agents.append(replace(agent, marks=asks and ANSWER_FORMAT not in prompt))
        return agents

    def record(self, agents: Sequence[RecordedWorker]) -> Recording:
        """Ask these agents all the tasks, and save the recording."""
        recording = self.ask(agents, self.tasks)
        recording.save(self.folder)
        return recording

    def ask(self, agents: Sequence[RecordedWorker], tasks: Sequence[Task]) -> Recording:
        """These agents' outcomes on these tasks. Only the replies are saved."""
        found: dict[tuple[str, str], Outcome] = {}
        failures = _Failures()
        teams = {agent.name: self._team(agent) for agent in agents}

        async def fill(cell: tuple[Task, RecordedWorker]) -> None:
            task, agent = cell
            try:
                paid = await self._reply(task, agent, teams[agent.name], failures)
                if paid:
                    found[task.id, agent.name] = await self._outcome(task, paid)
            except OverBudget as error:
                failures.over_budget = str(error)
            except CallError as error:
                failures.errors[agent.name] = str(error)
            done(1)

        cells = len(tasks) * len(agents)
        with progress_bar("Recording", cells, self.progress) as done, charging(self.ledger):
            run_sync(for_each(product(tasks, agents), fill, self.concurrency))
        if len(found) < cells:
            causes = dict.fromkeys(filter(None, [failures.over_budget, *failures.errors.values()]))
            warn(
                f"{cells - len(found):,} of {cells:,} answers are missing. "
                f"{' '.join(causes):.2000} Record again into the same folder to carry on."
            )
        rows = tuple(
            Row(
                task, {a.name: found[task.id, a.name] for a in agents if (task.id, a.name) in found}
            )
            for task in tasks
        )
        manifest = Manifest(metric=self.metric.name, kind=self.metric.kind)
        return Recording(tuple(agents), rows, manifest)

    def _team(self, agent: RecordedWorker) -> Team:
        """Runs the same step that a router would plan, so that recorded replies match live ones."""
        instruction = MARKED_INPUT if agent.marks else "{input}"
        return Team(one_call(self.pool[agent.base or agent.name], "ask", instruction, agent.role))

    def _cache_for(self, name: str) -> CacheLike | None:
        """The cache for a worker's own calls."""
        identity = self.pool[name].identity
        if identity is None:  # its answers are not kept, but those of the models that it asks are
            return self._shared_cache or self._replies.cache.database
        # Workers that are alike are separate samples, so only the first takes shared replies.
        first = next(other for other, each in self.pool.items() if each.identity == identity)
        return self._shared_cache if first == name else None

    async def _reply(
        self, task: Task, agent: RecordedWorker, team: Team, failures: _Failures
    ) -> Paid | None:
        worker, asked = agent.base or agent.name, [agent.role, task.prompt, task.context]
        asked += [ASK_FOR_A_MARK] if agent.marks else []
        paid = await self._replies.answer(self.pool[worker], *asked)
        if paid or failures.over_budget or failures.running[worker] >= MAX_FAILURES:
            return paid
        run = await team.arun(task.prompt, context=task.context, cache=self._cache_for(worker))
        if run.status == "over_budget":
            raise OverBudget(run["ask"].error)
        result = run["ask"]
        if not (result.usable or was_billed(result)):
            failures.running[worker] += 1
            raise CallError(result.error or f"Worker {worker!r} failed.")
        failures.running[worker] = 0
        paid = Paid(
            reply=None if result.output is None else as_text(result.output),
            input_tokens=sum(call.input_tokens for call in result.calls),
            output_tokens=sum(call.output_tokens for call in result.calls),
        )
        await self._replies.add(self.pool[worker], *asked, value=paid.model_dump())
        return paid

    async def _outcome(self, task: Task, paid: Paid) -> Outcome:
        """Score a saved reply. Only a judge's scores are saved; others are computed each time."""
        metric, text = self.metric, paid.reply and reply_text(paid.reply)[-TEXT_CHARACTERS:]
        rest = paid.input_tokens, paid.output_tokens, text
        answer = extract(paid.reply, metric.kind_for(task), task.choices) if paid.reply else None
        if answer is None or paid.reply is None:
            return Outcome(None, 0.0, *rest)
        if metric.judge is None:
            return Outcome(answer, await metric.score(paid.reply, task), *rest)
        case = "ruling", task.prompt, task.answer, paid.reply
        score = await self._replies.get(metric.judge, *case)
        if score is None and paid.old_rulings:
            score = paid.old_rulings.get(
                old_replies.digest(old_replies.identity(metric.judge), task.answer)
            )
        if score is None:
            score = await metric.score(paid.reply, task)
            await self._replies.add(metric.judge, *case, value=score)
        return Outcome(answer, score, *rest)

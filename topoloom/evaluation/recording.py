"""A recording: what each worker answered to each task, with its score and its tokens.

On disk it is a folder of `workers.json`, `tasks.jsonl.gz` and, optionally, `recording.json`.
"""

import gzip
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Self

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from topoloom.errors import InputError, first_problem, suggest
from topoloom.evaluation.answers import AnswerKind
from topoloom.evaluation.metrics import infer_kind
from topoloom.evaluation.task_files import read_rows
from topoloom.evaluation.tasks import Task, read_tasks
from topoloom.files import PathLike, read_text, write_atomically
from topoloom.nodes import Frozen
from topoloom.nodes.base import parse_versioned
from topoloom.workers import Worker
from topoloom.workers.replay import Recorded, marked, replay_worker

HELD_OUT_SHARE = 0.25
# How much of the end of each reply is kept.
TEXT_CHARACTERS = 1_200

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@with_config(ConfigDict(coerce_numbers_to_str=True))
@dataclass(frozen=True, slots=True)
class Outcome:
    """One worker's try at one task.

    Attributes:
        answer: The short answer. None scores 0, still costs, and casts no vote.
        text: The end of the reply, which a router reads for signs of doubt.
    """

    answer: str | None
    score: Annotated[float, Field(ge=0, le=1)]
    input_tokens: Annotated[int, Field(ge=0)] = 0
    output_tokens: Annotated[int, Field(ge=0)] = 0
    # Left out of comparisons, since an older folder gains it when it is recorded again.
    text: str | None = field(default=None, compare=False)

    def limited_to(self, limit: int | None) -> Self:
        """What the call would have given under an output limit."""
        if limit is None or self.output_tokens <= limit:
            return self
        return replace(self, answer=None, score=0.0, output_tokens=limit, text=None)

    def reply(self, *, with_text: bool) -> str | None:
        """What replay gives: the short answer, or the text with that answer marked below it."""
        return marked(self.text, self.answer) if with_text and self.text else self.answer


@dataclass(frozen=True)
class RecordedWorker:
    """A worker's name and price.

    Attributes:
        base: For one of a worker's roles, that worker. `role` is then the prompt.
        marks: It was asked to mark its answers.
    """

    name: str
    usd_per_mtok_in: _Amount
    usd_per_mtok_out: _Amount
    price_source: str = ""
    base: str | None = None
    role: str | None = None
    marks: bool = False

    def cost_usd(self, outcome: Outcome) -> float:
        return (
            outcome.input_tokens * self.usd_per_mtok_in
            + outcome.output_tokens * self.usd_per_mtok_out
        ) / 1e6


@dataclass(frozen=True)
class Row:
    """A task, and the outcome of each worker that has answered it."""

    task: Task
    outcomes: Mapping[str, Outcome]


class Manifest(Frozen):
    """`recording.json`: how the answers were scored, and how they are compared."""

    format_version: int = 2
    metric: str | None = None
    kind: AnswerKind | None = None


_OUTCOMES = TypeAdapter(dict[str, Outcome])
_WORKERS = TypeAdapter(tuple[RecordedWorker, ...])


def fingerprint(task: Task, seed: int = 0) -> str:
    """A short hash of what a worker sees of a task, so that copies of it stay in one split."""
    text = json.dumps([seed, task.prompt, task.context])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@dataclass(frozen=True, repr=False)
class Recording:
    """Workers, and their outcomes on tasks."""

    workers: tuple[RecordedWorker, ...]
    rows: tuple[Row, ...]
    manifest: Manifest = Manifest()  # noqa: RUF009 (it is frozen)

    def __repr__(self) -> str:
        return f"Recording({len(self.rows):,} tasks, {len(self.workers)} workers)"

    @property
    def names(self) -> list[str]:
        return [worker.name for worker in self.workers]

    @property
    def kind(self) -> AnswerKind:
        """How answers are compared: as the manifest says, or else as suits these rows."""
        if self.manifest.kind:
            return self.manifest.kind
        partial = any(0 < o.score < 1 for row in self.rows for o in row.outcomes.values())
        kind = infer_kind(row.task for row in self.rows)
        return kind if kind != "auto" else "f1" if partial else "exact"

    def having(self, rows: Iterable[Row]) -> Self:
        """The same workers, with these rows."""
        return replace(self, rows=tuple(rows))

    def split(
        self, seed: int = 0, held_out: str | None = None, share: float = HELD_OUT_SHARE
    ) -> tuple[Self, Self]:
        """The rows to train on, and those held out: `test`, else `dev`, else a seeded quarter.

        Args:
            seed: Picks the quarter, or the `share`.
            held_out: Hold out the rows marked with this name in place of those. `test` also
                stands for the default, whatever the rows are marked.
        """
        marks = {row.task.split for row in self.rows if row.task.split}
        if held_out and held_out not in ("test", *marks):
            raise InputError(f"No task is in the split {held_out!r}. {suggest(held_out, marks)}")
        mark = next((name for name in (held_out, "test", "dev") if name in marks), None)
        if mark is None:
            return self.shuffled_split(seed, share)
        return (
            self.having(row for row in self.rows if row.task.split != mark),
            self.having(row for row in self.rows if row.task.split == mark),
        )

    def shuffled_split(self, seed: int, share: float = HELD_OUT_SHARE) -> tuple[Self, Self]:
        """The rows to train on and a seeded `share` held out, ignoring the rows' own splits."""
        hashes = [fingerprint(row.task, seed) for row in self.rows]
        distinct = sorted(set(hashes))
        held = set(distinct[: max(1, round(share * len(distinct)))])
        marked = list(zip(self.rows, hashes, strict=True))
        return (
            self.having(row for row, code in marked if code not in held),
            self.having(row for row, code in marked if code in held),
        )

    def complete(self) -> Self:
        """The part with no gaps.

        It drops workers with at most half as many answers as the fullest, and then tasks that any
        remaining worker has not answered.
        """
        answered = Counter(name for row in self.rows for name in row.outcomes)
        most = max(answered.values(), default=0)
        workers = tuple(worker for worker in self.workers if 2 * answered[worker.name] > most)
        rows = (row for row in self.rows if all(w.name in row.outcomes for w in workers))
        return replace(self, workers=workers, rows=tuple(rows) if workers else ())

    @property
    def gaps(self) -> int:
        """How many answers are missing."""
        names = self.names
        return sum(name not in row.outcomes for row in self.rows for name in names)

    def replay_workers(self, *, with_text: bool = False) -> list[Worker]:
        """A pool that gives these answers to each task's `prompt`, and bills their tokens.

        Args:
            with_text: Put the end of the reply above each answer, for a router that reads it.
        """
        questions = [(row.task.prompt, row.task.context) for row in self.rows]
        pool = []
        for worker in self.workers:
            replies = {
                question: Recorded(
                    outcome.reply(with_text=with_text), outcome.input_tokens, outcome.output_tokens
                )
                for question, row in zip(questions, self.rows, strict=True)
                if (outcome := row.outcomes.get(worker.name))
            }
            price = (worker.usd_per_mtok_in, worker.usd_per_mtok_out)
            pool.append(replay_worker(worker.name, price, replies))
        return pool

    def save(self, folder: PathLike) -> Path:
        folder = Path(folder)
        lines = "".join(json.dumps(_as_json(row)) + "\n" for row in self.rows)
        workers = [asdict(worker) for worker in self.workers]
        write_atomically(folder / "recording.json", self.manifest.model_dump_json(indent=2) + "\n")
        write_atomically(folder / "workers.json", json.dumps(workers, indent=2) + "\n")
        write_atomically(folder / "tasks.jsonl.gz", gzip.compress(lines.encode(), 5, mtime=0))
        return folder

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        folder = Path(folder)
        manifest = Manifest()
        if (path := folder / "recording.json").exists():
            stored = parse_versioned(Manifest, read_text(path), str(path))
            manifest = Manifest(metric=stored.metric, kind=stored.kind)
        if not (path := folder / "workers.json").exists():
            raise InputError(
                f"{folder} is not a recording: it has no workers.json. "
                "Make one with: topoloom record TASKS --workers POOL.toml --out DATA"
            )
        try:
            workers = _WORKERS.validate_json(read_text(path))
        except ValidationError as error:
            raise InputError(f"{path} is not a list of workers: {first_problem(error)}.") from None
        if len({worker.name for worker in workers}) < len(workers):
            raise InputError(f"{path} lists a worker twice. Give each its own name.")
        return cls(workers, _read_rows(folder), manifest)


def split_tasks(
    tasks: Iterable[Task], seed: int, share: float = HELD_OUT_SHARE
) -> tuple[list[Task], list[Task]]:
    """The tasks to train on and those held out, as a recording of them would be split."""
    rows = tuple(Row(task, {}) for task in tasks)
    training, held_out = Recording((), rows).split(seed, share=share)
    return [row.task for row in training.rows], [row.task for row in held_out.rows]


def _read_rows(folder: Path) -> tuple[Row, ...]:
    path = folder / "tasks.jsonl.gz"
    if not path.exists() and path.with_suffix("").exists():
        path = path.with_suffix("")
    rows = []
    for task, (line, fields) in zip(read_tasks(path), read_rows(path), strict=True):
        try:
            rows.append(Row(task, _OUTCOMES.validate_python(fields.get("outcomes"))))
        except ValidationError as error:
            raise InputError(
                f"{path}, line {line}: bad 'outcomes' ({first_problem(error)}). Correct it there."
            ) from None
    return tuple(rows)


def _as_json(row: Row) -> dict[str, object]:
    outcomes = _OUTCOMES.dump_python(dict(row.outcomes))
    for outcome in outcomes.values():
        if outcome["text"] is None:
            del outcome["text"]
    return row.task.model_dump(exclude_defaults=True) | {"outcomes": outcomes}


def as_recording(recording: Recording | PathLike) -> Recording:
    """The recording itself, or the one in a folder."""
    return recording if isinstance(recording, Recording) else Recording.load(recording)

"""What a batch is asked to do, checked in full before anything is stored or spent."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

from pydantic import Field

from topoloom.errors import InputError
from topoloom.files import PathLike
from topoloom.nodes import Frozen, as_json
from topoloom.record import Attachment
from topoloom.tasks import Task

Tasks = PathLike | Iterable[Task | str]


class Settings(Frozen):
    """What all the tasks of a batch share. It is stored, so that any process can run one.

    Attributes:
        limits: Each task's limits, by the name of the run option.
        files: Each attachment's name, type, and content in base 64.
    """

    batch_budget_usd: float | None = None
    limits: dict[str, int | float] = Field(default_factory=dict)
    context: str = ""
    files: tuple[tuple[str, str, str], ...] = ()

    def attachments(self) -> list[Attachment]:
        return [
            Attachment.from_bytes(name, base64.b64decode(content), mime_type)
            for name, mime_type, content in self.files
        ]

    def after(self, earlier: Settings) -> Settings:
        """These settings, keeping each earlier limit that they leave out, as a resumed run does."""
        budget = (
            earlier.batch_budget_usd if self.batch_budget_usd is None else self.batch_budget_usd
        )
        return self.model_copy(
            update={"batch_budget_usd": budget, "limits": earlier.limits | self.limits}
        )


def packed(attachments: Sequence[Attachment]) -> tuple[tuple[str, str, str], ...]:
    return tuple((a.name, a.mime_type, base64.b64encode(a.data).decode()) for a in attachments)


@dataclass(frozen=True)
class SpooledTasks:
    """A batch's tasks, set aside in a temporary file so that memory does not grow with them.

    Attributes:
        revision: A digest of the tasks and the settings.
    """

    settings: Settings
    revision: str
    total: int
    spool: IO[str]

    def rows(self) -> Iterator[tuple[int, str, str]]:
        """Each task's position, key and JSON."""
        self.spool.seek(0)
        for position, line in enumerate(self.spool):
            key, _, task = line.rstrip().partition(" ")
            yield position, key, task


def spool_tasks(tasks: Iterable[Task | str], settings: Settings, spool: IO[str]) -> SpooledTasks:
    """Read every task once, and give it the key under which its run is stored.

    The key is made of what a worker would be shown, and of how often that has come up. It leaves
    out the id, which may be only a position: taking one row out must not pay for the rest again.
    """
    shared = hashlib.sha256(json.dumps([settings.context, settings.files]).encode()).hexdigest()
    revision = hashlib.sha256(settings.model_dump_json().encode())
    copies: Counter[bytes] = Counter()
    for task in _checked(tasks):
        shown = as_json({"question": task.prompt, "context": task.context})
        digest = hashlib.sha256(f"{shared}{json.dumps(shown)}".encode()).digest()[:10]
        copies[digest] += 1
        line = f"{digest.hex()}-{copies[digest]} {json.dumps(shown | {'id': as_json(task.id)})}\n"
        spool.write(line)
        revision.update(line.encode())
    return SpooledTasks(settings, revision.hexdigest(), copies.total(), spool)


def _checked(tasks: Iterable[Task | str]) -> Iterator[Task]:
    ids: set[str] = set()
    for position, given in enumerate(tasks, 1):
        task = Task(id=str(position), question=given) if isinstance(given, str) else given
        if not isinstance(task, Task):
            raise InputError(f"Task {position} is a {type(task).__name__}. Give a Task or text.")
        if not task.question.strip():
            raise InputError(f"Task {position} has an empty question. Fill it in, or remove it.")
        if task.id in ids:
            raise InputError(f"Two tasks have the id {task.id!r:.80}. Give each its own.")
        ids.add(task.id)
        yield task
    if not ids:
        raise InputError("The batch has no tasks. Give it at least one.")

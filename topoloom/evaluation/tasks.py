"""A task, and reading a file of them."""

import os
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache

from pydantic import BaseModel, Field, ValidationError, field_validator

from topoloom.errors import InputError, first_problem
from topoloom.evaluation.task_files import Columns, fields_of, first_number, read_rows
from topoloom.files import PathLike
from topoloom.nodes import Frozen, as_text

LETTERS = string.ascii_uppercase


class Task(Frozen):
    """One question to run, train or evaluate on.

    Attributes:
        question: Text. An object, for a graph that declares its input, is kept as JSON text, and
            so is one given as `answer`.
        answer: The right answer, if it is known. Workers and policies never see it.
        aliases: Other answers that are right too.
        context: Text to answer from.
        choices: The options of a multiple-choice question, lettered from A.
        split: Such as `train`, `dev` or `test`.
    """

    id: str
    question: str
    answer: str | None = None
    context: str = ""
    choices: tuple[str, ...] = Field((), max_length=len(LETTERS))
    split: str | None = None
    aliases: tuple[str, ...] = ()

    @field_validator("question", "answer", mode="before")
    @classmethod
    def _objects_as_json(cls, value: object) -> object:
        return as_text(value) if isinstance(value, dict | BaseModel) else value

    @property
    def golds(self) -> tuple[str, ...]:
        """Every right answer."""
        return (self.answer or "", *self.aliases)

    @property
    def prompt(self) -> str:
        """The question, followed by its lettered choices."""
        options = "\n".join(f"{LETTERS[n]}. {choice}" for n, choice in enumerate(self.choices))
        return f"{self.question}\n\n{options}" if options else self.question


def read_tasks(path: PathLike, columns: Mapping[str, str] | str | None = None) -> Iterator[Task]:
    """The tasks in a file, one at a time. A task with no id gets its position, counted from 1.

    Args:
        path: JSON lines, JSON, CSV or TSV, in UTF-8 and perhaps gzipped; or Parquet or xlsx.
        columns: The file's own name for each field, such as `{"answer": "outputs.text"}`, or the
            same as text: `"question=input,answer=target"`.

    Raises:
        InputError: On reaching a row that cannot be used, with its line and the cause.
    """
    names, ids = Columns.parse(columns), set[str]()
    # Only a file whose answers number their choices is read a second time, to see how they count.
    counts_from = cache(lambda: first_number(read_rows(path, names)))
    for position, (line, row) in enumerate(read_rows(path, names), 1):
        try:
            fields = fields_of(row, counts_from)
            task = Task(**fields | {"id": fields["id"] or str(position)})
            if task.id in ids:
                raise InputError(f"an earlier task has the id {task.id!r:.80}. Give each its own.")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        except ValidationError as error:
            problem = first_problem(error)
            raise InputError(f"{path}, line {line}: {problem}. Correct that value.") from None
        ids.add(task.id)
        yield task
    if not ids:
        raise InputError(f"{path} holds no tasks. Add one, with a 'question'.")


Tasks = PathLike | Iterable[Task]


def task_list(tasks: Tasks, columns: str | None = None) -> list[Task]:
    """The tasks of a file or an iterable, after a check that each has its own id."""
    listed = list(read_tasks(tasks, columns) if isinstance(tasks, str | os.PathLike) else tasks)
    if not listed or not all(isinstance(task, Task) for task in listed):
        raise InputError("Give a file of tasks, or a list of one or more Task objects.")
    check_unique_ids(listed)
    return listed


def check_unique_ids(tasks: Sequence[Task]) -> None:
    if len({task.id for task in tasks}) < len(tasks):
        raise InputError("Two tasks have the same id. Give each its own.")

"""What a batch gives back: a file with a line for each task, and a summary."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, Field

from topoloom.errors import InputError
from topoloom.nodes import Frozen, as_json, as_text
from topoloom.record import Run, RunStatus
from topoloom.tasks import Task

SUFFIXES = (".jsonl", ".ndjson", ".csv")

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


class TaskResult(Frozen):
    """One line of the results. The whole record is in the store, under `run_id`."""

    model_config = ConfigDict(ser_json_inf_nan="null")

    id: str
    status: RunStatus
    answer: Any = None
    error: str | None = None
    cost_usd: float = 0.0
    run_id: str

    @classmethod
    def of(cls, task: Task, run: Run) -> Self:
        return cls(
            id=task.id,
            status=run.status,
            answer=as_json(run.answer),
            error=run.error,
            cost_usd=run.cost_usd,
            run_id=run.id,
        )


class BatchSummary(Frozen):
    """Where a batch stands.

    Attributes:
        total: How many tasks it has.
        statuses: How many tasks have ended with each status.
        reused: How many had been answered before this start, and have not moved in the file.
        cost_usd: All that it has been charged, over every start.
    """

    name: str
    total: int
    statuses: dict[str, int] = Field(default_factory=dict)
    reused: int = 0
    cost_usd: float = 0.0

    @property
    def done(self) -> int:
        return sum(self.statuses.values())

    @property
    def all_answered(self) -> bool:
        return self.statuses.get("answered", 0) == self.total


class ResultFile:
    """A file of JSON lines, or a CSV table, that grows by whole rows."""

    def __init__(self, path: Path) -> None:
        self._path, self._is_table = path, path.suffix.lower() == ".csv"
        with self._writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            # Without the byte-order mark, Excel reads UTF-8 as a legacy code page.
            header = "\ufeff" + _table([[*TaskResult.model_fields]]) if self._is_table else ""
            path.write_bytes(header.encode())

    def append(self, results: Sequence[str]) -> None:
        """Add results, each given as its JSON."""
        if self._is_table:
            text = _table([[*map(_cell, json.loads(result).values())] for result in results])
        else:
            text = "".join(f"{result}\n" for result in results)
        with self._writing(), self._path.open("ab") as file:
            file.write(text.encode())

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write {self._path}: {error.strerror}. Put that right and run the batch "
                "again; the store has every result so far."
            ) from error


def _table(rows: list[list[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    """A value as text that a spreadsheet shows, and does not run as a formula."""
    text = "" if value is None else as_text(value)
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text

"""A SQL store's index of its runs. It is made from the journals, and holds nothing that they lack.

A row is written with the entry that starts or ends its run. Only a finished run's row is trusted:
for one that is `running`, or `UNREAD` since an earlier release wrote it, readers ask the journal.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from topoloom.engine.stores.sql import Sql, Write
from topoloom.engine.stores.summaries import RunFilter, RunSummary
from topoloom.nodes import as_text
from topoloom.nodes.base import digest

UNREAD = "unread"
PAGE = 200

Place = tuple[float, str]
"""A run's start and id, by which runs are ordered."""

_PUT = """INSERT INTO topoloom_runs VALUES (?, ?, ?, ?, ?) ON CONFLICT (run_id) DO UPDATE
    SET status = excluded.status, started = excluded.started, searched = excluded.searched,
        summary = excluded.summary"""
_DISTRUST = "UPDATE topoloom_runs SET status = 'running' WHERE run_id = ? AND status <> ?"
_WITH_STATUS = "SELECT {} FROM topoloom_runs WHERE status = ? ORDER BY started DESC, run_id DESC"
_UNTAG = "DELETE FROM topoloom_run_tags WHERE run_id = ?"
_TAG = "INSERT INTO topoloom_run_tags VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


def make_tables(sql: Sql) -> None:
    if sql.has_table("topoloom_runs"):
        return
    for statement in (
        """CREATE TABLE topoloom_runs (run_id TEXT PRIMARY KEY, status TEXT NOT NULL,
        started DOUBLE PRECISION NOT NULL, searched TEXT NOT NULL, summary TEXT NOT NULL)""",
        "CREATE INDEX topoloom_runs_by_time ON topoloom_runs (started, run_id)",
        "CREATE INDEX topoloom_runs_by_status ON topoloom_runs (status, started, run_id)",
        # A tag is the digest of one pair of a run's metadata, of its thread, or of its source.
        """CREATE TABLE topoloom_run_tags (run_id TEXT NOT NULL, tag TEXT NOT NULL,
        started DOUBLE PRECISION NOT NULL, PRIMARY KEY (run_id, tag))""",
        "CREATE INDEX topoloom_run_tags_by_time ON topoloom_run_tags (tag, started, run_id)",
    ):
        sql.execute(statement)
    add_missing(sql)


def add_missing(sql: Sql) -> None:
    """Give a row to each run that has none. Its first entry's number stands for its start."""
    sql.execute(
        f"""INSERT INTO topoloom_runs SELECT run_id, '{UNREAD}', MIN(seq), '', ''
        FROM topoloom_entries AS entries WHERE NOT EXISTS
        (SELECT 1 FROM topoloom_runs WHERE run_id = entries.run_id)
        GROUP BY run_id ON CONFLICT DO NOTHING"""
    )


def put(run: RunSummary) -> list[Write]:
    row = _PUT, (run.id, run.status, run.started, run.searched, run.model_dump_json())
    if run.status == "running":
        return [row]
    tags = _tags({key: as_text(value) for key, value in run.metadata.items()}, run)
    return [row, (_UNTAG, (run.id,)), *((_TAG, (run.id, tag, run.started)) for tag in tags)]


def distrust(run_id: str) -> Write:
    """For a writer that holds no lease, and so may not know the run's latest state."""
    return _DISTRUST, (run_id, UNREAD)


def unread(sql: Sql) -> list[str]:
    """Newest first."""
    return [run_id for (run_id,) in sql.execute(_WITH_STATUS.format("run_id"), UNREAD)]


def in_doubt(sql: Sql, wanted: RunFilter) -> list[RunSummary]:
    """The `running` rows that may match, newest first. Their status and outcome may be old."""
    rows = sql.execute(_WITH_STATUS.format("summary"), "running")
    fixed = dataclasses.replace(wanted, statuses=frozenset(), search="")
    return [*filter(fixed.matches, (RunSummary.model_validate_json(row) for (row,) in rows))]


def page(sql: Sql, wanted: RunFilter, after: Place | None) -> list[RunSummary]:
    """The next finished runs that may match, newest first. The caller still tests each."""
    tags = _tags(wanted.metadata, wanted)
    # SQLite reads the tables of a CROSS JOIN in order, so it starts from the tag's own runs.
    source = "topoloom_run_tags AS tags CROSS JOIN " * bool(tags) + "topoloom_runs AS runs"
    by = "tags" if tags else "runs"
    pattern = "%{}%".format(re.sub(r"[%_!]", r"!\g<0>", wanted.search))
    tests: dict[str, Sequence[Any]] = {
        "tags.tag = ? AND runs.run_id = tags.run_id": tags[:1],
        f"status IN ({', '.join('?' * len(wanted.statuses))})": [*wanted.statuses],
        f"{by}.started >= ?": [wanted.since] if wanted.since > 0 else [],
        f"({by}.started, {by}.run_id) < (?, ?)": after or (min(wanted.before, 1e18), ""),
        "searched LIKE ? ESCAPE '!'": [pattern] if wanted.search else [],
        "status NOT IN (?, ?)": ("running", UNREAD),
    }
    where = " AND ".join(test for test, values in tests.items() if values)
    rows = sql.execute(
        f"""SELECT summary FROM {source} WHERE {where}
        ORDER BY {by}.started DESC, {by}.run_id DESC LIMIT {PAGE}""",
        *(value for values in tests.values() for value in values),
    )
    return [RunSummary.model_validate_json(summary) for (summary,) in rows]


def _tags(metadata: Mapping[str, str], run: RunSummary | RunFilter) -> list[str]:
    ties = [
        digest([name, id]) for name in ("thread_id", "forked_from") if (id := getattr(run, name))
    ]
    return [*(digest(*pair) for pair in metadata.items()), *ties]

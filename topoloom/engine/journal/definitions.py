"""Worker definitions as the journal stores them, by which a fork detects a changed worker.

A definition is a digest that covers the bytecode of the worker's functions and tools. Each version
of Python compiles the same source to different bytecode, so the stored form is `DIGEST@VERSION`.
A stored form with no `@VERSION` comes from an unknown version.
"""

import sys
from collections.abc import Collection, Iterable

from topoloom.record import Call
from topoloom.workers import Worker

BYTECODE_VERSION = sys.implementation.cache_tag


def tag_definition(digest: str) -> str:
    """Return the stored form of `digest`."""
    return f"{digest}@{BYTECODE_VERSION}"


def matches_digest(stored: str, digests: Collection[str]) -> bool:
    """Return whether the `stored` definition has one of `digests`."""
    return stored.partition("@")[0] in digests


def may_be_recompiled(stored: str, workers: Collection[Worker], calls: Iterable[Call]) -> bool:
    """Return whether another version of Python may be all that sets `stored` apart from `workers`.

    Args:
        stored: A definition that matches none of `workers`.
        workers: A worker and its fallbacks.
        calls: The calls recorded with `stored`. They show whether a model was replaced.
    """
    models = {worker.name: worker.model_name for worker in workers}
    return (
        stored.partition("@")[2] != BYTECODE_VERSION
        and all(call.model == models[call.worker] for call in calls if call.worker in models)
        and any(worker.has_bytecode for worker in workers)
    )

"""Reading `replies.jsonl`, where the first release kept a recording's replies."""

import hashlib
import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding
from pydantic import Field

from topoloom.errors import InputError
from topoloom.nodes import Frozen
from topoloom.versions import check_version
from topoloom.workers import Worker

FILE = "replies.jsonl"


class OldReply(Frozen):
    """One line. Of two with the same `request`, the later counts.

    Attributes:
        request: A hash of the worker, its prompt and the task.
        reply: None if the worker was paid and gave nothing usable, as when it is cut off.
        rulings: A judge's scores, by a hash of the judge and the right answer.
    """

    format_version: int = 1
    request: str
    reply: str | None
    input_tokens: int
    output_tokens: int
    rulings: dict[str, float] = Field(default_factory=dict)


def read(folder: Path) -> dict[str, OldReply]:
    """The folder's replies by request, or none if it has no such file."""
    path, replies = folder / FILE, {}
    try:
        with suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                try:
                    fields = json.loads(line)
                    version = fields["format_version"]
                except ValueError, KeyError, TypeError, RecursionError:
                    continue  # cut short by a crash, so that reply is asked for again
                check_version(version, 1, str(path))
                with suppress(ValueError):
                    replies[fields.get("request")] = OldReply.model_validate(fields)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the folder.") from error
    return replies


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, default=lambda value: type(value).__name__)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def identity(worker: Worker) -> str:
    """What that file knows a worker by. It cannot tell one closure or Runnable from another."""
    model = worker.model.bound if isinstance(worker.model, RunnableBinding) else worker.model
    described: Any = model if isinstance(model, str) else type(model).__qualname__
    if isinstance(model, BaseChatModel):
        described = [described, model._get_ls_params()]
    elif inspect.isroutine(model):
        # A function typed at a prompt has no source.
        with suppress(OSError, TypeError):
            described = inspect.getsource(model)
    return digest(
        worker.name,
        described,
        worker.base_url,
        worker.settings | worker.bound_arguments,
        worker.role,
        worker.least_output_tokens,  # that release gave no model room to think
        [tool.name for tool in worker.tools],
    )

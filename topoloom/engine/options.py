"""A run's options, and their checking."""

import math
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from langchain_core.messages import MessageLikeRepresentation, convert_to_messages
from langchain_core.runnables import RunnableConfig
from pydantic import TypeAdapter, ValidationError

from topoloom.engine.calls.budget import Account
from topoloom.engine.journal.observers import Observer
from topoloom.engine.stores.cache import CacheLike
from topoloom.engine.stores.journals import StoreLike
from topoloom.engine.stores.runs import Replies
from topoloom.errors import InputError, first_problem, suggest
from topoloom.files import PathLike
from topoloom.nodes import Plan, as_json, as_text
from topoloom.nodes.validation import check_name
from topoloom.record import Attachment, Limits, Run
from topoloom.record.parts import MAX_DEPTH


class LimitOptions(TypedDict, total=False):
    """Bounds on a run. On a resume, one that is not given stays as it was.

    Attributes:
        budget_usd: A hard cap on the whole run, across resumes. `math.inf` lifts an earlier one.
        max_calls: Requests to workers, retries included.
        max_turns: Decisions by a policy.
        max_depth: Levels of self-calls.
    """

    budget_usd: float | None
    max_calls: int | None
    max_turns: int | None
    max_depth: int | None


class RunOptions(LimitOptions, total=False):
    """The keyword arguments of `run`, `arun`, `stream` and `astream`.

    Attributes:
        context: Text that comes with the input, such as a passage.
        attachments: Files, by path or as `Attachment`s.
        max_seconds: Wall time from this start.
        store: Where the run is kept, so that the same `run_id` carries on.
        thread_id: The conversation in the store that this run is the next turn of.
        history: Or the conversation so far, as user and assistant messages.
        deps: Any object, such as a database, for functions and tools. It is never stored.
        cache: Where model replies are kept by content, so that none is paid for twice.
        fork: A run in the store, from which this one takes each step that has not changed.
        redo: Steps that a fork runs again all the same, such as `draft` or `inner/draft`.
        observers: Functions that are each called with every `Event`.
        replies: Answers to the stored run's approvals, by id.
        plan: A plan to run first, in place of asking the policy.
        account: One more cap that every call is charged to, such as a batch's.
        metadata: JSON-shaped notes to keep in the record.
        config: LangChain's callbacks, tags and `max_concurrency`.
    """

    context: str
    attachments: Sequence[PathLike | Attachment]
    max_seconds: float | None
    store: StoreLike | None
    run_id: str | None
    thread_id: str | None
    history: Sequence[MessageLikeRepresentation] | None
    deps: Any
    cache: CacheLike | None
    fork: str | None
    redo: Iterable[str] | None
    observers: Iterable[Observer] | None
    replies: Replies | None
    plan: Plan | None
    account: Account | None
    metadata: Mapping[str, Any] | None
    config: RunnableConfig | None


def check_names(options: Mapping[str, Any], kind: type) -> None:
    known = sorted(kind.__optional_keys__)  # type: ignore[attr-defined]
    for name in options.keys() - known:
        raise InputError(f"There is no option {name!r}. {suggest(name, known)}")


def limits_from(base: Limits, options: Mapping[str, Any]) -> Limits:
    """`base`, with each limit that the options give put in. It knows which were ever given."""
    given = {name: options[name] for name in Limits.model_fields if options.get(name) is not None}
    lifted = {name: None for name in ("budget_usd", "max_seconds") if given.get(name) == math.inf}
    try:
        return Limits(**{**base.model_dump(exclude_unset=True), **given, **lifted})
    except ValidationError as error:
        raise InputError(f"A limit cannot be used. {first_problem(error)}.") from None


def own_limits(given: LimitOptions) -> Limits:
    """The limits that a graph or an orchestrator is built with."""
    check_names(given, LimitOptions)
    return limits_from(Limits(), given)


def limits_within(outer: Limits, own: Limits, depth: int) -> Limits:
    """The limits of a child run that starts at `depth`. Where both give one, the lower holds."""
    given = own.model_dump(exclude_unset=True, exclude_none=True)
    if "max_depth" in given:
        given["max_depth"] = min(depth + own.max_depth, MAX_DEPTH)
    around = outer.model_dump(exclude_unset=True, exclude_none=True)
    return outer.model_copy(update={k: min(v, around.get(k, v)) for k, v in given.items()})


def redo_from(options: RunOptions) -> tuple[str, ...]:
    """The names in `redo=`, which may be one step or several, and steps or their ids."""
    given: Any = options.get("redo") or ()
    steps = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = tuple(str(getattr(step, "id", step)) for step in steps)
    if names and options.get("fork") is None:
        raise InputError("redo= names steps of a fork. Add fork= with the id of the old run.")
    return names


def read_input(input: Any, kind: TypeAdapter[Any] | None) -> Any:
    """An input as JSON-shaped data that fits the graph's type. Text may hold it as JSON."""
    if kind is None:
        return input
    try:
        try:
            value = kind.validate_python(input)
        except ValidationError:
            value = kind.validate_json(as_text(input))
    except ValueError as error:
        why = first_problem(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"The input does not fit the graph's input type: {why}. "
            "Give an object, a dict or JSON text of that type."
        ) from None
    return kind.dump_python(value, mode="json", by_alias=True)


def _history_from(options: RunOptions) -> tuple[dict[str, str], ...]:
    if (thread := options.get("thread_id")) is not None:
        check_name(thread, "thread")
        if options.get("store") is None:
            raise InputError(f"thread_id={thread!r} needs somewhere to be kept. Add store=.")
    if not (given := options.get("history")):
        return ()
    if thread is not None:
        raise InputError("A thread has its own history. Give thread_id= or history=, not both.")
    roles = {"human": "user", "ai": "assistant"}
    try:
        messages = convert_to_messages(given if not isinstance(given, str) else [None])  # type: ignore[list-item]
        return tuple({"role": roles[m.type], "content": as_json(m.text)} for m in messages)
    except KeyError, ValueError, TypeError, NotImplementedError:
        raise InputError("history= takes a list of user and assistant messages.") from None


def header_from(input: Any, options: RunOptions, kind: TypeAdapter[Any] | None = None) -> Run:
    """A new run's record, before anything has happened. `kind` is the type of its input."""
    input, history = read_input(input, kind), _history_from(options)
    run_id = options.get("run_id")
    if run_id is not None:
        check_name(run_id, "run")
    if (fork := options.get("fork")) is not None:
        check_name(fork, "run")
        if options.get("store") is None:
            raise InputError(f"fork={fork!r} needs the store that holds that run. Add store=.")
        if fork == run_id:
            raise InputError(f"A fork of {fork!r} is a new run. Give it another run_id.")
    files = options.get("attachments") or ()
    if isinstance(files, str) or not isinstance(files, Sequence):
        raise InputError("attachments= takes a list of files. Put this one in a list.")
    attachments = [f if isinstance(f, Attachment) else Attachment.from_file(f) for f in files]
    if len({each.name for each in attachments}) < len(attachments):
        raise InputError("Two attachments have the same file name. Rename one.")
    try:
        return Run(
            id=run_id or uuid.uuid4().hex[:16],
            forked_from=fork,
            thread_id=options.get("thread_id"),
            history=history,
            input=as_json(input),
            context=as_json(options.get("context") or ""),
            attachments=tuple(attachments),
            metadata=as_json(dict(options.get("metadata") or {})),
        )
    except ValueError as error:
        why = first_problem(error) if isinstance(error, ValidationError) else error
        raise InputError(
            f"The input cannot be recorded: {why}. Give text, numbers, lists or dicts, "
            "and the context as text."
        ) from None

"""Pool files: TOML with one `[[workers]]` table for each worker."""

import inspect
import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from topoloom.errors import InputError, suggest
from topoloom.files import PathLike, read_text
from topoloom.versions import check_version
from topoloom.workers.worker import Worker

FORMAT_VERSION = 1
MAX_POOL_BYTES = 4 * 2**20
MAX_FALLBACKS = 32

KEYS = tuple(inspect.signature(Worker).parameters)
_TEXTS = (
    "name",
    "model",
    "role",
    "description",
    "fallback",
    "base_url",
    "api_key_env",
    "cache_key",
)
_SECRET_NAME = re.compile(
    r"^key$|api_?key$|(access|secret)_?key$|(^|_)token$|secret$|password$|authorization$"
)
_SECRET_IN_URL = re.compile(r"//[^/]*:[^/]*@|[?&][\w-]*(key|token)=", re.IGNORECASE)
_NUMBER = re.compile(r"\s*\d+(\.\d+)?\s*")
_NUMBERS = (
    "max_output_tokens",
    "max_tool_rounds",
    "rate_limit",
    "max_concurrency",
    "timeout",
    "retries",
)
# What comes along when a pool is copied from a page. The line itself may hold a key.
_PASTED = {
    "```": " Remove any code fence around it.",
    "\xa0": " Replace its no-break spaces with plain ones.",
}

Table = dict[str, Any]


def load_pool(path: PathLike) -> list[Worker]:
    """The workers of a pool file, in order. No model is opened until it is called.

    Each table holds `Worker`'s arguments. `tools` is a list of built-in tools' names, and
    `fallback` is the name of another worker in the file.

    Raises:
        InputError: The file cannot be used. The message never repeats a key that it holds.
    """
    text = unicodedata.normalize("NFC", read_text(path, limit=MAX_POOL_BYTES))
    tables: dict[str, tuple[str, Table]] = {}
    for place, table in _placed(path, text, _parse(path, text)):
        with _at(place):
            arguments = _arguments(table)
            if (name := arguments["name"]) in tables:
                raise InputError(f"An earlier worker is named {name!r}. Give each its own name.")
        tables[name] = place, arguments

    workers: dict[str, Worker] = {}

    def build(name: str, waiting: tuple[str, ...]) -> Worker:
        place, arguments = tables[name]
        if name not in workers:
            if (fallback := arguments.get("fallback")) is not None:
                with _at(place):
                    _check_fallback(fallback, (*waiting, name), tables)
                arguments["fallback"] = build(fallback, (*waiting, name))
            with _at(place):
                workers[name] = Worker(**arguments)
        return workers[name]

    return [build(name, ()) for name in tables]


def table_of(worker: Worker) -> Table | None:
    """The arguments that make this worker again, as data. None if it holds code, or maybe a key."""
    defaults = inspect.signature(Worker).parameters
    table = {k: v for k, v in worker.arguments.items() if v is not defaults[k].default}
    if worker.fallback:
        table["fallback"] = table_of(worker.fallback) or worker.fallback
    try:
        for key, value in table.items():
            _refuse_secrets(key, value)
        text = json.dumps(table)
    except InputError, TypeError:
        return None
    return None if re.search(r'headers?"|query"', text) else dict(json.loads(text))


def worker_from(table: Table) -> Worker:
    """The worker that `table_of` described."""
    for key in table.keys() - KEYS:
        raise InputError(f"A saved worker has the unknown key {key!r:.40}. {suggest(key, KEYS)}")
    fallback = table.get("fallback")
    arguments: Table = table | {"fallback": fallback and worker_from(fallback)}
    return Worker(**arguments)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _parse(path: PathLike, text: str) -> list[Table]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = [remedy for mark, remedy in _PASTED.items() if mark in text]
        raise InputError(
            f"{path} is not valid TOML: {error}. Write one key = value on each line, "
            f"with text in straight quotes.{''.join(pasted)}"
        ) from None
    with _at(str(path)):
        document = _normalised(document)
        check_version(document.pop("format_version", None), FORMAT_VERSION, "It")
        tables = document.pop("workers", [])
        for key, value in document.items():
            _refuse_secrets(key, value)
            if key in KEYS:
                raise InputError(f"{key!r} belongs to no worker. Put [[workers]] above it.")
            raise InputError(f"Unknown key {key!r:.40}. {suggest(key, ['workers'])}")
        if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
            raise InputError("No workers. Start each with [[workers]], in double brackets.")
    return tables


def _placed(path: PathLike, text: str, tables: list[Table]) -> Iterator[tuple[str, Table]]:
    """Each table with where it starts, which the TOML parser does not report."""
    header = re.compile(r"\s*\[\[\s*workers\s*\]\]", re.IGNORECASE)
    lines = [number for number, line in enumerate(text.split("\n"), 1) if header.match(line)]
    for index, table in enumerate(tables):
        start = f"at line {lines[index]}" if len(lines) == len(tables) else index + 1
        yield f"{path}, worker {start}", table


def _key(written: str) -> str:
    return re.sub(r"[-\s]", "_", written.strip().lower())


def _normalised(table: Table) -> Table:
    plain: Table = {}
    for written, value in table.items():
        if (key := _key(written)) in plain:
            raise InputError(f"{key!r:.40} appears twice, spelt in two ways. Keep one.")
        plain[key] = value
    return plain


def _arguments(table: Table) -> Table:
    arguments = _normalised(table)
    for key, value in arguments.items():
        _refuse_secrets(key, value)
        if key not in KEYS:
            hint = suggest(key, KEYS)
            if not hint.startswith("Did you mean"):
                hint = f"Put an argument of the model itself in settings = {{ {key:.40} = ... }}."
            raise InputError(f"Unknown key {key!r:.40}. {hint}")
    for key in ("name", "model"):
        if not arguments.get(key):
            raise InputError(f"It has no {key!r}. Add one.")
    arguments = {key: _value(key, value) for key, value in arguments.items()}
    if "tools" in arguments:
        from topoloom.workers.tools import tools_by_name

        arguments["tools"] = tools_by_name(arguments["tools"])
    return arguments


def _value(key: str, value: Any) -> Any:
    if key in _TEXTS:
        if not isinstance(value, str):
            raise InputError(f"{key!r} is not text. Put it in quotes.")
        return value.strip()
    if key in ("tools", "capabilities", "endings", "approve_tools"):
        names = value.split(",") if isinstance(value, str) else value
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise InputError(f'{key!r} is not a list of names. Write it as ["one", "two"].')
        return [name.strip() for name in names if name.strip()]
    if key == "settings" and not isinstance(value, dict):
        raise InputError("'settings' is not a table. Write it as { temperature = 0.2 }.")
    if key == "legacy_max_tokens" and not isinstance(value, bool):
        raise InputError(f"{key!r} is neither true nor false. Write one, with no quotes.")
    if key == "price" and isinstance(value, list):
        return [_number(rate) for rate in value]
    return _number(value) if key in _NUMBERS else value


def _number(value: Any) -> Any:
    """A number that was put in quotes, or a whole one with a decimal point, as it was meant."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _refuse_secrets(key: str, value: Any) -> None:
    """Pool files get committed and shared, so they must not hold keys."""
    if isinstance(value, dict):
        for inner, member in value.items():
            _refuse_secrets(_key(inner), member)
    elif isinstance(value, str) and (
        _SECRET_NAME.search(key)
        or (key == "base_url" and _SECRET_IN_URL.search(value))
        or (key == "api_key_env" and not _names_a_variable(value.strip()))
    ):
        raise InputError(
            f"{key!r:.40} seems to hold a secret key. Put the key in an environment variable, "
            'and give that variable\'s name: api_key_env = "MY_API_KEY".'
        )


def _names_a_variable(text: str) -> bool:
    # Keys are long runs of letters and digits, and names are short words joined by underscores.
    return text.isidentifier() and max(map(len, text.split("_"))) < 20


def _check_fallback(fallback: str, waiting: tuple[str, ...], names: dict[str, Any]) -> None:
    if fallback not in names:
        raise InputError(
            f"Its fallback {fallback!r} is not in the file. {suggest(fallback, names)}"
        )
    if fallback in waiting:
        circle = " -> ".join([*waiting[waiting.index(fallback) :], fallback])
        raise InputError(f"The fallbacks go round in a circle: {circle}. Remove one.")
    if len(waiting) > MAX_FALLBACKS:
        raise InputError(f"More than {MAX_FALLBACKS} fallbacks stand in a row. Remove some.")

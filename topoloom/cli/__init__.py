"""The `topoloom` command.

Each module in `commands` has a `register(app)`, and imports the library inside its functions so
that `--help` is quick. Exit 0 means answered, 1 any other status, and 2 bad input.
"""

import importlib.metadata
import io
import pkgutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from topoloom.cli import commands
from topoloom.errors import TopoloomError


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"topoloom {importlib.metadata.version('topoloom')}")
        raise typer.Exit


def _topoloom(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Run teams of LLM workers as graphs."""


def build_app() -> typer.Typer:
    # Rich tracebacks print local variables, and those may hold keys.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_topoloom)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Treat a service manager's request to stop like Ctrl-C, so that runs are closed properly."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def main(args: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the locale may lack an answer's letters
    try:
        with _stopping_on_sigterm():
            build_app()(args, prog_name="topoloom")
    except TopoloomError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

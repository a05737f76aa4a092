"""`topoloom demo`: real local models, and no key."""

from pathlib import Path
from typing import Annotated

import typer


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    out: Annotated[
        Path, typer.Option(help="The folder for run.json, run.svg and run.html.")
    ] = Path("topoloom-demo"),
) -> None:
    """Watch a team of local models answer questions about a passage. Needs no key."""
    from rich.console import Console

    from topoloom.demo.show import show

    if not show(out, Console()):
        raise typer.Exit(1)

"""docs/api.md lists the public API: all that is exported or documented, and nothing else."""

import importlib
import inspect
import pkgutil
import re
from functools import cached_property
from pathlib import Path

import pytest
import typer

import topoloom
from topoloom.cli import build_app

ROOT = Path(__file__).parents[1]


def table(heading):
    """A section's rows, as a set of the right cell's names for each name in the left."""
    section = (ROOT / "docs/api.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    found = {}
    for left, right in re.findall(r"^\| (`.*?) \|(.*)\|$", section, re.MULTILINE):
        for key in re.findall(r"`(.*?)`", left):
            found.setdefault(key, set()).update(re.findall(r"`(.*?)`", right))
    return found


NAMES = table("Names")


def test_each_name_and_member_exists():
    things = {n: getattr(importlib.import_module(m), n) for m, ns in NAMES.items() for n in ns}
    members = [(owner, each) for owner, listed in table("Members").items() for each in listed]
    assert members and not [pair for pair in members if not hasattr(things[pair[0]], pair[1])]


def iterate_annotated(owner, module_name):
    """Yield `owner`, and each class and function that the module defines in it."""
    yield owner
    for member in [*vars(owner).values()]:
        if isinstance(member, property | cached_property):
            member = member.fget if isinstance(member, property) else member.func
        member = inspect.unwrap(member)
        if getattr(member, "__module__", None) == module_name:
            if inspect.isclass(member):
                yield from iterate_annotated(member, module_name)
            elif inspect.isfunction(member):
                yield member


def test_every_annotation_can_be_evaluated():
    """`inspect.signature` evaluates deferred annotations, and raises on an undefined name."""
    annotations = [
        inspect.get_annotations(annotated)
        for _, name, _ in pkgutil.walk_packages(topoloom.__path__, "topoloom.")
        if name != "topoloom.__main__"
        for annotated in iterate_annotated(importlib.import_module(name), name)
    ]
    assert inspect.get_annotations(topoloom.Run.draw) in annotations


@pytest.mark.parametrize("module", ["topoloom", "topoloom.training", "topoloom.workers.tools"])
def test_all_that_is_exported_is_listed(module):
    assert set(importlib.import_module(module).__all__) == NAMES[module]


def test_all_that_the_manual_and_the_examples_import_is_listed():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")]
    text = "\n".join(page.read_text() for page in pages)
    imports = re.findall(r"from (topoloom[\w.]*) import ([\w, ]+)", text)
    used = {(module, name.strip()) for module, names in imports for name in names.split(",")}
    assert used and not {(m, name) for m, name in used if name not in NAMES.get(m, ())}


def test_each_command_and_flag_is_listed():
    def flags(path, command):
        options = {max(p.opts, key=len) for p in command.params if p.opts[0].startswith("-")}
        if options or not hasattr(command, "commands"):
            yield path.removeprefix("topoloom "), options
        for name, child in getattr(command, "commands", {}).items():
            yield from flags(f"{path} {name}", child)

    assert dict(flags("topoloom", typer.main.get_command(build_app()))) == table("Commands")

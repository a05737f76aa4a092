"""Policies by name, and saved ones.

Each method has a folder with its policy, its format or network, and its training recipe. A folder
is imported only when its method is asked for.
"""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from topoloom.engine import Policy
from topoloom.errors import InputError, suggest
from topoloom.files import PathLike, read_text
from topoloom.versions import check_version
from topoloom.workers import Worker

if TYPE_CHECKING:
    from topoloom.policies.planning import Planner

FORMAT_VERSION = 2
PLANNERS = ("conductor", "uno", "orchestra")
ROUTERS = ("puppeteer", "evolve-router", "adaptive")


def planner_class(method: str) -> "type[Planner]":
    """The class of one of `PLANNERS`."""
    found: type[Planner] = getattr(_policy_module(method), method.capitalize())
    return found


def untrained_router(method: str, workers: Sequence[Worker]) -> Policy:
    """One of `ROUTERS`, before any training."""
    policy: Policy = _policy_module(method).untrained(workers)
    return policy


def load_policy(folder: PathLike) -> Policy:
    """The policy that `topoloom train` saved in a folder."""
    path = Path(folder, "config.json")
    if not path.is_file():
        raise InputError(f"{folder} has no config.json. Give the --out folder of `topoloom train`.")
    try:
        config = json.loads(read_text(path))
        method, version = str(config["method"]), int(config.get("format_version", 1))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a policy's config. Train the policy again.") from error
    check_version(version, FORMAT_VERSION, str(path))
    if method not in (*PLANNERS, *ROUTERS):
        raise InputError(f"{path} has the method {method!r}. {suggest(method, PLANNERS + ROUTERS)}")
    if method in PLANNERS:
        from topoloom.policies.planning import saved

        return saved.load(Path(folder), config)
    policy: Policy = _policy_module(method).load(Path(folder), config)
    return policy


def _policy_module(method: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{method.replace('-', '_')}.policy")

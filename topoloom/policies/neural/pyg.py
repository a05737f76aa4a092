"""The only import of PyTorch Geometric (PyG), so that the rest of `[learn]` works without it.

PyG 2.8 cannot build a layer on Python 3.15, where `typing._eval_type` has another signature. It
cannot be imported with torch 2.16, which has no `torch.jit.script`.
"""

import importlib
import platform
import warnings
from functools import cache
from types import ModuleType

import torch

from topoloom.errors import MissingExtraError


def import_pyg_layers(purpose: str) -> ModuleType:
    """Return `torch_geometric.nn`.

    Args:
        purpose: What needs PyG, as the subject of the error message.

    Raises:
        MissingExtraError: PyG is not installed, or fails on this version of Python or torch.
    """
    try:
        return _import_and_probe()
    except Exception as error:
        raise MissingExtraError(
            f"{purpose} needs PyTorch Geometric, which cannot run on this installation of Python "
            f"{platform.python_version()} with torch {torch.__version__} ({error}). Use Python "
            "3.14 and, in a checkout of Topoloom, run: pip install '.[learn]'"
        ) from error


@cache
def _import_and_probe() -> ModuleType:
    # PyG's own use of deprecated functions warns, and a user cannot act on that.
    with warnings.catch_warnings(action="ignore"):
        layers = importlib.import_module("torch_geometric.nn")
        layers.SimpleConv()  # it has no weights, so it leaves the random state unchanged
    return layers

"""The digests under which a journal may hold a request, whichever Python stored it.

A tool's description is part of a request, and usually comes from a docstring. Python 3.13 began to
strip the indentation of docstrings, so runs from older versions have another digest.
"""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Collection

from langchain_core.tools import BaseTool

from topoloom.engine.calls.cache import request_digest
from topoloom.workers import Request


def find_stored_digest(request: Request, stored_digests: Collection[str]) -> str | None:
    """Return the member of `stored_digests` that identifies `request`, or None."""
    if not stored_digests:
        return None
    if (digest := request_digest(request)) in stored_digests:
        return digest
    if not any("\n" in tool.description for tool in request.tools):
        return None
    tools = tuple(map(_restore_docstring_indentation, request.tools))
    digest = request_digest(dataclasses.replace(request, tools=tools))
    return digest if digest in stored_digests else None


def _restore_docstring_indentation(tool: BaseTool) -> BaseTool:
    """Return `tool` with the description that LangChain gave it before Python 3.13."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if function is None or tool.description != textwrap.dedent(function.__doc__ or "").strip():
        return tool
    try:
        source = inspect.getsource(function)
        # Dedenting a nested function's source would alter its docstring, so it gets a parent.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except OSError, TypeError, SyntaxError:
        return tool
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            docstring = ast.get_docstring(node, clean=False) or tool.description
            return tool.model_copy(update={"description": textwrap.dedent(docstring).strip()})
    return tool

"""Ready-made LangChain tools. Each name here is a function that makes the tool of that name."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool

from topoloom.errors import InputError, suggest

if TYPE_CHECKING:
    from topoloom.workers.tools.documents import read_document
    from topoloom.workers.tools.media import analyze_audio, analyze_image, analyze_video
    from topoloom.workers.tools.pages import read_page
    from topoloom.workers.tools.sandbox import python
    from topoloom.workers.tools.search import web_search

__all__ = [
    "analyze_audio",
    "analyze_image",
    "analyze_video",
    "python",
    "read_document",
    "read_page",
    "tools_by_name",
    "web_search",
]

# Imported on demand, so that one tool never waits for, or needs, another's libraries.
_MODULES = {
    "python": "sandbox",
    "read_page": "pages",
    "web_search": "search",
    "read_document": "documents",
    "analyze_image": "media",
    "analyze_audio": "media",
    "analyze_video": "media",
}


def tools_by_name(names: Iterable[str]) -> list[BaseTool]:
    """The named tools with their default settings, as a pool file's `tools` lists them."""
    wanted = [names] if isinstance(names, str) else list(names)
    for name in wanted:
        if not isinstance(name, str) or name not in _MODULES:
            raise InputError(f"There is no tool named {name!r}. {suggest(str(name), _MODULES)}")
    return [__getattr__(name)() for name in dict.fromkeys(wanted)]


def __getattr__(name: str) -> Callable[..., BaseTool]:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    make: Callable[..., BaseTool] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return make

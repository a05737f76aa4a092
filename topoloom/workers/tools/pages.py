"""Reading a page on the web."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from langchain_core.tools import BaseTool

from topoloom.loops import in_thread
from topoloom.workers.tools.base import MAX_REPLY_CHARS, as_tool, excerpt
from topoloom.workers.tools.extraction import extract_text
from topoloom.workers.tools.fetching import (
    MAX_BYTES,
    MAX_SECONDS,
    Fetcher,
    Resolver,
    system_resolver,
)

if TYPE_CHECKING:
    import httpx


def read_page(
    *,
    allow_hosts: Collection[str] = (),
    max_bytes: int = MAX_BYTES,
    max_seconds: float = MAX_SECONDS,
    max_chars: int = MAX_REPLY_CHARS,
    resolver: Resolver = system_resolver,
    transport: "httpx.AsyncBaseTransport | None" = None,
) -> BaseTool:
    """The `read_page` tool. It refuses every address that is not public, after redirects too.

    Args:
        allow_hosts: Exact names of hosts that may be private, such as your own wiki.
        max_bytes: The largest download.
        max_seconds: For the whole download, redirects included.
        max_chars: How much text one reply holds.
        resolver: Replaces the system's name lookup.
        transport: Replaces the network.
    """
    hosts = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
    fetcher = Fetcher({host.lower() for host in hosts}, max_bytes, max_seconds, resolver, transport)

    async def read_page(url: str, start: int = 0) -> str:
        """Read the main text of a public web page or online PDF.

        Args:
            url: The whole address, starting with http:// or https://.
            start: The character to start from, to read on in a long page.
        """
        page = await fetcher.fetch(url)
        text = await in_thread(extract_text, page.data, page.mime_type, page.charset)
        return excerpt(text, start, max_chars)

    return as_tool(read_page, ["web"])

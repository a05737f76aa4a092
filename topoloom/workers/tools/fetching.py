"""Fetching an address that a model chose, from the public internet only."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from ssl import SSLContext

from topoloom.errors import needs_extra
from topoloom.workers.tools.base import ToolError

with needs_extra("tools", "Reading the web"):
    import httpx

MAX_BYTES = 10 * 2**20
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5
CONNECT_SECONDS = 5.0

Resolver = Callable[[str], Awaitable[Sequence[str]]]
"""Gives a host name's IP addresses."""

_IPV6_INTERNET = ip_network("2000::/3")
# Python counts two anycast addresses of this block as global, but they may reach a local router.
_IETF_PROTOCOLS = ip_network("192.0.0.0/24")
_NAT64 = ip_network("64:ff9b::/96")


@dataclass(frozen=True)
class Download:
    """A response's body, with the media type and the character set that its server declared."""

    data: bytes
    mime_type: str
    charset: str | None


def is_public(address: IPv4Address | IPv6Address) -> bool:
    """Whether an address is on the internet. One that wraps an IPv4 address is judged by that."""
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if address not in _IPV6_INTERNET or address.sixtofour or address.teredo:
            return False
    return address.is_global and not address.is_multicast and address not in _IETF_PROTOCOLS


async def system_resolver(host: str) -> list[str]:
    """The addresses that the operating system gives for a host."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(place[0]) for *_, place in found))


@cache
def tls_settings() -> SSLContext:
    """Shared, since reading the certificate bundle would stall the event loop at every request."""
    return httpx.create_ssl_context()


async def read_body(response: httpx.Response, max_bytes: int) -> bytes:
    """A streamed response's body. Compression is refused, as it can hide a body's real size."""
    if response.headers.get("content-encoding", "identity").lower() not in ("identity", ""):
        raise ToolError("The server compressed its reply, though asked not to. Try another page.")
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > max_bytes:
            raise ToolError(f"The reply is larger than {max_bytes:,} bytes. Try a smaller page.")
    return bytes(body)


@dataclass(frozen=True)
class Fetcher:
    """Checks every hop, then connects to the very address that it checked.

    A name is resolved once, so it cannot answer with a public address for the check and a private
    one for the connection. Proxies are ignored, since a proxy would resolve it again.
    """

    allow_hosts: Collection[str] = ()
    max_bytes: int = MAX_BYTES
    max_seconds: float = MAX_SECONDS
    resolver: Resolver = system_resolver
    transport: httpx.AsyncBaseTransport | None = None

    async def fetch(self, address: str) -> Download:
        try:
            async with asyncio.timeout(self.max_seconds):
                url = httpx.URL(address.strip())
                for _ in range(MAX_REDIRECTS + 1):
                    outcome = await self._visit(url)
                    if isinstance(outcome, Download):
                        return outcome
                    url = outcome
        except TimeoutError:
            raise ToolError(f"The page took more than {self.max_seconds:g} seconds.") from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ToolError(f"That is not a web address: {error}") from error
        except (httpx.HTTPError, OSError) as error:
            reason = str(error) or type(error).__name__
            raise ToolError(f"The page cannot be reached: {reason}") from error
        raise ToolError(f"The page redirects more than {MAX_REDIRECTS} times. Try another.")

    async def _visit(self, url: httpx.URL) -> Download | httpx.URL:
        """The page, or where it redirects to."""
        addresses = await self._checked_addresses(url)
        # A client for each hop, so that no cookie or connection passes between hosts.
        async with (
            httpx.AsyncClient(
                transport=self.transport,
                verify=tls_settings(),
                trust_env=False,
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            ) as client,
            aclosing(await _connect(client, url, addresses)) as response,
        ):
            if response.has_redirect_location:
                return url.join(response.headers["location"])
            if not response.is_success:
                raise ToolError(f"{url.host} answered with HTTP {response.status_code}.")
            declared = response.headers.get("content-type", "text/html")
            return Download(
                await read_body(response, self.max_bytes),
                declared.partition(";")[0].strip().lower(),
                response.charset_encoding and response.encoding,
            )

    async def _checked_addresses(self, url: httpx.URL) -> Sequence[str]:
        if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
            raise ToolError("Give a whole web address, starting with http:// or https://.")
        if url.userinfo:
            raise ToolError("Give an address with no user name or password in it.")
        try:
            addresses: Sequence[str] = [str(ip_address(url.host))]
        except ValueError:
            addresses = await self.resolver(url.raw_host.decode())
        if not addresses:
            raise ToolError(f"{url.host} has no address. Check its spelling.")
        if url.host in self.allow_hosts or all(is_public(ip_address(a)) for a in addresses):
            return addresses
        raise ToolError(f"{url.host} is not on the public internet. Only public pages can be read.")


async def _connect(
    client: httpx.AsyncClient, url: httpx.URL, addresses: Sequence[str]
) -> httpx.Response:
    """Try each IP address in turn. The host's name is still sent, and checked by TLS."""
    headers = {"Host": url.netloc.decode(), "Accept-Encoding": "identity", "User-Agent": "Topoloom"}
    first, *others = addresses
    request = client.build_request(
        "GET",
        url.copy_with(host=first),
        headers=headers,
        extensions={"sni_hostname": url.raw_host.decode()},
    )
    try:
        return await client.send(request, stream=True)
    except httpx.ConnectError, httpx.ConnectTimeout:
        if not others:
            raise
        return await _connect(client, url, others)

"""The page reader, on a fake resolver and a mock transport. No connection is ever attempted."""

import asyncio
import gzip
from ipaddress import IPv6Address, ip_address

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topoloom.workers.tools import read_page
from topoloom.workers.tools.fetching import is_public

pytestmark = pytest.mark.usefixtures("no_network")

PUBLIC, PUBLIC_V6 = "93.184.216.34", "2606:2800:220:1::1"
PRIVATE = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.1.2.3", "172.16.0.9", "192.168.7.7", "100.64.0.9"),
    *("169.254.7.7", "192.0.0.77", "198.18.0.1", "224.0.0.9", "240.0.0.1", "255.255.255.255"),
    *("::", "::1", "fe80::7", "fec0::7", "fd12::7", "ff0e::7", "::ffff:10.1.2.3", "::10.1.2.3"),
    *("64:ff9b::a01:203", "64:ff9b:1::7", "2002:a01:203::", "2001:0:a01:203::7"),
]
ARTICLE = """<html><head><script>track()</script></head><body><nav><a href="/">Menu</a></nav>
<article><h1>Looms</h1><p>A loom holds the warp threads under tension, so that the weft can be
passed between them. The café at the mill still has one, and it is worked on every market day by
whoever cares to learn how the shuttle flies.</p><p>Jacquard's version read its pattern from a chain
of punched cards, one card for each row of the cloth.</p></article></body></html>"""


class Web:
    """A pretend internet, which notes what is looked up and what is requested."""

    def __init__(self, respond=lambda request: httpx.Response(200, text="hello"), **names):
        self.respond, self.requests, self.lookups = respond, [], []
        self.names = {f"{name}.example": addresses for name, addresses in names.items()}

    async def resolve(self, host):
        self.lookups.append(host)
        if host == "missing.example":
            raise OSError("no such name")
        return self.names.get(host, [PUBLIC])

    def handle(self, request):
        self.requests.append(request)
        return self.respond(request)

    def reader(self, **options):
        transport = httpx.MockTransport(self.handle)
        return read_page(resolver=self.resolve, transport=transport, **options)


def redirect(target):
    return httpx.Response(302, headers={"location": target, "set-cookie": "who=me"})


def literal(address):
    return f"http://[{address}]/" if ":" in address else f"http://{address}/"


@pytest.mark.parametrize("address", PRIVATE)
def test_a_private_address_is_refused_however_it_is_reached(use, address):
    web = Web(inside=[address], mixed=[PUBLIC, address])
    for url in (literal(address), "http://inside.example/", "http://mixed.example/"):
        assert "not on the public internet" in use(web.reader(), url=url).text
    assert web.requests == []

    for target in (literal(address), "//inside.example/"):
        web = Web(lambda request, target=target: redirect(target), inside=[address])
        assert "not on the public" in use(web.reader(), url="http://site.example/").text
        assert [request.url.host for request in web.requests] == [PUBLIC]


@settings(derandomize=True)
@given(st.ip_addresses(v=4))
def test_wrapping_an_address_in_ipv6_never_makes_it_public(address):
    wrapped = [f"::ffff:{address}", f"::{address}", f"64:ff9b::{address}"]
    wrapped.append(IPv6Address(0x2002 << 112 | int(address) << 80))
    assert is_public(address) or not any(is_public(ip_address(each)) for each in wrapped)


@pytest.mark.parametrize("spelling", ["167838211", "0xa010203", "10.1.515"])
def test_a_numeric_spelling_is_judged_by_what_it_resolves_to(use, spelling):
    web = Web()
    web.names[spelling] = ["10.1.2.3"]
    assert use(web.reader(), url=f"http://{spelling}/").status == "error"
    assert web.requests == []


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_V6])
def test_the_request_goes_to_the_checked_address_under_the_hosts_name(use, address):
    web = Web(site=[address])
    assert use(web.reader(), url=" https://SITE.example:8443/a?b=c ").text == "hello"
    (request,) = web.requests
    assert (request.url.host, request.url.port, request.url.raw_path) == (address, 8443, b"/a?b=c")
    assert request.headers["host"] == "site.example:8443"
    assert request.extensions["sni_hostname"] == "site.example"
    assert web.lookups == ["site.example"]


def test_an_unreachable_address_gives_way_to_the_next(use):
    def respond(request):
        if request.url.host == PUBLIC_V6:
            raise httpx.ConnectError("no route")
        return httpx.Response(200, text="hello")

    assert use(Web(respond, site=[PUBLIC_V6, PUBLIC]).reader(), url="http://site.example").text == (
        "hello"
    )


@pytest.mark.parametrize(
    "url",
    [
        *("", "site.example", "file:///notes.txt", "ftp://site.example/", "http://", "http://[::"),
        *("http://me:pw@site.example/", "http://site.example:99999/", "http://missing.example/"),
        *("http://site.example/\r\nX: y", "http://\ud800/", "http://xn--/", "http://a:-1/"),
    ],
)
def test_what_is_not_a_web_address_is_never_requested(use, url):
    web = Web()
    assert use(web.reader(), url=url).status == "error"
    assert web.requests == []


def test_redirects_are_followed_by_name_and_carry_no_cookies(use):
    hops = {"/a": "b", "/b": "https://other.example/c"}
    web = Web(lambda r: redirect(hops[r.url.path]) if r.url.path in hops else httpx.Response(404))
    assert (
        "other.example answered with HTTP 404"
        in use(web.reader(), url="http://site.example/a").text
    )
    assert [r.headers["host"] for r in web.requests] == [*["site.example"] * 2, "other.example"]
    assert not any("cookie" in request.headers for request in web.requests)


@pytest.mark.parametrize(("target", "requests"), [("/again", 6), ("file:///notes.txt", 1)])
def test_endless_and_foreign_redirects_are_refused(use, target, requests):
    web = Web(lambda request: redirect(target))
    assert use(web.reader(), url="http://site.example/").status == "error"
    assert len(web.requests) == requests


def test_an_allowed_host_may_be_private_but_cannot_vouch_for_another(use):
    web = Web(
        lambda r: (
            redirect("//inside.example/") if r.url.path == "/go" else httpx.Response(200, text="hi")
        ),
        wiki=["10.1.2.3"],
        inside=["10.1.2.3"],
    )
    reader = web.reader(allow_hosts="Wiki.example")
    assert use(reader, url="http://wiki.example/").text == "hi"
    assert "not on the public" in use(reader, url="http://wiki.example/go").text


def test_an_endless_body_is_dropped_at_the_limit(use):
    sent = []

    async def endless():
        while True:
            sent.append(1)
            yield b"x" * 100

    web = Web(lambda request: httpx.Response(200, content=endless()))
    assert "larger than 1,000" in use(web.reader(max_bytes=1000), url="http://site.example/").text
    assert len(sent) == 11


def test_a_body_that_trickles_is_dropped_at_the_deadline(use):
    async def trickle():
        while True:
            await asyncio.sleep(0.01)
            yield b"x"

    web = Web(lambda request: httpx.Response(200, content=trickle()))
    assert "0.1 seconds" in use(web.reader(max_seconds=0.1), url="http://site.example/").text


def test_a_compressed_body_is_not_unpacked(use):
    packed, headers = gzip.compress(b"x" * 10**6), {"content-encoding": "gzip"}
    web = Web(lambda request: httpx.Response(200, stream=httpx.ByteStream(packed), headers=headers))
    assert "compressed" in use(web.reader(), url="http://site.example/").text
    assert web.requests[0].headers["accept-encoding"] == "identity"


@pytest.mark.parametrize(
    ("encoding", "declared"), [("utf-8", "text/html"), ("latin-1", "Text/HTML; charset=ISO-8859-1")]
)
def test_a_page_gives_its_main_text(use, encoding, declared):
    page = ARTICLE.encode(encoding)
    web = Web(lambda request: httpx.Response(200, content=page, headers={"content-type": declared}))
    text = use(web.reader(), url="http://site.example/").text
    assert "The café at the mill" in text
    assert "track()" not in text and "Menu" not in text


def test_a_long_page_is_read_in_parts(use):
    reader = Web(lambda request: httpx.Response(200, text="abcdefgh")).reader(max_chars=5)
    first, second = (use(reader, url="http://site.example/", start=n).text for n in (0, 5))
    assert first == "abcde\n[Cut at 5 of 8 characters. Go on with start=5.]"
    assert second == "fgh"

"""Opening the port, and serving on it."""

import socket

import uvicorn
from starlette.types import ASGIApp

from topoloom.errors import InputError
from topoloom.integrations.server.guard import is_loopback

# After Ctrl-C, requests have this long to finish. Then their runs are cancelled.
SHUTDOWN_SECONDS = 10
# Longer than clients keep an idle connection, so that we never close one as it is being reused.
KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int, *, has_key: bool) -> socket.socket:
    """A listening socket. Port 0 takes any free port."""
    if not has_key and not is_loopback(host):
        raise InputError(
            f"On {host!r}, anyone who can reach this machine could spend your money and read your "
            "runs. Set TOPOLOOM_API_KEY, or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # Connections inherit this. Without it, each reply's second packet waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until interrupted."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    uvicorn.Server(config).run([listener])

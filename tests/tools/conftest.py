import socket
from dataclasses import dataclass, field

import pytest
from langchain_core.messages import AIMessage

from topoloom.record import Attachment
from topoloom.workers.tools import base, media


@dataclass
class Host:
    """Stands in for a run: it holds attachments, and notes what tools ask of workers."""

    attachments: tuple = ()
    asked: list = field(default_factory=list)

    def attach(self, name, data):
        self.attachments += (Attachment.from_bytes(name, data),)

    async def ask(self, worker, messages):
        self.asked.append(messages[-1].content)
        return AIMessage("the worker's answer")


@pytest.fixture
def host(monkeypatch):
    host = Host()
    monkeypatch.setattr(base, "current_attachments", lambda: host.attachments)
    monkeypatch.setattr(media, "ask", lambda *asked: host.ask(*asked))
    return host


@pytest.fixture
def use():
    """Call a tool as an agent does, and give back its ToolMessage."""

    def use(tool, **args):
        return tool.invoke({"type": "tool_call", "id": "1", "name": tool.name, "args": args})

    return use


@pytest.fixture
def no_network(monkeypatch):
    """Stop any lookup or connection before it starts, and fail the test that tried."""
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        raise OSError("this test must not use the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts

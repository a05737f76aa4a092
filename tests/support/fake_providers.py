"""One loopback server that stands for every provider, behind each one's real client.

It keeps connections alive, and sends streams in chunks, as the real ones do.
"""

import json
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.support.fake_openai import ScriptedServer
from tests.support.wire_formats import FORMATS, Said
from topoloom import Worker

CLAUDE_ON_AWS = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
MODELS = {
    "openai": "openai:gpt-4o",
    "responses": "openai:gpt-4o",
    "azure": "azure_openai:gpt-4o",
    "anthropic": "anthropic:claude-sonnet-4-5",
    "gemini": "google_genai:gemini-2.0-flash",
    "converse": f"bedrock_converse:{CLAUDE_ON_AWS}",
    "bedrock": f"bedrock:{CLAUDE_ON_AWS}",
    "openrouter": "openrouter:openai/gpt-4o",
    "groq": "groq:llama-3.3-70b-versatile",
    "mistral": "mistralai:mistral-large-latest",
    "deepseek": "deepseek:deepseek-chat",
    "ollama": "ollama:llama3",
}
# Ways in which each provider ends a reply that is no answer, and the fault that each is.
CHAT_ENDINGS = {"length": "cut_off", "content_filter": "refused", "new_word": "unfinished"}
CLAUDE_ENDINGS = {"max_tokens": "cut_off", "refusal": "refused", "pause_turn": "unfinished"}
BAD_ENDINGS = {
    **dict.fromkeys(("openai", "azure", "groq"), CHAT_ENDINGS),
    **dict.fromkeys(("anthropic", "bedrock"), CLAUDE_ENDINGS),
    "responses": {"max_output_tokens": "cut_off", "content_filter": "refused"},
    "openrouter": CHAT_ENDINGS | {"error": "unfinished"},
    "deepseek": CHAT_ENDINGS | {"insufficient_system_resource": "unfinished"},
    "mistral": {"length": "cut_off", "model_length": "cut_off", "error": "unfinished"},
    "gemini": {"MAX_TOKENS": "cut_off", "SPII": "refused", "MALFORMED_FUNCTION_CALL": "unfinished"},
    "converse": {"max_tokens": "cut_off", "guardrail_intervened": "refused"},
    "ollama": {"length": "cut_off", "unload": "unfinished"},
}
# With credentials given, boto3 does not go looking for any.
AWS = {"region_name": "us-east-1", "aws_access_key_id": "id", "aws_secret_access_key": "made-up"}


@dataclass(frozen=True)
class Turn:
    """What the server does with one request.

    Attributes:
        cut: How many bytes of a stream are sent. Then the connection drops, unless `tidily`,
            when the body ends as it does behind a proxy that has lost its upstream.
    """

    said: Said = field(default_factory=Said)
    status: int = 200
    error: str = "No."
    headers: dict = field(default_factory=dict)
    delay: float = 0.0
    hang_up: bool = False
    cut: int | None = None
    tidily: bool = False


def says(*args, **fields):
    return Turn(Said(*args, **fields))


@dataclass(frozen=True)
class Seen:
    at: float
    body: dict
    headers: str
    port: int

    @property
    def text(self):
        return json.dumps(self.body)


class FakeProviders(ScriptedServer):
    def __init__(self):
        super().__init__(_Handler, lambda body: Turn())

    def worker(self, provider, model=None, name="model", settings=None, **more):
        address = {"base_url": f"http://127.0.0.1:{self.server_port}/{provider}"}
        own = {"responses": {"use_responses_api": True}, "converse": AWS, "bedrock": AWS}
        settings = own.get(provider, {}) | (settings or {})
        if provider == "azure":
            settings |= {"azure_endpoint": address.pop("base_url"), "api_version": "2025-04-01"}
            settings |= {"api_key": "made-up"}
        return Worker(name, model or MODELS[provider], settings=settings, **address, **more)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        heard = f"{self.path}\n{self.headers}"
        turn = self.server.next_act(Seen(time.monotonic(), body, heard, self.client_address[1]))
        time.sleep(turn.delay)
        wire, said = FORMATS[self.path.split("/")[1]], turn.said
        if turn.hang_up:
            self.close_connection = True
        elif turn.status != 200:
            self.send_whole(turn, *wire.error(turn.status, turn.error))
        elif body.get("stream") or "stream" in self.path:
            self.send_stream(turn, wire)
        else:
            counts = {"input": said.sent, "output": said.written}
            headers = {f"x-amzn-bedrock-{kind}-token-count": n for kind, n in counts.items()}
            self.send_whole(turn, wire.whole(said), headers if "/invoke" in self.path else {})

    def begin(self, turn, headers):
        self.send_response(turn.status)
        for name, value in (headers | turn.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_whole(self, turn, reply, headers):
        data = json.dumps(reply).encode()
        self.begin(
            turn, headers | {"Content-Type": "application/json", "Content-Length": len(data)}
        )
        self.close_connection = turn.cut is not None
        self.wfile.write(data[: turn.cut])

    def send_stream(self, turn, wire):
        self.begin(turn, {"Content-Type": wire.stream_type, "Transfer-Encoding": "chunked"})
        content, ending = wire.stream(turn.said)
        left = 2**62 if turn.cut is None else turn.cut
        for frame in [*content, *ending]:
            if piece := frame[:left]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                left -= len(piece)
        if turn.cut is None or turn.tidily:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

import os
import socket
import subprocess
import sys
import time

import pytest

from tests.engine.kit import one_step
from tests.support.services import free_port
from topoloom import Worker
from topoloom.workers.local.loading import MAX_HUB_TIMEOUT_SECONDS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def url():
    port = free_port()
    command = ["serve", "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    # The server downloads its model without Topoloom's loader, which limits this timeout.
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": str(MAX_HUB_TIMEOUT_SECONDS)}
    with subprocess.Popen(
        [sys.executable, "-m", "transformers.cli.transformers", *command], env=environment
    ) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.models
def test_a_real_server_is_billed_alike_streamed_and_not_and_obeys_the_limit(url):
    def graph(limit):
        settings = {"price": (1, 2), "settings": {"temperature": 0}, "legacy_max_tokens": True}
        return one_step(
            Worker("smol", f"openai:{MODEL}", base_url=url, max_output_tokens=limit, **settings)
        )

    question = "What is the capital of France?"
    plain = graph(60).run(question, budget_usd=0.01)
    *_, last = graph(60).stream(question, budget_usd=0.01)
    assert "Paris" in plain.answer and last.run.answer == plain.answer
    assert last.run.cost_usd == plain.cost_usd > 0 and not plain.calls[0].estimated
    short = graph(2).run(question, budget_usd=0.01)
    assert short.status == "failed" and "cut off" in short.error

"""A first download works under timeouts too large for the Hugging Face client."""

import os
import subprocess
import sys

import pytest
from starlette.responses import Response

from tests.support.services import serving

LOADERS = {
    "chat model": "from topoloom.workers.local import LocalChatModel\n"
    "LocalChatModel(model='test/missing').load()",
    "encoder": "from topoloom.policies.neural.encoders import load_encoder\n"
    "load_encoder('test/missing')",
}


@pytest.mark.parametrize("script", LOADERS.values(), ids=LOADERS)
def test_a_request_reaches_the_hub_under_a_huge_timeout(script, tmp_path):
    paths = []

    async def empty_hub(scope, receive, send):
        if scope["type"] == "http":
            paths.append(scope["path"])
            # The timeout overflows only while connecting, so no connection may be reused.
            headers = {"X-Error-Code": "RepoNotFound", "Connection": "close"}
            await Response(status_code=404, headers=headers)(scope, receive, send)

    with serving(empty_hub) as url:
        environment = os.environ | {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_ETAG_TIMEOUT": "1500000000",
            "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
        }
        command = [sys.executable, "-c", script]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "/test/missing/resolve/main/config.json" in paths
    assert "InputError: Cannot load" in process.stderr

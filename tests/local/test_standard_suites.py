"""LangChain's own suites for chat models.

The tests that judge what a reply says run on SmolLM2. Those that judge only its form run on a tiny
model, which is a hundred times quicker.
"""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

from topoloom.workers.local import LocalChatModel

NEEDS_SENSE = {
    "test_tool_calling",
    "test_tool_calling_async",
    "test_bind_runnables_as_tools",
    "test_tool_calling_with_no_arguments",
    "test_agent_loop",
    "test_unicode_tool_call_integration",
}


class Settings:
    chat_model_class = LocalChatModel
    supports_model_override = False

    @property
    def standard_chat_model_params(self):
        """A local model has no key, timeout or retries to be given."""
        return {"temperature": 0, "stop": []}


class TestUnit(Settings, ChatModelUnitTests):
    @property
    def chat_model_params(self):
        return {"model": "never-loaded"}


@pytest.mark.models
class TestIntegration(Settings, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def choose_model(self, request, terse):
        real = request.node.originalname in NEEDS_SENSE
        self.name = "HuggingFaceTB/SmolLM2-360M-Instruct" if real else terse

    @property
    def chat_model_params(self):
        return {"model": self.name, "max_tokens": 120}

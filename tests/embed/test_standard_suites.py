"""LangChain's own suites, on a team whose one model is a fake that reads what they ask of it."""

import json
import re

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests, ToolsIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests, ToolsUnitTests

from tests.engine.kit import one_step, say
from tests.support.fake_openai import Act, tool_call
from topoloom.integrations.chat_model import TeamChatModel
from topoloom.integrations.tool import TeamTool

VALUES = {"input": 3, "answer_style": "pirate"}


def obliging(body):
    messages = body["messages"]
    if body.get("tools") and messages[-1]["role"] != "tool":
        function = body["tools"][0]["function"]
        names = function["parameters"].get("properties", {})
        said = str(messages[-1]["content"])
        return tool_call(function["name"], **{name: VALUES.get(name, said) for name in names})
    if schema := re.search(r"fitting this schema:\n(.*)", str(messages[-1]["content"])):
        return Act(json.dumps(dict.fromkeys(json.loads(schema[1])["properties"], "text")))
    return Act("Hello there.")


class ChatSettings:
    chat_model_class = TeamChatModel
    supports_model_override = False

    @pytest.fixture(autouse=True)
    def make_team(self, server):
        server.default = obliging
        self.team = one_step(server.worker())

    @property
    def chat_model_params(self):
        return {"team": self.team}

    @property
    def standard_chat_model_params(self):
        """Keys, timeouts, retries and sampling belong to each worker."""
        return {"stop": []}


class TestChatUnit(ChatSettings, ChatModelUnitTests):
    pass


class TestChatIntegration(ChatSettings, ChatModelIntegrationTests):
    pass


class ToolSettings:
    tool_constructor = TeamTool

    @property
    def tool_constructor_params(self):
        return {"name": "team", "description": "Answers.", "team": one_step(say("yes"))}

    @property
    def tool_invoke_params_example(self):
        return {"input": "Is it so?"}


class TestToolUnit(ToolSettings, ToolsUnitTests):
    pass


class TestToolIntegration(ToolSettings, ToolsIntegrationTests):
    pass

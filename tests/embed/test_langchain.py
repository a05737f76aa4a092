import base64
import sys
import textwrap

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.prompts import PromptTemplate
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.engine.kit import DIME, FULL, one_step, side_by_side
from tests.routing import world
from tests.support.fake_openai import Act, agreeable, tool_call
from topoloom import InputError, Run, RunError, Worker
from topoloom.engine import OverBudget
from topoloom.integrations.middleware import BudgetMiddleware, RouterMiddleware
from topoloom.training import record, train

ANSWER = "echo: <echo: Notes: q>"
CALL = {"type": "tool_call", "id": "1", "name": "team", "args": {"input": "q"}}


def client(server):
    return ChatOpenAI(model="fake", base_url=server.url, api_key="none", max_retries=0)


async def test_a_runnable_in_a_pipe(team):
    chain = PromptTemplate.from_template("{x}") | team.as_runnable() | str.upper
    assert chain.invoke({"x": "q"}) == await chain.ainvoke({"x": "q"}) == ANSWER.upper()
    assert team.as_runnable().batch(["q", "r"]) == [ANSWER, ANSWER.replace("q", "r")]
    pieces = [*team.as_runnable().stream("q")]
    assert len(pieces) > 1 and "".join(pieces) == ANSWER


def test_a_tracer_sees_each_step_under_the_run(team):
    tracer = RunCollectorCallbackHandler()
    team.as_runnable().invoke("q", {"callbacks": [tracer], "tags": ["mine"]})

    def walk(run):
        return [run, *(below for child in run.child_runs for below in walk(child))]

    (root,) = tracer.traced_runs
    steps = [run for run in walk(root) if run.name in ("notes", "final")]
    calls = [run for step in steps for run in walk(step) if run.run_type in ("llm", "chat_model")]
    assert len(steps) == len(calls) == 2 and all("mine" in call.tags for call in calls)


def test_an_unfinished_run_never_looks_like_an_answer(team, server):
    server.default = lambda body: Act(status=401)
    for surface in (team.as_runnable(), team.as_chat_model()):
        with pytest.raises(RunError, match="API key"):
            surface.invoke("q")
        with pytest.raises(RunError, match="API key"):
            [*surface.stream("q")]
    message = team.as_tool("team").invoke(CALL)
    assert message.status == "error" and "did not finish" in message.text


async def test_a_tool_gives_the_answer_and_the_record(team):
    for message in (team.as_tool("team").invoke(CALL), await team.as_tool("team").ainvoke(CALL)):
        assert (message.status, message.text) == ("success", ANSWER)
        assert len(Run.model_validate(message.artifact).calls) == 2


def test_a_chat_model_passes_on_the_history_the_system_prompt_and_a_picture(team, server):
    server.default = lambda body: Act("ok")
    data = base64.b64encode(b"pixels").decode()
    image = {"type": "image", "base64": data, "mime_type": "image/png"}
    chat = [SystemMessage("Be terse."), HumanMessage("I am in Oslo."), AIMessage("Noted.")]
    team.as_chat_model().invoke([*chat, HumanMessage([{"type": "text", "text": "q"}, image])])
    sent = str(server.seen[0].prompt)
    assert all(part in sent for part in ("Be terse.", "Oslo", "Noted.", "Notes: q", data))


async def test_a_chat_model_streams_the_final_answer_alone_and_counts_usage_once(team):
    with get_usage_metadata_callback() as meter:
        first, *rest = [chunk async for chunk in team.as_chat_model().astream("q")]
    whole = sum(rest, first)
    assert (whole.text, whole.usage_metadata["total_tokens"]) == (ANSWER, 30) and len(rest) > 1
    assert [usage["total_tokens"] for usage in meter.usage_metadata.values()] == [30]


def test_a_stop_sequence_cuts_a_stream_as_it_cuts_a_reply(team):
    model = team.as_chat_model()
    for size in range(1, len(ANSWER)):
        stop = [ANSWER[size : size + 3]]
        streamed = "".join(chunk.text for chunk in model.stream("q", stop=stop))
        assert streamed == ANSWER.partition(stop[0])[0]


class City(BaseModel):
    name: str


def test_structured_output_is_restated_only_if_it_does_not_fit(team, server):
    model = team.as_chat_model().with_structured_output(City)
    server.script.extend([Act(), Act('```json\n{"name": "Oslo"}\n```')])
    assert (model.invoke("q"), len(server.seen)) == (City(name="Oslo"), 2)
    server.script.extend([Act(), Act("It is Bergen."), tool_call("answer", name="Bergen")])
    assert model.invoke("q") == City(name="Bergen")
    server.script.extend([Act(), Act("It is Bergen."), tool_call("answer", town="Bergen")])
    with pytest.raises(RunError, match="does not fit"):
        model.invoke("q")


def stock(product: str) -> str:
    """Count a product."""
    return "twelve"


async def test_a_chat_model_drives_an_agent(team, server):
    server.default = agreeable
    agent = create_agent(team.as_chat_model(), tools=[stock])
    for result in (agent.invoke({"messages": "q"}), await agent.ainvoke({"messages": "q"})):
        assert [message.type for message in result["messages"]] == ["human", "ai", "tool", "ai"]
        assert "twelve" in result["messages"][-1].text


def test_an_agent_is_a_worker_and_its_calls_are_charged(server):
    server.default = agreeable
    agent = Worker("agent", create_agent(client(server), tools=[stock]), price=(1, 2))
    run = one_step(agent).run("q")
    assert (run.answer, run.calls[0].input_tokens) == ("echo: twelve", 20)


def test_a_compiled_graph_is_a_worker(team):
    assert one_step(team.compile()).run("q").answer == ANSWER


async def test_mcp_tools_are_a_worker_s_tools(server, tmp_path):
    source = """
        from mcp.server.fastmcp import FastMCP

        app = FastMCP("shout")
        app.tool("shout", description="Shouts.")(lambda text: text.upper())
        app.run()
    """
    (tmp_path / "shout.py").write_text(textwrap.dedent(source))
    stdio = {"transport": "stdio", "command": sys.executable, "args": [str(tmp_path / "shout.py")]}
    server.default = agreeable
    worker = server.worker(tools=await MultiServerMCPClient({"shout": stdio}).get_tools())
    assert (await one_step(worker).arun("quiet")).answer == "echo: QUIET"


@pytest.mark.parametrize("is_async", [False, True])
async def test_the_budget_middleware_also_caps_the_runs_in_tools(server, is_async):
    asks = Act(**vars(tool_call("team", input="q")) | {"usage": FULL.usage})
    server.default = lambda body: asks if body.get("tools") else FULL
    tool = side_by_side(server.worker(**DIME), 9).as_tool("team")
    cap = BudgetMiddleware(0.45, prices={"fake": DIME["price"]}, max_output_tokens=100)
    agent = create_agent(client(server), tools=[tool], middleware=[cap])
    with pytest.raises(OverBudget):
        await agent.ainvoke({"messages": "q"}) if is_async else agent.invoke({"messages": "q"})
    assert len(server.seen) == 4


def test_the_budget_middleware_refuses_an_unpriced_model_and_reports_a_priced_one(server):
    server.default = lambda body: FULL
    with pytest.raises(InputError, match="no known price"):
        create_agent(client(server), middleware=[BudgetMiddleware(1)]).invoke({"messages": "q"})
    cap = BudgetMiddleware(0.1, prices={"fake": DIME["price"]}, max_output_tokens=100)
    agent = create_agent(client(server), middleware=[cap])
    assert [agent.invoke({"messages": "q"})["cost_usd"] for _ in range(2)] == [0.1, 0.1]


@pytest.mark.pyg
async def test_a_trained_router_picks_an_agent_s_model(server, tmp_path):
    recording = record(world.tasks(200), world.pool(), tmp_path)
    router = train("evolve-router", recording, encoder="hashing")
    picker = RouterMiddleware(router, [server.worker(name, name) for name in world.PRICES])
    agent = create_agent(client(server), middleware=[picker])
    agent.invoke({"messages": "Solve this geometry problem: 900"})
    await agent.ainvoke({"messages": "Solve this algebra problem: 900"})
    assert [seen.body["model"] for seen in server.seen] == ["owl", "cat"]

    wrong_way_round = [BudgetMiddleware(1, prices={"fake": (1, 1)}), picker]
    with pytest.raises(InputError, match="List it after"):
        create_agent(client(server), middleware=wrong_way_round).invoke({"messages": "q"})

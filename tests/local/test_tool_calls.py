"""The grammar, and not the model's skill, makes a call well formed: these models are random."""

from typing import Literal

import pytest
import transformers
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from pydantic import BaseModel, Field

from topoloom import Graph, Worker
from topoloom.errors import InputError
from topoloom.workers.local import LocalChatModel
from topoloom.workers.local.conversation import as_conversation


class Thread(BaseModel):
    colour: Literal["red", 'a "grey"', "écru"]
    ply: int = Field(ge=1, le=4)


class Cloth(BaseModel):
    """A piece of cloth."""

    warp: Thread
    weft: list[Thread] = Field(min_length=1, max_length=2)


@tool
def dye(colour: Literal["red", "blue"]) -> str:
    """Dye the yarn."""
    return f"now {colour}"


@tool
def rinse() -> str:
    """Rinse the yarn."""
    return "rinsed"


@pytest.fixture
def keen(tiny):
    """A model that opens a brace whenever it may, and otherwise ends its reply when it may."""
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny["llama"]).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny["llama"])

    def lean(module, args, logits):
        logits[..., tokenizer.convert_tokens_to_ids("{")] += 200
        logits[..., tokenizer.eos_token_id] += 100

    model.lm_head.register_forward_hook(lean)
    return LocalChatModel.wrap(model, tokenizer, max_tokens=60)


def test_structured_output_always_fits_a_nested_schema(tiny):
    chat = LocalChatModel(model=tiny["llama"], temperature=2)
    cloths = chat.with_structured_output(Cloth).batch(["weave"] * 8)
    assert all(isinstance(cloth, Cloth) for cloth in cloths)
    assert len({cloth.model_dump_json() for cloth in cloths}) > 1


@pytest.mark.parametrize(
    ("choice", "names"), [("any", {"dye", "rinse"}), ("dye", {"dye"}), ("rinse", {"rinse"})]
)
async def test_a_required_call_names_an_allowed_tool_and_can_be_run(tiny, choice, names):
    chat = LocalChatModel(model=tiny["llama"], temperature=50).bind_tools(
        [dye, rinse], tool_choice=choice
    )
    calls = [(await chat.ainvoke("go", seed=seed)).tool_calls[0] for seed in range(6)]
    assert {call["name"] for call in calls} == names
    for call in calls:
        result = {"dye": dye, "rinse": rinse}[call["name"]].invoke(call)
        assert result.text in ("now red", "now blue", "rinsed")


def test_a_free_choice_streams_an_answer_but_holds_a_call_back(tiny, keen):
    chunks = list(LocalChatModel(model=tiny["llama"], max_tokens=9).bind_tools([dye]).stream("go"))
    assert len(chunks) > 1 and not any(chunk.tool_calls for chunk in chunks)
    (chunk,) = keen.bind_tools([rinse]).stream("go")
    assert (chunk.text, chunk.tool_calls[0]["name"]) == ("", "rinse")


def test_half_a_call_is_never_offered_for_running(keen):
    reply = keen.bind_tools([dye]).invoke("go", max_tokens=42)
    assert reply.text.startswith('{"name": "dye", "arguments": {"colour": "')
    assert (reply.tool_calls, reply.response_metadata["finish_reason"]) == ([], "length")


def test_choosing_no_tool_or_an_unknown_one(keen):
    assert keen.bind_tools([dye], tool_choice="none").invoke("go", max_tokens=2).text == "{{"
    with pytest.raises(InputError, match="Did you mean 'dye'"):
        keen.bind_tools([dye], tool_choice="die").invoke("go")


def test_a_local_worker_uses_its_tools_in_a_run(keen):
    graph = Graph()
    graph.finish(graph.call("wash", Worker("washer", keen, tools=[rinse], max_tool_rounds=2), "Go"))
    result = graph.run("yarn").results[0]
    assert [(call.name, call.output) for call in result.tool_calls] == [("rinse", "rinsed")] * 2


def test_a_tool_history_becomes_turns_that_any_template_accepts():
    calls = [{"name": "dye", "args": {"colour": "red"}, "id": "1"}]
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Dye it."),
        AIMessage("", tool_calls=calls),
        ToolMessage("no dye left", tool_call_id="1", status="error"),
        HumanMessage([{"type": "text", "text": "Well?"}]),
    ]
    assert [tuple(turn.values()) for turn in as_conversation(messages, "Tools: dye.")] == [
        ("system", "Be brief.\n\nTools: dye."),
        ("user", "Dye it."),
        ("assistant", '{"name": "dye", "arguments": {"colour": "red"}}'),
        ("user", "The tool failed: no dye left\n\nWell?"),
    ]

import pytest

from topoloom.errors import InputError
from topoloom.workers import Worker
from topoloom.workers.tools import tools_by_name
from topoloom.workers.tools.base import ToolError

CAPABILITIES = {
    "python": "code",
    "read_page": "web",
    "read_document": "file",
    "analyze_image": "image",
    "analyze_audio": "audio",
    "analyze_video": "video",
}


def test_a_worker_is_capable_of_what_its_named_tools_are():
    worker = Worker("all", lambda request: "", tools=tools_by_name(CAPABILITIES))
    assert dict(zip(worker.info.tools, worker.info.capabilities, strict=True)) == CAPABILITIES


@pytest.mark.parametrize(("name", "hint"), [("pyton", "Did you mean 'python'"), (7, "Choose from")])
def test_an_unknown_name_is_refused_with_a_hint(name, hint):
    with pytest.raises(InputError, match=hint):
        tools_by_name(["read_page", name])


async def test_a_tool_works_sync_and_async_inside_a_running_loop():
    (tool,) = tools_by_name("python")
    assert tool.invoke({"code": "6 * 7"}) == await tool.ainvoke({"code": "6 * 7"}) == "42"


async def test_a_failure_is_a_message_to_a_model_and_an_exception_to_code():
    (tool,), arguments = tools_by_name("python"), {"code": "1 / 0"}
    call = {"type": "tool_call", "id": "1", "name": "python", "args": arguments}
    assert tool.invoke(call).status == (await tool.ainvoke(call)).status == "error"
    with pytest.raises(ToolError, match="ZeroDivisionError"):
        tool.invoke(arguments)
    with pytest.raises(ToolError, match="ZeroDivisionError"):
        await tool.ainvoke(arguments)

"""A team as a LangChain tool."""

from typing import Any, Literal

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import merge_configs
from langchain_core.tools import ArgsSchema, BaseTool
from langgraph.constants import TAG_NOSTREAM
from pydantic import BaseModel, Field, InstanceOf

from topoloom.engine import Team
from topoloom.engine.options import read_input
from topoloom.errors import InputError
from topoloom.loops import run_sync
from topoloom.nodes import as_text
from topoloom.record import Run


class TeamInput(BaseModel):
    input: str = Field(description="The question or task, in full. The team sees nothing else.")


def input_schema(team: Team) -> dict[str, Any]:
    """The JSON schema of a graph's declared input, or an empty one."""
    kind = team.program().input_type
    return kind.json_schema() if kind else {}


def tool_arguments(team: Team) -> ArgsSchema:
    """A declared input's own fields or, if it has none, one argument named `input`."""
    schema = input_schema(team)
    if not schema or "properties" in schema:
        return schema or TeamInput
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {"type": "object", "properties": {"input": schema}, "required": ["input"], **definitions}


class TeamTool(BaseTool):
    """The agent reads the answer. The message's artifact is the run's record, as JSON data."""

    team: InstanceOf[Team] = Field(exclude=True)
    options: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    args_schema: ArgsSchema = TeamInput
    response_format: Literal["content_and_artifact"] = "content_and_artifact"

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return _with_status(super().run(*args, **kwargs))

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        return _with_status(await super().arun(*args, **kwargs))

    def _run(self, /, *text: str, **fields: Any) -> tuple[str, dict[str, Any]]:
        return run_sync(self._arun(*text, **fields))

    async def _arun(self, /, *text: str, **fields: Any) -> tuple[str, dict[str, Any]]:
        has_fields = "properties" in input_schema(self.team)
        input = text[0] if text else fields if has_fields else fields.get("input")
        # The team's answer is the tool's result, and must not stream as the agent's own words.
        config = merge_configs(
            ensure_config(), self.options.get("config"), {"tags": [TAG_NOSTREAM]}
        )
        options: dict[str, Any] = self.options | {"config": config}
        try:
            input = read_input(input, self.team.program().input_type)
        except InputError as error:  # the agent is told, and can send it again
            return str(error), {}
        run = await self.team.arun(input, **options)
        return _report(run), run.model_dump(mode="json")


def _report(run: Run) -> str:
    if run.status == "answered":
        return as_text(run.answer)
    report = f"The team did not finish: its run is {run.status}. {run.error or ''}".strip()
    if run.answer is None:
        return report
    return f"{report}\n\nIts last draft, which may be wrong:\n{as_text(run.answer)}"


def _with_status(result: Any) -> Any:
    # LangChain's own way to an error status is an exception, which would drop the artifact.
    if isinstance(result, ToolMessage) and (result.artifact or {}).get("status") != "answered":
        result.status = "error"
    return result

"""The request that a step's worker is sent, and its text."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.tools import BaseTool
from pydantic import TypeAdapter

from topoloom.engine.run.context import Context
from topoloom.nodes import ActiveNode, Condition, as_json, as_text, template
from topoloom.record import StepResult
from topoloom.record.run import FAILED
from topoloom.workers import Request, Worker
from topoloom.workers.providers.structured import is_closed
from topoloom.workers.request import chat, on_demand

VERDICT_FORMAT = "Begin your reply with PASS or FAIL. After FAIL, say what must change."
LAST_ANSWER, SENT_BACK = "Your last answer", "Why it was sent back"


class Given(NamedTuple):
    """What one attempt is given, beside the results that it reads.

    Attributes:
        feedback: Why a verifier sent the loop back.
        addressed: The feedback is about this step's work, so its prompt says so.
        rejected: Its own last output, in that case.
        item: Its item of a fan-out.
        state: In a round of a `repeat`, the state, alone in a tuple. It stands for the input.
    """

    feedback: str = ""
    addressed: bool = False
    rejected: Any = None
    item: Any = None
    state: tuple[Any, ...] = ()


def compose(
    context: Context, node: ActiveNode, read: Mapping[str, StepResult], given: Given
) -> Request:
    """A step's request. Its prompt is the filled-in instruction, then whatever that left out."""
    run, over = context.log.header, node.over if node.kind != "verify" else None
    input, item, feedback = given.state[0] if given.state else run.input, given.item, given.feedback
    inputs = {step: read[step] for step in node.inputs if read[step].usable}
    outputs = {step: result.output for step, result in inputs.items()}
    errors = _errors(node.when, read) if node.when else {}
    instruction, mentioned = "", set[str]()
    if node.instruction:
        values: dict[str, Any] = dict.fromkeys(node.inputs) | outputs
        built_in = (input, run.context, as_json(item), feedback)
        values |= zip(template.BUILT_IN_FIELDS, built_in, strict=True)
        if node.when:
            values.setdefault(template.ERRORS, dict.fromkeys(node.when.steps) | errors)
        instruction = template.render(node.instruction, values)
        mentioned = {template.split_field(f, values)[0] for f in template.fields(node.instruction)}

    text = context.journal.as_text
    sections: list[tuple[str, str]] = []
    if given.state and node.kind != "verify":
        sections += [] if "input" in mentioned else [("Input", text(input))]
    elif not mentioned and not node.inputs:
        sections.append(("Input", text(input)))
    shows_input = bool(sections) or "input" in mentioned
    if over and "item" not in mentioned:
        sections.append(("Item", as_text(as_json(item))))
    for step, result in inputs.items():
        if step == over or (step in mentioned and not _is_shadowed(context, step)):
            continue
        if node.kind == "verify" and step == node.of:
            sections += [("Task", _task(result.prompt))] if result.prompt else []
            sections.append(("Result to check", text(result.output)))
        else:
            sections.append((step, text(result.output)))
    alone = not instruction and len(sections) == 1
    parts = [sections[0][1]] if alone else [instruction, *(section(*each) for each in sections)]

    # A child run of its own inherits the context, so it is not folded into that run's input.
    inherits = node.kind == "recurse" or node.kind == "repeat"
    if run.context and shows_input and "context" not in mentioned and not inherits:
        parts.insert(0, run.context)
    if node.kind == "verify":
        parts.append(VERDICT_FORMAT)
    elif given.addressed and "feedback" not in mentioned:
        if given.rejected is not None:
            parts.append(section(LAST_ANSWER, as_text(given.rejected)))
        parts.append(section(SENT_BACK, feedback))

    if over and over not in node.needs:
        del outputs[over]
    history: tuple[BaseMessage, ...] = ()
    # A policy's plan does not ask for the conversation, so that goes wherever the question does.
    by_policy = shows_input and not context.program.is_graph
    if context.history and node.kind != "verify" and (node.history or by_policy):
        history = tuple(convert_to_messages(context.history))
    return Request(
        input=input,
        context=run.context,
        instruction=instruction,
        inputs=outputs,
        item=item,
        feedback=feedback,
        attempt=context.key.attempt,
        attachments=context.attachments,
        max_output_tokens=None if node.kind == "verify" else node.max_output_tokens,
        prompt="\n\n".join(filter(None, parts)),
        errors=errors,
        history=history,
        deps=context.deps,
    )


def _errors(when: Condition, read: Mapping[str, StepResult]) -> dict[str, str]:
    tested = (read[step] for step in when.steps)
    return {
        each.step: each.verdict.feedback if each.verdict else each.error or ""
        for each in tested
        if each.status in FAILED or each.status == "unverified"
    }


def _is_shadowed(context: Context, step: str) -> bool:
    """Whether a template that names this step means a built-in field instead."""
    return step in template.BUILT_IN_FIELDS and getattr(context.node(step), "kind", "") != "pick"


def with_edit(request: Request, node: ActiveNode, value: Any) -> Request:
    """The request with a person's prompt. If the prompt was just one input, that input changes."""
    changes: dict[str, Any] = {"instruction": as_text(value), "prompt": as_text(value)}
    if not request.instruction and getattr(node, "over", None):
        changes["item"] = value
    elif not request.instruction and len(request.inputs) == 1:
        changes["inputs"] = dict.fromkeys(request.inputs, value)
    elif not request.instruction and not request.inputs:
        changes["input"] = value
    return dataclasses.replace(request, **changes)


def tools_of(worker: Worker, node: ActiveNode) -> tuple[BaseTool, ...]:
    """The worker's tools that this step allows."""
    allowed = node.tools if node.kind == "call" else None
    return tuple(tool for tool in worker.tools if allowed is None or tool.name in allowed)


def addressed_to(
    worker: Worker,
    request: Request,
    node: ActiveNode,
    output: TypeAdapter[Any] | None,
    tools: tuple[BaseTool, ...],
) -> Request:
    """The request as messages, with this worker's role and the attachments that it can read."""
    prompt, role, schema = request.prompt, (node.kind == "call" and node.role) or worker.role, None
    if output is not None and worker.kind != "function":
        prompt = f"{prompt}\n\n{format_request(output)}"
        # Some providers use no tools while they are held to a schema.
        if worker.provider.structured_output and not tools and is_closed(output.json_schema()):
            schema = output.json_schema()
    if tools and request.attachments:
        prompt += "\n\n## Attached files\n" + "\n".join(each.name for each in request.attachments)
    media = [each for each in request.attachments if each.modality in worker.capabilities]
    if tools or prompt is not request.prompt:
        request = dataclasses.replace(request, prompt=prompt, tools=tools, output_schema=schema)
    # Most functions never read the messages, and making them is a fifth of such a step's cost.
    history = request.history
    return on_demand(request, messages=lambda: _after(history, chat(prompt, role, media)))


def _after(
    history: Sequence[BaseMessage], messages: Sequence[BaseMessage]
) -> tuple[BaseMessage, ...]:
    return (*messages[:-1], *history, messages[-1])


def format_request(output: TypeAdapter[Any]) -> str:
    """What a model is told so that its reply fits an output type."""
    return f"Reply with JSON alone, fitting this schema:\n{json.dumps(output.json_schema())}"


def _task(prompt: str) -> str:
    """A step's prompt without what it was told on a retry, which is not meant for a verifier."""
    task, was_retry, _ = prompt.rpartition("\n\n" + section(SENT_BACK, ""))
    return task.rsplit("\n\n" + section(LAST_ANSWER, ""), 1)[0] if was_retry else prompt


def section(title: str, text: str) -> str:
    return f"## {title}\n{text}"

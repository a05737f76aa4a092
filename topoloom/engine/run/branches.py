"""Whether a step's condition holds."""

from collections.abc import Mapping

from topoloom.engine.calls import replies
from topoloom.engine.run.context import Context
from topoloom.nodes import Condition
from topoloom.nodes.fields import look_up
from topoloom.nodes.typed import field_of
from topoloom.record import StepResult
from topoloom.record.run import FAILED


def evaluate(
    context: Context, when: Condition, read: Mapping[str, StepResult]
) -> bool | StepResult:
    """True, false, or the failed result for want of which there is no telling."""
    if when.test == "not":
        holds = evaluate(context, when.parts[0], read)
        return not holds if isinstance(holds, bool) else holds
    if not when.parts:
        return _test(context, when, read[when.step])
    # One false part settles an `and`, and one true part an `or`, whatever else has failed.
    settles, unknown = when.test == "or", None
    for part in when.parts:
        if (holds := evaluate(context, part, read)) is settles:
            return settles
        if unknown is None and isinstance(holds, StepResult):
            unknown = holds
    return unknown or not settles


def handled(when: Condition | None, read: Mapping[str, StepResult]) -> set[str]:
    """The failed steps that a condition asks about, and so lets its step go on without."""
    tests = (test for test in when.tests() if test.test in ("passed", "failed")) if when else ()
    return {test.step for test in tests if _failed(read[test.step])}


def _failed(result: StepResult) -> bool:
    return result.status in FAILED or result.status == "unverified"


def _test(context: Context, test: Condition, result: StepResult) -> bool | StepResult:
    if test.test == "failed":
        return _failed(result)
    if test.test == "passed":
        return result.usable and not _failed(result)
    if test.test == "skipped":
        return result if result.status == "blocked" else result.status == "skipped"
    if not result.usable:
        return result if result.status in FAILED else False
    stored = look_up(test.step, result.output, test.path)
    if test.test == "equals":
        return replies.same(stored, test.value)
    value = field_of(context.typed(test.step, result.output), test.path, stored)
    return bool(context.program.functions[test.value](value))

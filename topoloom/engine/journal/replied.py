"""A paused run's record, with the replies that were stored after it paused."""

from collections.abc import Mapping

from topoloom.record import Approval, Reply, Run, StepResult, Turn


def with_replies(run: Run, replies: Mapping[str, Reply]) -> Run:
    def answered(approval: Approval | None) -> Approval | None:
        if approval is None or approval.reply:
            return approval
        return approval.model_copy(update={"reply": replies.get(approval.id)})

    def in_result(result: StepResult) -> StepResult:
        child = result.child and with_replies(result.child, replies)
        asked = tuple(map(answered, result.asked))
        changes = {"approval": answered(result.approval), "asked": asked, "child": child}
        return result.model_copy(update=changes)

    def in_turn(turn: Turn) -> Turn:
        results = tuple(map(in_result, turn.results))
        return turn.model_copy(update={"approval": answered(turn.approval), "results": results})

    return run.model_copy(update={"turns": tuple(map(in_turn, run.turns))})

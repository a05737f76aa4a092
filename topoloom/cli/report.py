"""How the commands print a run."""

import json
import re
import sys

from topoloom.nodes import as_text
from topoloom.record import Run
from topoloom.record.parts import settled, total_cost
from topoloom.viz.style import count

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    """Text that a terminal will show, and not obey."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def cost(run: Run) -> str:
    spent = f"${total_cost(calls := settled(run.calls)):.4f}"
    if len(calls) < len(run.calls):
        spent += f" and ${run.cost_usd - total_cost(calls):.4f} reserved"
    if not all(call.priced for call in calls):
        return f"{spent} plus unpriced calls"
    estimated = any(call.estimated and call.cost_usd for call in calls)
    return spent + (" (part estimated)" if estimated else "")


def print_outcome(run: Run, *, as_json: bool) -> None:
    """The answer, or the whole record, on standard output; all else on standard error."""
    if as_json:
        print(run.to_json())
        return
    if run.answer is not None:
        print(plain(as_text(run.answer)))
    lines = [f"{run.status}: {count(len(run.calls), 'call')}, {cost(run)}, run {run.id}", run.error]
    for approval in run.approvals:
        value = approval.value
        shown = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
        lines.append(f"\nApproval {approval.id!r} waits on this {approval.subject}:\n{shown}")
    if run.approvals:
        lines.append("\nReply with `topoloom runs approve`, `edit` or `reject`, then run it again.")
    print(plain("\n".join(filter(None, lines))), file=sys.stderr)

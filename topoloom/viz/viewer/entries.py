"""What the viewer's panel says of a run, an attempt, a decision and a card of the gallery."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from topoloom.nodes import Node, as_json, as_text
from topoloom.record import Approval, Call, Choice, EdgeChoice, Run, StepResult, Turn
from topoloom.record.parts import address, settled, total_cost
from topoloom.record.topology import address_name
from topoloom.record.topology_trace import Address, ran
from topoloom.viz.style import calls_of, count, dollars, duration, percent, tone_of
from topoloom.viz.views.gallery import shape_name
from topoloom.viz.views.summary import RunStats, Summary, mean
from topoloom.viz.views.traversal import (
    decision_address,
    decision_ended,
    runs_within,
    shows_decision,
    statuses,
)

MAX_TEXT_LENGTH = 100_000
MAX_LINKS = 20
MAX_QUESTIONS = 50

Entry = dict[str, Any]
Texts = list[tuple[str, Any]]

_PAST = {"approve": "Approved", "edit": "Edited", "reject": "Rejected"}
_ASKS = {"tool": "a tool call", "interrupt": "a question"}
_FAULTS = {"cut_off": "was cut off", "unfit": "did not fit its type", "refused": "refused"}


def run_entry(run: Run, path: Address, origin: float) -> Entry:
    started = f"{datetime.fromtimestamp(run.started, UTC):%Y-%m-%d %H:%M:%S} UTC"
    facts = {"Run": run.id, "Started": started, "Fork of": run.forked_from, "Thread": run.thread_id}
    facts |= {"Shape": run.topology if run.results else None, **_usage(run.calls)}
    facts["Time"] = duration(run.seconds) if run.ended else None
    why = {"failed": "Error", "paused": "Waiting" if run.approvals else "Next"}
    texts: Texts = [(why.get(run.status, "Why it stopped"), run.error)]
    texts += [("Input", run.input), ("Answer", run.answer)]
    if rating := run.rating:
        facts["Rating"] = f"{rating.score:g}{_by(rating.by)}"
        texts.append(("Corrected answer", rating.answer))
    texts += [("Context", run.context), ("Metadata", run.metadata or None)]
    trouble = (
        address((*below, result.key))
        for below, each in reversed([*runs_within(run, path)])
        for result in each.results
        if result.status in ("failed", "rejected", "unverified", "over_budget", "limit", "dead")
    )
    return {
        **_entry((), run.name or "run", run.status, facts, texts),
        **_timing(run.started, run.ended, origin, ()),
        "waiting": [*map(_question, run.approvals[:MAX_QUESTIONS])],
        "trouble": [*islice(trouble, MAX_LINKS)],
    }


def turn_entries(run: Run, path: Address, origin: float) -> Iterator[Entry]:
    """One run's decisions and attempts, without those of its child runs."""
    for number, turn in enumerate(run.turns):
        if shows_decision(turn) or (turn.decision and turn.decision.edges):
            yield _decision_entry(turn, decision_address(path, number), origin)
        nodes, shown = turn.plan.by_id, statuses(turn)
        for result in turn.results:
            place = (*path, result.key)
            yield _result_entry(result, nodes[result.step], shown[result.key], place, origin)


def _result_entry(
    result: StepResult, node: Node, status: str, place: Address, origin: float
) -> Entry:
    worker = result.worker or (getattr(node, "worker", None) if ran(result) else None)
    facts = {"Worker": worker, **_usage(calls_of([result]))}
    facts["Taken from"] = "the run that this is a fork of" if result.reused else None
    texts: Texts = [("Problem" if result.status == "paused" else "Error", result.error)]
    texts += _work(result)
    for tool in result.tool_calls:
        heading = "Tool call, failed" if tool.failed else "Tool call"
        texts.append((heading, f"{tool.name} {as_text(tool.args)}\n→ {tool.output}"))
    texts += [text for asked in result.asked for text in _answered(asked)]
    texts += _failures(result.calls, result.error)
    child = result.child
    turns = child.turns if child else ()
    choices = [choice for turn in turns if turn.decision for choice in turn.decision.choices]
    asked = [each for each in (result.approval, *result.asked) if each and not each.reply]
    return {
        **_entry(place, address_name(place), status, facts, texts),
        **_timing(result.started, result.ended, origin, result.calls),
        "ran": ran(result),
        "timed": result.status not in ("running", "dead"),
        "worker": worker,
        "attempt": result.key.attempt,
        "odds": _odds([result.choice] if result.choice else choices),
        "waiting": [*map(_question, asked)],
        "inside": child and [address((*place, each.key)) for each in child.results],
        # What `redo=` calls this step, if it does any work.
        "redo": "/".join(key.step for key in place) if worker or child else None,
    }


def _work(result: StepResult) -> Texts:
    """What the worker was asked and what it said, kept apart from what a person made of them."""
    approval, texts = result.approval, list[tuple[str, Any]]()
    if verdict := result.verdict:
        ruling = "Passed." if verdict.passed else "Did not pass."
        said = f"{ruling} {verdict.feedback}".strip()
        return [("Verdict", said), ("What it checked", result.output), ("Prompt", result.prompt)]
    if approval and approval.subject == "result":
        reply = [("Reply", approval.value)] if approval.reply else []
        return [("Prompt", result.prompt), *reply, *_reply(approval)]
    if approval and approval.reply and approval.reply.action == "edit":
        texts += [("Prompt before the edit", approval.value), *_reply(approval)]
    elif approval is None or approval.reply:
        texts += [("Prompt", result.prompt), *(_reply(approval) if approval else ())]
    heading = "Set by update_state" if result.edited else "Reply" if result.worker else "Result"
    return [*texts, (heading, result.output)]


def _answered(approval: Approval) -> Texts:
    return [("Asked a person", approval.value), *_reply(approval)] if approval.reply else []


def _reply(approval: Approval) -> Texts:
    if (reply := approval.reply) is None:
        return []
    unsaid = "As it was." if reply.action == "approve" else "With no reason given."
    said = reply.value if reply.action == "edit" else reply.value or unsaid
    return [(_PAST[reply.action] + (_by(reply.by) or " by a person"), said)]


def _question(approval: Approval) -> Entry:
    """An approval that waits. `editable` is what an edit replaces, whole, and `json` its form."""
    subject, value = approval.subject, approval.value
    editable = value["args"] if subject == "tool" else "" if subject == "interrupt" else value
    return {
        "id": approval.id,
        "subject": subject,
        "heading": f"{approval.id} waits on {_ASKS.get(subject, f'its {subject}')}",
        "shown": _clipped(value),
        "editable": _shown(editable),
        "json": not isinstance(editable, str),
    }


def _failures(calls: Sequence[Call], said_already: str | None) -> Iterator[tuple[str, Any]]:
    for call in calls:
        if call.error != said_already:
            yield "Failed call", call.error
        yield f"A reply that {_FAULTS.get(call.fault or '', 'broke off')}", call.text


def _decision_entry(turn: Turn, place: Address, origin: float) -> Entry:
    decision, approval = turn.decision, turn.approval
    facts = {"Planner": turn.calls[-1].worker if turn.calls else None, **_usage(turn.calls)}
    texts: Texts = [*_failures(turn.calls, None), *(_reply(approval) if approval else ())]
    for sample in decision.samples if decision else ():
        prompt = "\n\n".join(f"{m.get('role')}: {m.get('content')}" for m in sample.messages)
        texts += [("Prompt", prompt), ("Reply", sample.text), ("Not a valid plan", sample.error)]
    name = f"decision, turn {place[-1].turn + 1}"
    return {
        **_entry(place, name, "done" if decision else "undecided", facts, texts),
        **_timing(turn.started, decision_ended(turn), origin, turn.calls),
        "ran": True,
        "timed": decision is not None,
        "attempt": 1,
        "odds": _odds([*decision.choices, _as_choice(decision.edges)] if decision else ()),
    }


def card_entries(summary: Summary, cards: int) -> list[Entry]:
    """All the runs together, and then those of each shape."""

    def entry(id: str, name: str, runs: list[RunStats], ends: Counter[str]) -> Entry:
        stats, share = mean(runs), percent(len(runs) / len(summary.runs))
        facts = {status.capitalize(): f"{number:,}" for status, number in ends.most_common()}
        facts |= {"Share": share * bool(id), "Cost of a run": dollars(stats.cost_usd)}
        facts["Score"] = "" if stats.score is None else f"{stats.score:.2f}"
        return _entry((), name, count(len(runs), "run"), facts, []) | {"id": id, "tone": "plain"}

    ends = sum((each.statuses for each in summary.shapes), Counter[str]())
    entries = [entry("", "Pick a card for its runs", summary.runs, ends)]
    for each in summary.shapes[:cards]:
        listed = [(run.id, run.status, tone_of(run.status), run.input) for run in each.listed]
        more = {"runs": listed, "more": len(each.runs) - len(listed)}
        entries.append(entry(each.key, shape_name(each), each.runs, each.statuses) | more)
    return entries


def _entry(place: Address, name: str, status: str, facts: dict[str, Any], texts: Texts) -> Entry:
    return {
        "id": address(place),
        "name": name,
        "status": status,
        "tone": tone_of(status),
        "facts": [pair for pair in facts.items() if pair[1]],
        "texts": [(heading, _clipped(text)) for heading, text in texts if text not in (None, "")],
    }


def _timing(started: float, ended: float, origin: float, calls: Sequence[Call]) -> Entry:
    start = max(0.0, started - origin)
    end = max(start, ended - origin)
    return {"start": round(start, 6), "end": round(end, 6), "cost": total_cost(settled(calls))}


def _usage(every: Sequence[Call]) -> dict[str, str]:
    """A call in flight has only a worst case, which is neither tokens nor cost."""
    usage, calls = {}, settled(every)
    if calls:
        sent = sum(call.input_tokens for call in calls)
        received = sum(call.output_tokens for call in calls)
        estimated = ", estimated" if any(call.estimated for call in calls) else ""
        unpriced = "" if all(call.priced for call in calls) else ", and calls with no known price"
        usage["Calls"] = f"{len(calls):,}"
        usage["Tokens"] = f"{sent:,} in, {received:,} out{estimated}" if sent or received else ""
        usage["Cost"] = dollars(total_cost(calls)) + unpriced
    for status, name, words in [
        ("running", "Reserved", "at most, for {} in flight"),
        ("lost", "Of which lost", "is the worst case of {} cut off by a crash"),
    ]:
        if some := [call for call in every if call.status == status]:
            usage[name] = f"{dollars(total_cost(some))} {words.format(count(len(some), 'call'))}"
    return usage


def _by(name: str) -> str:
    return f" by {name}" if name else ""


def _as_choice(edges: Sequence[EdgeChoice]) -> Choice:
    named = {f"{edge.source} → {edge.reader}": edge for edge in edges}
    return Choice(
        chosen=tuple(name for name, edge in named.items() if edge.taken),
        probabilities={name: edge.probability for name, edge in named.items()},
    )


def _odds(choices: Sequence[Choice]) -> list[list[tuple[str, float, str, bool]]]:
    return [
        [
            (option, share, percent(share), option in choice.chosen)
            for option, share in sorted(choice.probabilities.items(), key=lambda pair: -pair[1])
            if 0 <= share <= 1
        ]
        for choice in choices
        if choice.probabilities
    ]


def _shown(value: Any) -> str:
    return (
        value
        if isinstance(value, str)
        else json.dumps(as_json(value), ensure_ascii=False, indent=2)
    )


def _clipped(value: Any) -> str:
    if (more := len(text := _shown(value)) - MAX_TEXT_LENGTH) > 0:
        return f"{text[:MAX_TEXT_LENGTH]}\n… and {more:,} more characters, in the run's record"
    return text

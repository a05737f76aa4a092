"""One turn of Uno's planner: reading it, writing it, and its grammar."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from topoloom.errors import PlanError
from topoloom.policies.planning import lark
from topoloom.policies.planning.literals import whole_number
from topoloom.policies.planning.text import visible
from topoloom.policies.uno.tags import Element, element, elements, opening, quoted

_STATUSES = {"pass": True, "satisfied": True, "repair_needed": False}
_REMARK_CHARS = 60


@dataclass(frozen=True)
class Route:
    """A subtask, and the (model, skill) pair that is sent its `query`."""

    id: int
    model: str
    skill: str
    query: str
    depends_on: tuple[int, ...] = ()
    description: str = ""


@dataclass(frozen=True)
class Verify:
    """The planner's ruling on the round before. `target` is what to redo or build on."""

    passed: bool
    target: tuple[int, ...] = ()
    reason: str = ""


@dataclass(frozen=True)
class UnoAction:
    """Routes or an answer, after an optional ruling."""

    routes: tuple[Route, ...] = ()
    answer: str | None = None
    verify: Verify | None = None


def parse(reply: str) -> UnoAction:
    """The last plan in a reply or, if it has none, the last answer."""
    found = list(elements(visible(reply)))
    last = {part.name: at for at, part in enumerate(found)}
    verify = _verify(found[last["verify"]]) if "verify" in last else None
    if "subtask" in last or "route" in last:
        # An answer beside routes was written without their results, so it is dropped.
        plans = (at for at in range(last.get("subtask", 0)) if found[at].name == "plan")
        return UnoAction(routes=_routes(found[max(plans, default=0) :]), verify=verify)
    if "final_answer" in last and (answer := found[last["final_answer"]].text):
        return UnoAction(answer=answer, verify=verify)
    raise PlanError(
        "The reply has neither a plan nor an answer. Give <final_answer>...</final_answer>, or a "
        "<plan> of <subtask> elements and then one <route> for each. Write no <obs>: all that "
        "follows one is dropped."
    )


def write(reply: UnoAction, round: int = 1) -> str:
    """A reply as the text that the grammar allows."""
    lines = []
    if verify := reply.verify:
        status = "pass" if verify.passed else "repair_needed"
        target = {} if verify.passed else {"target": _listed(verify.target)}
        lines.append(element("verify", verify.reason, round=round - 1, status=status, **target))
    if reply.answer is not None:
        return "\n".join([*lines, element("final_answer", reply.answer)])
    subtasks = (
        element("subtask", route.description, id=route.id, depends_on=_listed(route.depends_on))
        for route in reply.routes
    )
    routes = (
        element("route", r.query, round=round, subtask=r.id, model=r.model, skill=r.skill)
        for r in reply.routes
    )
    return "\n".join([*lines, opening("plan", round=round), *subtasks, "</plan>", *routes])


def grammar(
    skills: Mapping[str, Sequence[str]],
    *,
    round: int,
    known: Sequence[int],
    max_routes: int,
    max_chars: int,
) -> str:
    """An answer, or up to `max_routes` new subtasks, each with one admissible route."""
    token, text = lark.token, lark.line(max_chars)
    remark = f"{lark.line(min(max_chars, _REMARK_CHARS))}?"
    pairs = (
        token(f'{quoted(model)}" skill="{quoted(skill)}">')
        for model in skills
        for skill in skills[model]
    )
    rules = {
        "start": "ANSWER | plan" if max_routes else "ANSWER",
        "ANSWER": f'"<final_answer>" {text} "</final_answer>"',
    }
    if known:
        targets = lark.some_of([str(step) for step in known], ",")
        repair = " ".join([token('repair_needed" target="'), targets, token('">')])
        remedy = "plan" if max_routes else "ANSWER"
        rules |= {
            "start": f"VERIFY (PASS REASON ANSWER | REPAIR REASON {remedy})",
            "VERIFY": token(f'<verify round="{round - 1}" status="'),
            "PASS": token('pass">'),
            "REPAIR": repair,
            "REASON": " ".join([remark, token("</verify>\n")]),
        }
    if not max_routes:
        return lark.rules(rules)

    first = max(known, default=0) + 1
    rules |= {
        "plan": f"{token(opening('plan', round=round))} from{first}",
        "DESCRIPTION": f'{remark} "</subtask>"',
        "PAIR": lark.one_of(pairs),
        "QUERY": f'{text} "</route>"',
    }
    routes = token("\n</plan>")
    for step in range(first, first + max_routes):
        earlier = lark.some_of([str(before) for before in (*known, *range(first, step))], ",")
        subtask = token(f'\n<subtask id="{step}" depends_on="')
        route = token(f'\n<route round="{round}" subtask="{step}" model="')
        routes += f" {route} PAIR QUERY"
        more = [f"from{step + 1}"] if step + 1 < first + max_routes else []
        rules[f"NEEDS{step}"] = " ".join([earlier, token('">')])
        rules[f"from{step}"] = f"{subtask} NEEDS{step} DESCRIPTION {lark.one_of([routes, *more])}"
    return lark.rules(rules)


def _routes(parts: Sequence[Element]) -> tuple[Route, ...]:
    subtasks = _by_id(parts, "subtask", "id")
    routes = _by_id(parts, "route", "subtask")
    if stray := routes.keys() - subtasks.keys():
        raise PlanError(f"A route is for subtask {min(stray)}, which is not in the plan. Add it.")
    if bare := subtasks.keys() - routes.keys():
        raise PlanError(f"Subtask {min(bare)} has no route. Give each subtask one <route>.")
    rounds = {part.attributes.get("round") for part in parts if part.name in ("plan", "route")}
    if len(rounds - {None}) > 1:
        raise PlanError("A route's round differs from its plan's. Give them the same round.")
    return tuple(_route(step, subtask, routes[step]) for step, subtask in subtasks.items())


def _route(step: int, subtask: Element, route: Element) -> Route:
    for attribute in ("model", "skill"):
        if not route.attributes.get(attribute):
            raise PlanError(f'The route of subtask {step} has no {attribute}="...". Add it.')
    if not (query := route.text or subtask.text):
        raise PlanError(f"The route of subtask {step} is empty. Write the worker's task in it.")
    model, skill = route.attributes["model"], route.attributes["skill"]
    return Route(step, model, skill, query, _ids(subtask, "depends_on"), subtask.text)


def _by_id(parts: Sequence[Element], name: str, attribute: str) -> dict[int, Element]:
    found: dict[int, Element] = {}
    for part in parts:
        if part.name != name:
            continue
        if (step := whole_number(part.attributes.get(attribute))) is None:
            raise PlanError(f'A <{name}> has no whole number as its {attribute}="...". Add one.')
        if step in found:
            raise PlanError(f'Two <{name}> elements have {attribute}="{step}". Keep one.')
        found[step] = part
    return found


def _verify(part: Element) -> Verify:
    status = part.attributes.get("status", "").strip().lower()
    if status not in _STATUSES:
        raise PlanError(f'<verify> has status {status!r:.40}. Use "pass" or "repair_needed".')
    passed = _STATUSES[status]
    return Verify(passed, () if passed else _ids(part, "target"), part.text)


def _ids(part: Element, attribute: str) -> tuple[int, ...]:
    ids = set()
    for word in re.findall(r"[^\s,;\[\]]+", part.attributes.get(attribute, "")):
        if (number := whole_number(word)) is not None:
            ids.add(number)
        elif word.lower() != "none":
            raise PlanError(f'{attribute} holds {word!r:.40}. List subtask ids, such as "1,2".')
    return tuple(sorted(ids))


def _listed(ids: Sequence[int]) -> str:
    return ",".join(map(str, ids))

"""A seeded generator of questions about short passages, each with the plan that answers it."""

import random
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from topoloom.evaluation.tasks import Task
from topoloom.files import read_text

READER, CALCULATOR = 0, 1

# A question with one of these words assumes that its first value is the smaller.
_FIRST_IS_SMALLER = re.compile(r"fewer|less|lower|extra|after|grow|save|passed")

_PLAIN_SIZE = "size|units|big|bigger|smaller"

Slots = dict[str, Any]


class SolutionStep(NamedTuple):
    """One step of a plan. `#1` in its text is the first result that it reads."""

    worker: int
    text: str
    reads: tuple[int, ...] = ()


@dataclass(frozen=True)
class Exercise:
    """A task, its shape (such as `sum` or `two-hop`), and the steps that answer it."""

    task: Task
    shape: str
    steps: tuple[SolutionStep, ...]


# Each formula as the planner writes it, and the same sum in Python to give the gold answer.
OPERATIONS: dict[str, tuple[str, Callable[[list[Any], Slots], Any]]] = {
    "add": ("#1 + #2", lambda v, _: v[0] + v[1]),
    "average": ("(#1 + #2) / 2", lambda v, _: (v[0] + v[1]) / 2),
    "gap": ("abs(#1 - #2)", lambda v, _: abs(v[0] - v[1])),
    "multiply": ("#1 * #2", lambda v, _: v[0] * v[1]),
    "scale": ("#1 * {n}", lambda v, slots: v[0] * slots["n"]),
    "divide": ("#1 / #2", lambda v, _: v[0] // v[1]),
    "higher": ("most({a} | {b})", lambda v, slots: slots["a" if v[0] > v[1] else "b"]),
    "lower": ("least({a} | {b})", lambda v, slots: slots["a" if v[0] < v[1] else "b"]),
}


def exercises(count: int, *, seed: int = 0, unseen: bool = False) -> list[Exercise]:
    """Make exercises, going through every wording before any is used again.

    Args:
        count: How many to make.
        seed: The same seed gives the same exercises.
        unseen: Use the wordings that are kept out of training.
    """
    split = "test" if unseen else "train"
    rng = random.Random(f"{split}-{seed}")
    wordings = islice(_wordings(rng, "unseen" if unseen else "train"), count)
    return [
        _exercise(rng, pattern, wording, f"{split}-{seed}-{number}", split)
        for number, (pattern, wording) in enumerate(wordings)
    ]


@cache
def _wordings_file() -> dict[str, Any]:
    return tomllib.loads(read_text(Path(__file__).with_name("wordings.toml")))


def _wordings(rng: random.Random, part: str) -> Iterator[tuple[dict[str, Any], str]]:
    pairs = [
        (pattern, wording) for pattern in _wordings_file()["patterns"] for wording in pattern[part]
    ]
    while True:
        yield from rng.sample(pairs, len(pairs))


def _exercise(
    rng: random.Random, pattern: dict[str, Any], wording: str, id: str, split: str
) -> Exercise:
    slots = _draw_slots(rng)
    facts = [lookup.split()[0] for lookup in pattern["lookups"]]
    values = [_draw_value(rng, fact, slots) for fact in facts]
    operation = pattern.get("operation")
    if operation == "divide":
        values[0] = values[1] * rng.randint(2, 9)
    elif len(set(values)) < len(values):
        values[0] += 1
    if operation == "gap":
        values.sort(reverse=not _FIRST_IS_SMALLER.search(wording))

    question = _sentence(wording, slots)
    sentences, steps = [], []
    for lookup, value in zip(pattern["lookups"], values, strict=True):
        fact, *swaps = lookup.split()
        own = slots | {old: slots[new] for old, new in (swap.split("=") for swap in swaps)}
        sentences.append(_statement(rng, fact, own, value))
        hop = "a=found" in swaps
        ask = _sentence(_wordings_file()["facts"][fact]["ask"], own | {"a": "#1"} if hop else own)
        steps.append(SolutionStep(READER, ask, (0,) if hop else ()))
    if pattern["shape"] == "lookup":
        steps = [SolutionStep(READER, question)]

    answer = values[-1]
    if operation:
        formula, calculate = OPERATIONS[operation]
        steps.append(SolutionStep(CALCULATOR, formula.format(**slots), tuple(range(len(steps)))))
        answer = calculate(values, slots)

    # Distractors: the same kinds of fact about a bystander, and another kind about the subject.
    bystander = slots | {"a": slots["c"], "found": slots["decoy"]}
    for fact in dict.fromkeys(fact for fact in facts if fact != "each"):
        sentences.append(_statement(rng, fact, bystander, _draw_value(rng, fact, bystander)))
    spare = rng.choice([fact for fact in ("year", "place", "count") if fact not in facts])
    sentences.append(_statement(rng, spare, slots, _draw_value(rng, spare, slots)))
    rng.shuffle(sentences)

    gold = f"{answer:g}" if isinstance(answer, float) else str(answer)
    task = Task(id=id, question=question, answer=gold, context=" ".join(sentences), split=split)
    return Exercise(task, pattern["shape"], tuple(steps))


def _draw_slots(rng: random.Random) -> Slots:
    book = _wordings_file()
    topic = rng.choice(book["topics"])

    def row(names: str, entry: str) -> Slots:
        return dict(zip(names.split(), entry.split("|"), strict=False))

    count, other = rng.sample(topic["counts"], 2)
    sizes = [entry for entry in topic["measures"] if entry.count("|") > 1]
    when, then = rng.sample(rng.choice(book["periods"]).split("|"), 2)
    built, rebuilt = rng.sample(topic["events"].split(), 2)
    found, decoy = (
        f"{stem} {rng.choice(['Group', 'Holdings', 'Partners', 'Union'])}"
        for stem in rng.sample(book["stems"].split(), 2)
    )
    return {
        **dict(zip("abc", _names(rng, topic["kinds"].split()), strict=True)),
        **row("things thing verb verbs", count),
        **row("others other", other),
        **row("goods good make makes made", rng.choice(topic["flows"])),
        **row("measure unit", rng.choice(topic["measures"])),
        **row("size size_unit much more less", rng.choice(sizes or [_PLAIN_SIZE])),
        **row("parts part pieces", rng.choice(topic["parts"])),
        **row("kind owns owner", rng.choice(topic["links"])),
        "when": when,
        "then": then,
        "when_bare": when.partition(" ")[2],
        "then_bare": then.partition(" ")[2],
        "built": built,
        "rebuilt": rebuilt,
        "found": found,
        "decoy": decoy,
        "n": rng.randint(2, 30),
    }


def _names(rng: random.Random, kinds: list[str]) -> list[str]:
    """Three different names in one style, such as `the Heron` or `the north ferry`."""
    book, kind = _wordings_file(), rng.choice(kinds)
    stems = rng.sample(book["stems"].split(), 3)
    places = [
        start + rng.choice(book["place_ends"].split()) for start in _three(rng, "place_starts")
    ]
    return rng.choice(
        [
            [f"the {stem}" for stem in stems],
            [f"{stem} {rng.choice(kinds)}" for stem in stems],
            [f"the {place} {rng.choice(kinds)}" for place in places],
            [f"the {side} {kind.lower()}" for side in _three(rng, "sides")],
            [f"{kind} {letter}" for letter in rng.sample("ABCDEFGHK", 3)],
            places,
        ]
    )


def _three(rng: random.Random, words: str) -> list[str]:
    return rng.sample(_wordings_file()[words].split(), 3)


def _draw_value(rng: random.Random, fact: str, slots: Slots) -> Any:
    if fact in ("link", "role"):
        return slots["found"]
    if fact == "place":
        return "Port " + rng.choice(_wordings_file()["stems"].split())
    if fact == "year":
        return rng.randint(1850, 2024)
    return (
        rng.randint(2, 40) if fact in ("parts", "each") else rng.randint(5, rng.choice([99, 2500]))
    )


def _statement(rng: random.Random, fact: str, slots: Slots, value: Any) -> str:
    shown = f"{value:,}" if isinstance(value, int) and fact != "year" else value
    return _sentence(rng.choice(_wordings_file()["facts"][fact]["say"]), slots | {"value": shown})


def _sentence(template: str, slots: Slots) -> str:
    text = template.format(**slots)
    return text[0].upper() + text[1:]

"""Random graphs of every construct, against a plain sequential evaluation."""

import asyncio
import contextlib
import hashlib
import random
from collections import Counter
from dataclasses import dataclass, replace

import pytest

from topoloom import Graph, Step, load_run

FAILED, SKIPPED = object(), object()
UNKNOWN = None  # a condition on a result that failed
RETRIES = 2
KINDS = ["call", "call", "call", "verified", "verified", "repeat", "either", "fan-out"]


@dataclass(frozen=True)
class Unit:
    """One construct.

    Attributes:
        size: The steps in a verifier's loop or in a round, or the items of a fan-out.
        times: The attempt that passes, or the number of rounds.
        breaks: It fails or, in a fan-out, its first item does.
    """

    name: str
    kind: str
    needs: tuple
    when: tuple | None
    size: int
    times: int
    breaks: bool


def random_condition(rng, earlier, depth=2):
    if depth and rng.random() < 0.4:
        joint = rng.choice(["and", "or", "not"])
        return joint, *(
            random_condition(rng, earlier, depth - 1) for _ in range(1 + (joint != "not"))
        )
    return rng.choice(["equals", "where", "passed", "failed", "otherwise"]), rng.choice(earlier)


def random_units(rng):
    units = []
    for index in range(rng.randint(1, 12)):
        earlier, kind = [unit.name for unit in units], rng.choice(KINDS)
        needs = tuple(rng.sample(earlier, min(len(earlier), rng.randint(0, 3))))
        kind = "call" if kind == "either" and not needs else kind
        may_branch = earlier and kind != "either" and rng.random() < 0.4
        when = random_condition(rng, earlier) if may_branch else None
        sizes = rng.randint(1, 2), rng.randint(1, 3)
        units.append(Unit(f"u{index}", kind, needs, when, *sizes, rng.random() < 0.12))
    return units


def compute(name, attempt, inputs):
    """A value that depends on everything that the step was given."""
    digest = hashlib.sha256(repr((name, attempt, sorted(inputs.items()))).encode()).digest()
    return {"bits": [digest[0] % 2, digest[1] % 2], "attempt": attempt, "id": digest.hex()[:8]}


def reference(units):
    """Each unit's value, and how often each step ran."""
    values, ran = {}, Counter()
    for unit in units:
        values[unit.name] = _without_running(unit, values) or _run(unit, values, ran)
    return values, ran


def _run(unit, values, ran):
    given = {n: values[n] for n in unit.needs if values[n] not in (FAILED, SKIPPED)}
    links = [f"{unit.name}.{link}" for link in range(unit.size)]
    if unit.kind == "fan-out":
        ran.update([links[0], *[f"{unit.name}.each"] * unit.size])
        items = range(unit.breaks, unit.size)
        if not items:
            return FAILED
        ran[unit.name] += 1
        each = [compute("item", item, compute(links[0], 1, given)) for item in items]
        return compute(unit.name, 1, {f"{unit.name}.each": each})
    if unit.kind == "repeat":
        ran[f"{unit.name}.start"] += 1
    if unit.breaks or unit.kind == "call":
        ran[unit.name if unit.kind == "call" else links[0]] += 1
        return FAILED if unit.breaks else compute(unit.name, 1, given)
    state = compute(f"{unit.name}.start", 0, given)
    for attempt in range(1, unit.times + 1):
        inputs = state if unit.kind == "repeat" else given
        for step in links:
            ran[step] += 1
            inputs = {step: compute(step, attempt, inputs)}
        (state,) = inputs.values()
    return state


def holds(when, values):
    test, *parts = when
    if test in ("and", "or", "not"):
        found = [holds(part, values) for part in parts]
        if test == "not":
            return UNKNOWN if found == [UNKNOWN] else not found[0]
        settles = test == "or"
        return settles if settles in found else UNKNOWN if UNKNOWN in found else not settles
    value = values[parts[0]]
    if test == "otherwise":
        return UNKNOWN if parts[0] in values["blocked"] else value is SKIPPED
    if test in ("passed", "failed"):
        return value is FAILED if test == "failed" else value not in (FAILED, SKIPPED)
    if value in (FAILED, SKIPPED):
        return UNKNOWN if value is FAILED else False
    return value["bits"][0] == 1 if test == "equals" else value["bits"][-1] == 0


def asked_about(when):
    test, *parts = when
    if test in ("and", "or", "not"):
        return {step for part in parts for step in asked_about(part)}
    return {*parts} if test in ("passed", "failed") else set()


def _without_running(unit, values):
    blocked = values.setdefault("blocked", set())
    needs = [values[name] for name in unit.needs]
    if unit.kind == "either" and (good := [v for v in needs if v not in (FAILED, SKIPPED)]):
        return good[0]
    taken = holds(unit.when, values) if unit.when else True
    if taken is False:
        return SKIPPED
    handled = {step for step in asked_about(unit.when or "x") if values[step] is FAILED}
    if taken is UNKNOWN or any(values[name] is FAILED for name in {*unit.needs} - handled):
        blocked.add(unit.name)
        return FAILED
    if needs and not handled and all(value is SKIPPED for value in needs):
        return SKIPPED
    # The last step of these is blocked by the one that broke.
    if unit.breaks and (unit.kind == "verified" or (unit.kind, unit.size) == ("fan-out", 1)):
        blocked.add(unit.name)
    return None


def condition(when, g, steps):
    test, *parts = when
    if test in ("and", "or", "not"):
        first, *second = (condition(part, g, steps) for part in parts)
        return (
            ~first if test == "not" else first & second[0] if test == "and" else first | second[0]
        )
    step = steps[parts[0]]
    if test in ("equals", "where"):
        bits = step["bits"]
        return bits[0].equals(1) if test == "equals" else bits.where(lambda each: each[-1] == 0)
    return g.otherwise(step) if test == "otherwise" else getattr(step, test)


def build(units, schedule, rng, ran):
    def work(name, result, breaks=False):
        async def function(request):
            ran[name] += 1
            await asyncio.sleep(rng.random() / 1_000)  # a different order of finishing each time
            if breaks and not request.item:
                raise ValueError("as planned")
            return result(name, request)

        return function

    def plain(name, request):
        return compute(name, request.attempt, request.inputs)

    def in_round(name, request):
        return compute(name, request.input["attempt"] + 1, request.inputs or request.input)

    def add(g, unit, **where):
        name, links = unit.name, [f"{unit.name}.{link}" for link in range(unit.size)]
        if unit.kind == "call":
            return g.call(name, work(name, plain, unit.breaks), **where)
        if unit.kind == "either":
            return g.either(name, unit.needs)
        if unit.kind == "fan-out":
            listing = lambda n, r: {"seed": plain(n, r), "items": [*range(unit.size)]}  # noqa: E731
            rows = g.call(links[0], work(links[0], listing), **where)
            one = lambda n, r: compute("item", r.item, r.inputs[rows.id]["seed"])  # noqa: E731
            item = work(f"{name}.each", one, unit.breaks)
            each = g.call(f"{name}.each", item, over=rows["items"], needs=rows, on_error="skip")
            return g.call(name, work(name, plain), needs=each)
        inner, result = (
            (Graph(name, schedule=schedule), in_round) if unit.kind == "repeat" else (g, plain)
        )
        last = inner.call(
            links[0], work(links[0], result, unit.breaks), **where if inner is g else {}
        )
        for link in links[1:]:
            last = inner.call(link, work(link, result), needs=last)
        if unit.kind == "verified":
            judge = lambda request: request.attempt >= unit.times  # noqa: E731
            return g.verify(name, judge, of=last, redo=links[0], retries=RETRIES)
        inner.finish(last)
        first = work(f"{name}.start", lambda n, request: compute(n, 0, request.inputs))
        start = g.call(f"{name}.start", first, **where)
        return g.repeat(name, inner, start=start, until=lambda s: s["attempt"] == unit.times)

    g, steps = Graph(schedule=schedule), dict[str, Step]()
    for unit in units:
        when = unit.when and condition(unit.when, g, steps)
        steps[unit.name] = add(g, unit, needs=unit.needs, when=when)
    g.finish(steps.values(), key=lambda value: value["id"])
    return g


def outcomes(run, units):
    def outcome(result):
        return result.output if result.usable else SKIPPED if result.status == "skipped" else FAILED

    return {unit.name: outcome(run[unit.name]) for unit in units}


def expected(units):
    values, ran = reference(units)
    return {unit.name: values[unit.name] for unit in units}, ran


@pytest.mark.parametrize("seed", range(0, 300, 30))
def test_both_schedules_match_the_reference(schedule, seed):
    for rng in map(random.Random, range(seed, seed + 30)):
        units, ran = random_units(rng), Counter()
        values, expected_runs = expected(units)
        graph = build(units, schedule, rng, ran)
        run = graph.run("")
        assert (outcomes(run, units), ran) == (values, expected_runs)
        votes = Counter(value["id"] for value in values.values() if value not in (FAILED, SKIPPED))
        assert (run.answer and run.answer["id"]) == (votes.most_common(1)[0][0] if votes else None)
        assert run.status == ("answered" if votes else "failed")
        assert (
            len(run.calls) <= graph.estimate(items=2).calls and run.draw().dot and graph.draw().dot
        )


def unbroken(rng):
    return [replace(unit, breaks=False) for unit in random_units(rng)]


@pytest.mark.parametrize("seed", range(30))
def test_a_run_that_is_stopped_after_every_few_calls_ends_the_same(db, seed):
    rng, ran = random.Random(seed), Counter()
    g, calls = build(units := unbroken(rng), "eager", rng, ran), 0
    while (run := g.run("", store=db, run_id="r", max_calls=calls)).status == "limit":
        calls += rng.randint(1, 4)
    assert (outcomes(run, units), ran) == expected(units)


class Lines(list):
    """A store of one run. A kill leaves some first lines of it."""

    def lease(self, run_id):
        return contextlib.nullcontext()

    async def read(self, run_id):
        return list(self)

    async def append(self, run_id, line):
        super().append(line)

    async def run_ids(self):
        return ["r"]

    def __bool__(self):
        return True


def saved_work(run):
    """How many attempts of a record were done by a function, and need not be done again."""
    results = (result for each in run.walk() for result in each.results)
    return sum(r.usable and bool(r.calls) and not r.verdict for r in results)


@pytest.mark.parametrize("seed", range(12))
def test_a_run_that_is_killed_at_any_point_ends_the_same_and_repeats_nothing(schedule, seed):
    rng, ran = random.Random(seed), Counter()
    units = (random_units(rng) if seed % 2 else unbroken(rng))[:6]
    g, whole = build(units, schedule, rng, ran), Lines()
    g.run("", store=whole, run_id="r")
    values, total = expected(units)
    for kept in range(1, len(whole)):
        store = Lines(whole[:kept])
        saved = saved_work(load_run(store, "r"))
        ran.clear()
        assert outcomes(g.run("", store=store, run_id="r"), units) == values, kept
        assert ran.total() <= total.total() - saved, kept


@pytest.mark.parametrize("seed", range(15))
def test_a_compiled_graph_matches_the_reference(schedule, seed):
    rng, ran = random.Random(seed), Counter()
    units = random_units(rng)
    g = build(units, schedule, rng, ran)
    state = g.compile().invoke({"input": ""})
    assert ran == reference(units)[1]
    run = g.run("")
    assert (state["status"], state["answer"]) == (run.status, run.answer)

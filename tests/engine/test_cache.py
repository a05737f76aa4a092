"""The cache: what is paid for once, and what must never be taken for something else."""

import asyncio
import dataclasses
import functools
import itertools
import sqlite3
import subprocess
import sys
import threading
import uuid
from contextlib import closing

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.prompts import PromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from tests.engine.kit import DIME, FULL, joined, one_step, say, side_by_side
from tests.support.fake_openai import Act, tool_call
from topoloom import Graph, InputError, StoreError, Verdict, Worker, ask


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "calls.db"


@pytest.fixture
def numbered(server):
    """Each reply differs from all before it, and costs a dime."""
    numbers = itertools.count()
    server.default = lambda body: Act(f"reply {next(numbers)}", usage=FULL.usage)
    return server


@pytest.mark.parametrize("kind", ["cache", "postgres_url"])
def test_a_hit_costs_nothing_and_remembers_its_price(numbered, request, kind):
    cache, question = request.getfixturevalue(kind), uuid.uuid4().hex
    first = one_step(numbered.worker("a", **DIME)).run(question, cache=cache)
    again = one_step(numbered.worker("b", **DIME)).run(question, cache=cache, budget_usd=0)
    assert (again.answer, len(numbered.seen)) == (first.answer, 1)
    (paid,), (hit,) = first.calls, again.calls
    assert (paid.cached, paid.cost_usd, first.saved_usd) == (False, 0.1, 0)
    assert (hit.cached, hit.cost_usd, again.saved_usd, hit.source) == (True, 0, 0.1, paid.id)
    assert (hit.worker, hit.output_tokens) == ("b", 100)


def look_up(word: str) -> str:
    """Look a word up."""
    return word


@pytest.mark.parametrize(
    ("change", "paid"),
    [
        *[({"model": "other"}, 2), ({"settings": {"temperature": 0.1}}, 2), ({"role": "Hm."}, 2)],
        *[({"max_output_tokens": 9}, 2), ({"tools": [look_up]}, 2), ({"cache_key": "v2"}, 2)],
        *[({"price": (3, 3)}, 1), ({"retries": 0, "timeout": 5, "rate_limit": 99}, 1)],
        ({"settings": {"api_key": "another"}}, 1),
    ],
)
def test_only_what_shapes_a_reply_is_in_its_key(server, cache, change, paid):
    for settings in ({}, change):
        assert one_step(server.worker(**settings)).run("q", cache=cache).status == "answered"
    assert len(server.seen) == paid


def voters(model, count):
    g = Graph()
    votes = [g.call(f"v{n}", model, "Vote") for n in range(count)]
    g.finish(g.call("all", lambda request: dict(request.inputs), needs=votes))
    return g


def test_equal_requests_in_one_run_are_separate_samples_and_each_step_keeps_its_own(
    numbered, cache
):
    model = numbered.worker()
    three = voters(model, 3).run("", cache=cache).answer
    assert len(set(three.values())) == 3
    assert voters(model, 3).run("", cache=cache).answer == three
    four = voters(model, 4).run("", cache=cache).answer
    assert (len(set(four.values())), len(numbered.seen)) == (4, 4)
    assert voters(model, 4).run("", cache=cache).answer == four and len(numbered.seen) == 4


def test_a_resume_takes_no_sample_a_second_time(numbered, cache, db):
    g, place = voters(numbered.worker(), 3), {"store": db, "run_id": "r", "cache": cache}
    assert g.run("", **place, max_calls=2).status == "limit"
    assert len(set(g.run("", **place, max_calls=9).answer.values())) == 3


async def test_runs_that_ask_at_the_same_moment_pay_once(server, cache):
    server.default = lambda body: Act(delay=0.2)
    g = side_by_side(server.worker(), 2)
    runs = await asyncio.gather(*(g.arun("", cache=cache) for _ in range(6)))
    assert len(server.seen) == 2 and {run.status for run in runs} == {"answered"}


async def test_a_run_that_waited_on_a_failed_request_makes_its_own(server, cache):
    server.script.append(Act(status=400, delay=0.2))
    g = one_step(server.worker())
    runs = await asyncio.gather(*(g.arun("q", cache=cache) for _ in range(2)))
    assert sorted(run.status for run in runs) == ["answered", "failed"]


@pytest.mark.parametrize("bad", [Act(status=400), Act("It is", finish="length")])
def test_a_failure_is_not_cached(server, cache, bad):
    server.script.append(bad)
    g = one_step(server.worker())
    assert [g.run("q", cache=cache).status for _ in range(2)] == ["failed", "answered"]


def test_tools_run_each_time_and_the_model_around_them_does_not(server, cache):
    used = []

    def send(text: str) -> str:
        """Send a message."""
        used.append(text)
        return "sent"

    server.script.append(tool_call("send", text="hi"))
    g = one_step(server.worker(tools=[send]))
    assert g.run("q", cache=cache).answer == g.run("q", cache=cache).answer == "echo: sent"
    assert (len(server.seen), used) == (2, ["hi", "hi"])


def test_a_hit_streams_and_compiles(server, cache):
    g = one_step(server.worker())
    answer = g.run("q", cache=cache).answer
    assert "".join(event.text for event in g.stream("q", cache=cache) if event.final) == answer
    assert g.compile(cache=cache).invoke({"input": "q"})["answer"] == answer
    assert len(server.seen) == 1


def test_what_a_function_asks_or_runs_is_cached(numbered, cache):
    model = numbered.worker()

    async def function(request):
        return [(await ask(model, "q")).text, (await one_step(model).arun("q")).answer]

    answers = [one_step(function).run("", cache=cache).answer for _ in range(2)]
    assert answers == [["reply 0", "reply 1"]] * 2


@pytest.mark.parametrize(
    ("settings", "runs"), [({}, 2), ({"cache_key": "v1"}, 1), ({"price": (1, 1)}, 1)]
)
def test_a_free_function_is_cached_only_on_request(cache, settings, runs):
    count = 0

    def judge(request):
        nonlocal count
        count += 1
        return Verdict(False, "No good.")

    for _ in range(2):
        g = Graph()
        g.finish(
            g.verify("check", Worker("w", judge, **settings), of=g.call("a", say(1)), retries=0)
        )
        assert g.run("", cache=cache)["check"].verdict == Verdict(False, "No good.")
    assert count == runs


def test_a_function_s_key_holds_what_its_prompt_does_not_show(cache):
    g = one_step(Worker("w", lambda request: request.input["b"], cache_key="v1"), "{input.a}")
    assert [g.run({"a": 0, "b": b}, cache=cache).answer for b in (1, 2)] == [1, 2]


class Scaler:
    def __init__(self, factor):
        self.factor, self.calls = factor, 0

    def __call__(self, request):
        self.calls += 1
        return self.factor


@dataclasses.dataclass
class AnnotatedScaler:
    factor: int

    def __call__(self, request: object) -> int:
        return self.factor


def scale(factor, request):
    return factor


def from_table(factor):
    table = {"factor": [factor]}
    return lambda request: table["factor"][0]


MAKERS = {
    "closure": say,
    "closure over a dict": from_table,
    "default": lambda n: lambda request, n=n: n,
    "partial": lambda n: functools.partial(scale, n),
    "memoized helper": lambda n: functools.partial(
        lambda helper, request: helper(None), functools.cache(say(n))
    ),
    "slice": lambda n: {1: lambda r: len([r, r][:1]), 2: lambda r: len([r, r][:2])}[n],
    "object": Scaler,
    "annotated object": AnnotatedScaler,
    "method": lambda n: Scaler(n).__call__,
    "runnable": lambda n: RunnableLambda(say(n)),
    "chain": lambda n: (
        (lambda text: {}) | PromptTemplate.from_template(str(n)) | (lambda p: int(p.text))
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_changed_function_or_runnable_does_not_get_another_s_replies(cache, make):
    runs = [one_step(Worker("w", make(n), price=(1, 1))).run("q", cache=cache) for n in (1, 2, 1)]
    assert [(run.answer, run.calls[0].cached) for run in runs] == [
        (1, False),
        (2, False),
        (1, True),
    ]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
def test_resolving_a_lazy_import_keeps_the_cache_key(cache):
    source = "lazy import colorsys\ndef get_third(request): return colorsys.ONE_THIRD"
    exec(compile(source, "app.py", "exec"), namespace := {})
    workers = [Worker("w", namespace["get_third"], price=(1, 1)) for _ in range(2)]
    runs = [one_step(worker).run("q", cache=cache) for worker in workers]
    assert [run.calls[0].cached for run in runs] == [False, True]


def test_a_function_that_cannot_be_seen_into_is_cached_only_by_its_key(cache):
    lock = threading.Lock()

    def hits(**key):
        g = one_step(Worker("w", lambda request: lock.locked(), price=(1, 1), **key))
        return [g.run("q", cache=cache).calls[0].cached for _ in range(2)]

    assert (hits(), hits(cache_key="v1")) == ([False, False], [False, True])


SCRIPT = """
import sys
from topoloom import Graph, Worker
WORDS = {"a", "b", "c", "d"}
def helper(text): return len(WORDS) + (text in {"x", "y", "z"})
g = Graph()
first = g.call("f", Worker("f", lambda r: helper(r.input), price=(1, 1)))
g.finish(g.call("m", Worker("m", "openai:fake", base_url=sys.argv[1]), needs=first))
print(*(call.cached for call in g.run("q", cache=sys.argv[2]).calls))
"""


def test_another_process_has_the_same_keys(server, cache, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, server.url, cache]
    printed = [subprocess.check_output(command, text=True).strip() for _ in range(2)]
    assert printed == ["False False", "True True"]


@pytest.mark.parametrize("as_chain", [False, True])
def test_a_hit_in_langchain_s_own_cache_is_free_streamed_or_not(server, as_chain):
    model = ChatOpenAI(model="fake", base_url=server.url, api_key="none", cache=InMemoryCache())
    g = one_step(
        Worker("w", model | (lambda reply: reply.text) if as_chain else model, price=(1, 2))
    )
    first, second, (*events, last) = g.run("q"), g.run("q"), g.stream("q")
    assert (len(server.seen), second.cost_usd, last.run.cost_usd) == (1, 0, 0)
    assert second.saved_usd == first.cost_usd > 0 and second.calls[0].cached
    assert as_chain or "".join(event.text for event in events) == first.answer


def test_a_cache_that_cannot_be_used_spends_nothing(server, cache):
    g = one_step(server.worker())
    with pytest.raises(InputError, match="cache= got a bool"):
        g.run("q", cache=True)
    g.run("q", cache=cache)
    with closing(sqlite3.connect(newer := cache.with_name("newer.db"))) as connection, connection:
        connection.execute("CREATE TABLE topoloom_cache_format AS SELECT 99 AS format_version")
    with pytest.raises(StoreError, match="format_version 99"):
        g.run("other", cache=newer)
    assert len(server.seen) == 1


def test_a_store_can_be_its_own_cache(server, db):
    g = Graph()
    g.finish(g.call("join", joined, needs=g.call("a", server.worker())))
    assert [g.run("q", store=db, cache=db).cost_usd > 0 for _ in range(2)] == [True, False]

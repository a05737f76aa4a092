"""A mistake in a graph raises before anything runs, naming the step and the remedy."""

import pytest

from tests.engine.kit import Tally, one_step, say
from topoloom import Graph, InputError, Plan, PlanError, Worker

W = Worker("writer", say("text"))


def duplicate_id(g):
    g.call("a", W), g.call("a", W)


def unknown_id(g):
    g.call("facts", W), g.finish(g.call("b", W, needs="fact"))


def unknown_worker(g):
    g.finish(g.call("a", "writter"))


def unbounded_cycle(g):
    g.call("a", W, needs="b"), g.finish(g.call("b", W, needs="a"))


def unused_step(g):
    g.call("spare", W), g.finish(g.call("a", W))


def no_terminator(g):
    g.call("a", W)


def two_terminators(g):
    g.finish(g.call("a", W)), g.finish("a")


def unknown_field(g):
    g.finish(g.call("a", W, "About {inptu}"))


def field_that_is_not_needed(g):
    g.finish(g.call("a", W), g.call("b", W, "{a}"))


def item_without_over(g):
    g.finish(g.call("a", W, "{item}"))


def too_many_steps(g):
    g.finish([g.call(f"s{n}", W) for n in range(1_001)])


def redo_of_no_ancestor(g):
    g.finish(g.verify("v", W, of=g.call("a", W), redo=g.call("b", W)), "b")


def overlapping_loops(g):
    a = g.call("a", W)
    g.finish(g.verify("v1", W, of=a), g.verify("v2", W, of=a))


def endless_recursion(g):
    g.finish(g.recurse("again"))


def wrong_weights(g):
    g.finish(g.call("a", W), g.call("b", W), weights=[1])


def nobody_capable(g):
    g.finish(g.subtask("a", "Look", capabilities=["image"]))


def unknown_tool(g):
    g.finish(g.call("a", W, tools=["search"]))


def unprintable_name(g):
    g.call("a\nb", W)


def negative_retries(g):
    g.verify("v", W, of=g.call("a", W), retries=-1)


def misspelt_option(g):
    g.call("a", W, need=["b"])


def twin_workers(g):
    g.call("a", Worker("writer", say("other")))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (duplicate_id, "already a step named 'a'. Give each"),
        (unknown_id, "'b' refers to an unknown step 'fact'. Did you mean 'facts'"),
        (unknown_worker, "'a' calls an unknown worker 'writter'. Did you mean 'writer'"),
        (unbounded_cycle, "'a' -> 'b' -> 'a' .* use repeat"),
        (unused_step, "Nothing uses step 'spare'. Pass it"),
        (no_terminator, r"no terminator. End it with finish\('a'\)"),
        (two_terminators, "both finish the run"),
        (unknown_field, "'a' has an unknown template field {inptu}. Did you mean 'input'"),
        (field_that_is_not_needed, "'b' .* Add 'a' to its needs"),
        (item_without_over, "'a' .* Add over="),
        (too_many_steps, "limit of 1,000 is passed at 's1000'. Fan out"),
        (redo_of_no_ancestor, "'v' cannot go back to 'b'. Set redo="),
        (overlapping_loops, "'v1' and 'v2' overlap"),
        (endless_recursion, "'again' would recurse on the same input"),
        (wrong_weights, "1 weights for 2 results"),
        (nobody_capable, r"'a' has no worker with the capabilities \['image'\]"),
        (unknown_tool, "'a' uses the tool 'search'"),
        (unprintable_name, "cannot name a step"),
        (negative_retries, "'v': retries"),
        (misspelt_option, "'a': need"),
        (twin_workers, "Two workers are named 'writer'"),
    ],
)
def test_a_mistake_in_a_graph(mistake, message):
    g = Graph(workers=[W])
    with pytest.raises(PlanError, match=message):
        mistake(g)
        g.run("")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 1}, "Did you mean 'budget_usd'"),
        ({"budget_usd": -1}, "budget_usd"),
        ({"budget_usd": float("nan")}, "budget_usd"),
        ({"store": "mysql://x"}, "SQLite file"),
        ({"attachments": ["absent.png"]}, "Cannot read absent.png"),
        ({"attachments": "one.png"}, "list of files"),
        ({"run_id": ""}, "cannot name a run"),
        ({"input": object()}, "cannot be recorded"),
    ],
)
def test_a_bad_option_runs_nothing(options, message):
    ran = Tally()
    with pytest.raises(InputError, match=message):
        one_step(ran.step("only")).run(**{"input": "", **options})
    assert not ran


@pytest.mark.parametrize(
    "settings",
    [{"price": 1}, {"price": (-1, 1)}, {"rate_limit": 0}, {"retries": 1.5}, {"base_url": "x"}],
)
def test_a_bad_worker_names_its_argument(settings):
    with pytest.raises(InputError, match=f"'w' has .*{next(iter(settings))}"):
        Worker("w", say(""), **settings)


@pytest.mark.parametrize("text", ["", "[]", '{"nodes": [{"kind": "call"}]}', "[" * 100_000])
def test_text_that_is_no_plan(text):
    with pytest.raises(PlanError):
        Plan.from_json(text)

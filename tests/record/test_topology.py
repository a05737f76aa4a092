import random

import networkx as nx
import pytest

from tests.viz import samples
from topoloom import Graph, Run, Worker
from topoloom.record import topology


@pytest.mark.parametrize(
    ("edges", "ends", "shape"),
    [
        ({"a": ""}, "a", "single"),
        ({"a": "", "b": "a", "c": "b"}, "c", "chain"),
        ({"a": "", "b": "a", "c": "ab"}, "c", "chain"),
        ({"a": "", "b": "", "c": "ab"}, "c", "tree"),
        ({"a": "", "b": "", "c": ""}, "abc", "tree"),
        ({"a": "", "b": "a", "c": "a", "d": "bc"}, "d", "dag"),
        ({"a": "", "b": "a", "c": "a"}, "bc", "dag"),
    ],
)
def test_shapes(edges, ends, shape):
    run = samples.wired(edges, ends=ends).run("x")
    assert (run.topology, run.worker_topology) == (shape, "single")


def test_a_loop_is_a_cycle_only_if_it_was_taken():
    assert samples.loop(passes_on=1).run("x").topology == "chain"
    run = samples.loop(passes_on=3).run("x")
    graph = topology.step_graph(run)
    assert run.topology == run.worker_topology == "cyclic"
    assert list(graph) == ["notes", "draft", "check", "publish"]
    assert graph.edges["check", "draft"] == {"kind": "retry", "weight": 2}
    assert graph.nodes["draft"]["attempts"] == 3
    assert graph.nodes["notes"]["cost_usd"] == 0.01
    assert topology.measure(graph).depth == 4


def test_nested_loops_each_go_back_to_their_own_step():
    g = Graph("nested")
    idea = g.call("idea", lambda r: r.attempt)
    draft = g.call("draft", lambda r: r.attempt, needs=[idea])
    inner = g.verify("inner", lambda r: r.inputs["draft"] % 2 == 0, of=draft)
    g.finish(g.verify("outer", lambda r: r.inputs["inner"] == 4, of=inner, redo=idea))
    edges = topology.step_graph(g.run("x")).edges(data=True)
    retries = {(a, b): data["weight"] for a, b, data in edges if data["kind"] == "retry"}
    assert retries == {("inner", "draft"): 2, ("outer", "idea"): 1}


def test_blocked_steps_did_not_run():
    graph = topology.step_graph(samples.fan_out(2, failing=[1]).run("x"))
    assert set(graph.edges) == {("numbers", "square[0]"), ("numbers", "square[1]")}


def test_measures_of_a_fan_out():
    assert topology.measure(topology.step_graph(samples.fan_out(4).run("x"))) == topology.Measures(
        shape="dag",
        nodes=6,
        edges=8,
        depth=3,
        width=4,
        density=8 / 30,
        cycles=0,
        hubs=("numbers", "total"),
    )


def test_two_fan_outs_need_no_edge_for_every_pair():
    g = Graph("twice")
    numbers = g.call("numbers", lambda r: list(range(30)))
    first = g.call("first", lambda r: r.item, over=numbers)
    second = g.call("second", lambda r: r.item, over=first)
    g.finish(g.call("third", lambda r: r.item, over=numbers, needs=[second]))
    graph = topology.step_graph(g.run("x"))
    assert list(graph.pred["second[7]"]) == ["first[7]"]
    assert nx.has_path(graph, "second[7]", "third[0]")
    assert graph.number_of_edges() == 5 * 30


def test_a_child_run_stands_in_for_its_step():
    graph = topology.step_graph(samples.recursion().run([1, 2, 3, 4]))
    assert nx.shortest_path(graph, "split", "half[1]/add") == [
        "split",
        "half[1]/small",
        "half[1]/add",
    ]
    assert set(graph.pred["merge"]) == {"half[0]/add", "half[1]/add"}


def test_turns_follow_each_other_and_fold_into_a_cycle_of_workers():
    run = samples.routed("a", "b", "a", "b")
    assert (run.topology, run.worker_topology) == ("chain", "cyclic")
    pooled = topology.worker_graph([run, run])
    assert set(pooled.edges(data="weight")) == {("a", "b", 4), ("b", "a", 2)}
    assert pooled.nodes["a"]["cost_usd"] == 0.04
    assert samples.routed("a", "a", "b").worker_topology == "chain"


def test_the_critical_path_takes_the_slow_branch():
    g = Graph("race")
    start = g.call("start", samples.slow("s", 0))
    sides = [
        g.call(name, samples.slow(name, seconds), needs=[start])
        for name, seconds in [("hare", 0), ("tortoise", 0.3), ("fox", 0)]
    ]
    g.finish(g.call("end", Worker("e", lambda r: "end"), needs=sides))
    path = topology.critical_path(g.run("x"))
    assert [result.step for result in path.values()] == ["start", "tortoise", "end"]


def test_cycles_are_counted_up_to_a_bound():
    assert topology.measure(nx.complete_graph("abc", nx.DiGraph)).cycles == 5
    dense = nx.complete_graph(map(str, range(40)), nx.DiGraph)
    assert topology.measure(dense).cycles == topology.MAX_CYCLES


@pytest.mark.parametrize("seed", range(10))
def test_implied_edges_match_networkx(seed):
    rng = random.Random(seed)
    graph = nx.DiGraph((a, b) for a in range(25) for b in range(a) if rng.random() < 0.2)
    expected = set(graph.edges) - set(nx.transitive_reduction(graph).edges)
    assert set(topology.implied_edges(graph)) == expected


def test_an_empty_run_has_measures():
    assert topology.measure(topology.step_graph(Run())).nodes == 0
    assert topology.critical_path(Run()) == {}


def test_one_worker_s_roles_are_separate_agents():
    graph, model = Graph(), Worker("model", lambda request: "text")
    draft = graph.call("draft", model, role="Reason.")
    notes = graph.call("notes", model, role="Criticise.", needs=draft)
    graph.finish(graph.call("again", model, role="Reason.", needs=notes))
    run = graph.run("q")
    assert (run.worker_topology, run.agent_topology) == ("single", "cyclic")
    assert [*topology.agent_graph(run)] == ["model", "model #2"]

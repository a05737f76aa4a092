import pytest

from tests.viz import samples
from topoloom.viz import draw
from topoloom.viz.views.progress import progress
from topoloom.viz.views.summary import summarize


def scored(run, **metadata):
    return run.model_copy(update={"metadata": metadata})


@pytest.fixture(scope="module")
def runs():
    long, other, short = (samples.routed(*order) for order in ("aba", "abc", "a"))
    return [
        scored(long, step=0, score=0),
        scored(other, step=0, score=1),
        scored(other, step=10, score=0.5),
        scored(short, step=10, score=1),
    ]


def test_the_gallery_groups_by_shape_and_shows_a_policy_s_cycle_among_its_agents(runs):
    shown = " | ".join(samples.texts(draw(iter(runs)).svg))
    assert "4 runs · 3 shapes" in shown
    assert "chain · 3 steps | 50% | 2 runs | score 0.75 · $0.03 a run" in shown
    assert "cyclic · 2 agents | 25% | 1 run | score 0.00" in shown
    assert "single · 1 step | 25% | 1 run | score 1.00 · $0.01 a run" in shown


def test_shapes_differ_by_their_edges_and_not_their_names():
    graphs = [
        samples.wired({"a": "", "b": "", "c": "ab"}, ends="c"),
        samples.wired({"z": "", "y": "", "x": "yz"}, ends="x"),
        samples.wired({"a": "", "b": "a", "c": "b"}, ends="c"),
        samples.wired({"a": "", "b": "a", "c": "ab"}, ends="c"),
        samples.wired({"a": "", "b": "", "c": "b"}, ends="ac"),
    ]
    shapes = summarize(g.run("x") for g in graphs).shapes
    assert [len(same_shape.runs) for same_shape in shapes] == [2, 2, 1]


def test_the_worker_graph_is_pooled(runs):
    drawn = samples.arrows(draw(runs, view="workers"))
    assert drawn == {("a", "b"): "×3", ("b", "a"): "×1", ("b", "c"): "×2"}


def test_figures_are_averaged_by_training_step(runs):
    axis, (early, late) = progress(summarize(runs[::-1]).runs)
    assert (axis, early.step, early.score, early.cycles) == ("training step", 0, 0.5, 0.5)
    assert (early.density, late.density) == pytest.approx(((1 + 2 / 6) / 2, 2 / 6 / 2))
    assert "$0.03 → $0.02" in samples.texts(draw(runs, view="timeline").svg)


@pytest.mark.parametrize("score", [None, "high", float("nan")])
def test_runs_without_steps_or_scores_go_by_order(runs, score):
    shown = samples.texts(draw([scored(runs[0], score=score)] * 3, view="timeline").svg)
    assert "By run" in shown
    assert "Score" not in shown


def test_scores_below_zero_are_on_the_scale(runs):
    rewards = [scored(runs[0], score=-1), scored(runs[0], score=1)]
    assert {"-1", "1"} <= set(samples.texts(draw(rewards, view="timeline").svg))

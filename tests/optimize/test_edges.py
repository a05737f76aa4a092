"""Edges for each question."""

import math

import pytest
import torch
from langgraph.checkpoint.memory import InMemorySaver

from tests.optimize.world import chance, model, number, right, rows
from topoloom import Graph, InputError, Reply, Run, load_run
from topoloom.optimize.edges.network import EdgeNetwork, edge_loss
from topoloom.training import Task

OPTIONS = {"edges": "per-question", "encoder": "hashing", "progress": False}


def questions(count, start=0):
    def topic(n):
        return "the engine" if chance("topic", n) < 0.4 else "a berth"

    numbers = range(start, start + count)
    return [Task(id=str(n), question=f"q{n} is on {topic(n)}", answer=f"a{n}") for n in numbers]


def by_topic(text):
    """The manual is needed for engines, and misleads about anything else. A rumour always does."""
    fits = ("engine" in text) == ("torque" in text)
    return right(text) if fits and "lies" not in text else "wrong"


def help_desk(behave=by_topic):
    g = Graph("help desk")
    manual = g.call("manual", model("manual", lambda text: "torque"), "Look up {input}")
    rumour = g.call("rumour", model("rumour", lambda text: "lies"))
    reader = model("reader", behave)
    g.finish(g.call("answer", reader, "Answer {input}", needs=[manual, rumour], history=True))
    return g


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tuned")


@pytest.fixture(scope="module")
def result(folder):
    return help_desk().optimize(questions(120), out=folder, **OPTIONS)


def test_the_loss_on_a_worked_example():
    log_policy = torch.tensor([[0.25, 0.75]]).log()
    entropy = 0.25 * math.log(4) + 0.75 * math.log(4 / 3)
    loss = edge_loss(log_policy, rewards=torch.tensor([[1.0, 0.2]]))
    assert loss.item() == pytest.approx(-(0.25 + 0.15) - 0.02 * entropy)


@pytest.mark.pyg
@pytest.mark.parametrize("messages", [True, False])
def test_only_messages_tell_an_edge_of_the_steps_before_it(messages):
    g, worker = Graph(), model("m", right)
    notes = g.call("notes", worker, needs=g.call("lookup", worker))
    g.finish(g.call("answer", worker, needs=notes))
    masks = torch.tensor([[0.0], [1.0]])
    network = EdgeNetwork(g.plan, [("notes", "answer")], masks, 4, messages).eval()
    before = network(torch.ones(1, 4))
    network.words[0] = 1
    assert torch.equal(network(torch.ones(1, 4)), before) != messages


@pytest.mark.pyg
def test_it_beats_all_fixed_edges_on_new_questions_and_drops_what_never_helps(result):
    assert rows(result) == {
        ("answer", "edge", "reads manual for some questions"),
        ("answer", "edge", "does not read rumour"),
        ("rumour", "step", "dropped"),
    }
    card = result.graph.score(questions(60, start=1_000), against=result.at(1))
    assert card.score > 0.95 and card.against.score < 0.75


@pytest.mark.pyg
def test_a_run_records_the_probabilities_and_its_pictures_show_them(result):
    runs = [result.graph.run(f"q1 is on {topic}") for topic in ("the engine", "a berth")]
    (taken,), (left,) = (Run.from_json(run.to_json()).turns[0].decision.edges for run in runs)
    assert (taken.source, taken.reader, taken.taken, left.taken) == (
        "manual",
        "answer",
        True,
        False,
    )
    assert taken.probability > 0.5 > left.probability and "manual" not in runs[1].steps
    for run, edge in zip(runs, (taken, left), strict=True):
        picture = run.draw()
        assert (
            "manual" in picture.svg
            and "%" in picture.svg
            and "manual → answer" in (picture.html.encode().decode("unicode_escape"))
        )
        assert f"stroke-width:{1 + 4 * edge.probability:.1f}px" in picture.mermaid
    assert "per question" in result.graph.draw().svg and "per question" in result.draw().svg


@pytest.mark.pyg
def test_the_folder_gives_the_same_network(result, folder):
    again, question = help_desk().tuned(folder), "q5 is on a berth"
    assert again.run(question).turns[0].decision == result.graph.run(question).turns[0].decision


@pytest.mark.pyg
def test_other_weights_are_refused(result, folder, tmp_path):
    (tmp_path / "tuned.json").write_bytes((folder / "tuned.json").read_bytes())
    (tmp_path / "edges.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match="not the file"):
        help_desk().tuned(tmp_path)


@pytest.mark.pyg
def test_it_embeds_like_any_graph(result, tmp_path):
    tuned, question = result.graph, "q7 is on the engine"
    assert tuned.as_tool().invoke(question) == tuned.as_runnable().invoke(question) == "a7"
    config = {"configurable": {"thread_id": "t"}}
    (app := tuned.compile(InMemorySaver())).invoke({"input": question}, config)
    state = app.get_state(config).values
    assert (state["answer"], state["results"]["manual"]) == ("a7", "torque")
    assert [event.kind for event in tuned.stream(question)][-1] == "finished"

    outer = Graph()
    outer.finish(outer.call("send", lambda r: r.prompt, needs=outer.call("t", tuned), approve=True))
    options = {"store": tmp_path / "runs.db", "run_id": "r"}
    paused = outer.run(question, **options)
    assert 0 < paused.cost_usd <= outer.estimate(question).cost_usd
    assert outer.run(question, replies=Reply.approve(), **options).answer == "a7"
    assert load_run(options["store"], "r")["t"].child.turns[0].decision.edges[0].taken
    with pytest.raises(InputError, match="as it was written"):
        tuned.optimize(questions(30), **OPTIONS)


@pytest.mark.pyg
def test_only_the_steps_that_ask_for_history_get_it(result):
    history = [("user", "a b c d e f g h"), ("assistant", "i j")]
    plain, told = (result.graph.run("q7 on the engine", history=each) for each in ([], history))
    more = [b.input_tokens - a.input_tokens for a, b in zip(plain.calls, told.calls, strict=True)]
    assert more == [0, 10]


@pytest.mark.pyg
def test_edges_stay_fixed_where_the_question_tells_nothing():
    def by_chance(text):
        return right(text) if chance(number(text), "torque" in text) < 0.6 else "wrong"

    result = help_desk(by_chance).optimize(questions(120), **OPTIONS)
    assert "The edges stay fixed" in str(result) and not result.graph.program().varies

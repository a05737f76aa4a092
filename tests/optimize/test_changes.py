"""Each kind of change is found where it helps, and holds on tasks that the search never had."""

import json
import random

import pytest
from pydantic import BaseModel

from tests.optimize.world import (
    ASKED,
    chance,
    model,
    number,
    one_step,
    optimize,
    right,
    rows,
    solver,
    tasks,
)
from topoloom import Graph, PlanError
from topoloom.nodes import template as templates
from topoloom.optimize.rewriter import as_template

UNSEEN = tasks(60, start=1_000)
dear, cheap = solver("dear", 1, price=10), solver("cheap", 1)


def gain(result, graph):
    """The gain in score, and the share of the cost, on new tasks."""
    card = result.graph.score(UNSEEN, against=graph)
    return card.difference.score.mean, card.cost_usd / card.against.cost_usd


def test_each_step_gets_the_cheapest_worker_that_can_do_it():
    def only_easy(text):
        return right(text) if "Copy" in text else "no idea"

    g = Graph("chain")
    hard = g.call("hard", dear, "Solve {input}")
    g.finish(g.call("easy", dear, "Copy {hard}", needs=hard))
    plan, result = g.plan, optimize(g, [model("small", only_easy)])
    assert rows(result) == {("easy", "worker", "small")} and g.plan == plan
    assert gain(result, g) == (0, pytest.approx(0.55))


def test_a_dearer_worker_is_taken_only_if_the_cost_ratio_allows():
    g = one_step(solver("weak", 0.3))
    result = optimize(g, [dear], budget_usd=1)
    assert result.graph is g and "raise cost_ratio" in str(result)
    assert result.at(10).score(UNSEEN).score == 1
    assert gain(optimize(g, [dear], cost_ratio=10), g)[0] > 0.5


def test_a_step_becomes_a_team():
    g = one_step(dear)
    result = optimize(g, [solver("ann", 0.85), solver("bob", 0.85)], count=150, cost_ratio=0.7)
    assert rows(result) == {("solve", "worker", "ann + bob, else dear")}
    points, cost = gain(result, g)
    assert points == 0 and cost < 0.7
    agreed = next(n for n in range(99) if max(chance("ann", n), chance("bob", n)) < 0.85)
    assert {call.worker for call in result.graph.run(f"q{agreed}").calls} == {"ann", "bob", "agree"}


class Found(BaseModel):
    answer: str


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_team_compares_data_and_a_member_that_fails_casts_no_vote(in_a_loop):
    def typed(name, skill, price, indent):
        def behave(text):
            fits = chance(name, number(text)) < skill
            return json.dumps({"answer": right(text)}, indent=indent) if fits else "Sorry."

        return model(name, behave, price)

    g, usual = Graph(), typed("usual", 1, 30, None)
    if in_a_loop:
        start = g.call("start", lambda request: Found(answer=request.input), output=Found)
        g.finish(g.repeat("solve", usual, start=start, max_rounds=1))
    else:
        g.finish(g.call("solve", usual, output=Found))
    pool = [typed("ann", 0.85, 1, None), typed("bob", 0.85, 1, 1)]

    def metric(answer, task):
        return json.loads(answer)["answer"] == task.answer

    result = optimize(g, pool, count=120, metric=metric, cost_ratio=0.7)
    assert [change.after for change in result.changes] == ["ann + bob, else usual"]
    assert result.graph.score(UNSEEN, metric).score == 1


def test_steps_in_child_graphs_loops_fan_outs_and_subtasks_are_tuned():
    judge = model("dear judge", lambda text: "PASS", price=10)
    either = model("either", lambda text: "PASS" if "PASS or FAIL" in text else right(text))
    g = Graph("nested", workers=[dear])
    items = g.call("items", lambda request: [request.input] * 2)
    each = g.call("each", one_step(dear), over=items)
    sub = g.subtask("sub", "Copy {each[0]}", needs=each)
    g.finish(g.repeat("loop", dear, "Copy {input}", start=sub, until=judge, max_rounds=2))
    result = optimize(g, [either], count=24)
    steps = ["each/solve", "sub", "loop/round", "loop/until"]
    assert rows(result) == {(step, "worker", "either") for step in steps}
    assert gain(result, g) == (0, pytest.approx(0.1))
    assert "either" in result.draw().svg and result.graph.plan.by_id["each"].worker == "one step"


def test_a_stand_in_keeps_the_role_and_the_tools_of_the_job():
    def needs_role(text):
        return right(text) if "Be exact." in text else "roughly"

    g = one_step(model("critic", needs_role, price=10, role="Be exact."))
    assert gain(optimize(g, [model("plain", needs_role)]), g) == (0, pytest.approx(0.1))

    def refund(order: str) -> str:
        """Refund an order."""

    agent = solver("agent", 1, tools=[refund], approve_tools=["refund"])
    stand_in = cheap.standing_in_for(agent)
    assert (stand_in.tools, stand_in.approve_tools, cheap.tools) == (agent.tools, ("refund",), ())


def test_a_reply_that_runs_long_and_wrong_is_cut_off():
    def rambles(text):
        return "um " * 900 if number(text) % 6 == 0 else right(text)

    g = one_step(model("rambler", rambles, max_output_tokens=1_000))
    result = optimize(g, prompts={"solve": ["Now solve {input}"]})
    assert rows(result) == {("solve", "limit", "64 tokens")}
    points, cost = gain(result, g)
    assert points == 0 and cost < 0.15


def test_a_step_that_is_cut_off_gets_more_room():
    def thinks(text):
        return f"{'so ' * 10 * (number(text) % 2)}Answer: {right(text)}"

    g = one_step(model("thinker", thinks), max_output_tokens=8)
    result = optimize(g, [solver("poor", 0)], cost_ratio=2)
    assert rows(result) == {("solve", "limit", "32 tokens")} and gain(result, g)[0] == 0.5


def careful(text):
    return right(text) if "Check" in text or number(text) % 3 == 0 else "oops"


def test_the_best_of_the_user_s_prompts_is_taken():
    g = one_step(model("m", careful))
    result = optimize(g, prompts={"solve": ["Guess {input}", "Check {input}"]})
    assert rows(result) == {("solve", "prompt", "Check {input}")} and gain(result, g)[0] > 0.6


def test_a_rewriter_reads_failures_and_its_text_stays_text():
    cases = []

    def rewrite(text):
        cases.append(json.loads(text.splitlines()[-1]))
        return "Check {input} {context}" if cases[-1]["variant"] == "1.2" else "Check it"

    g = one_step(model("m", careful))
    result = optimize(g, rewriter=model("rewriter", rewrite), cost_ratio=2)
    assert rows(result) == {("solve", "prompt", "Check {input} {{context}}")}
    assert gain(result, g)[0] > 0.6
    failure = cases[0]["failures"][0]
    assert "oops" in failure["given"] and failure["right"] == right(failure["question"])


@pytest.mark.parametrize(
    ("text", "template"),
    [("{a.b} }{ {x}", "{a.b} }}{{ {{x}}"), ("{{a.b}}", "{{{a.b}}}"), ("No field", None)],
)
def test_a_rewrite_has_the_old_fields_and_no_others(text, template):
    assert as_template(text, like="Use {a.b}") == template


def test_any_rewrite_renders_as_it_was_written():
    rng = random.Random(0)
    for _ in range(2_000):
        pieces = rng.choices(["{", "}", "{a}", "{b}", "a", '{"k": ', " "], k=rng.randint(0, 7))
        text = "".join(rng.sample([*pieces, "{a}"], len(pieces) + 1))
        rendered = templates.render(as_template(text, like="{a}"), {"a": "<A>"})
        assert rendered == text.replace("{a}", "<A>")


def test_a_new_worker_takes_no_subtask_that_was_not_given_to_it():
    coder = solver("coder", 1, price=10, capabilities=["code"])
    g = Graph(workers=[coder])
    kept = g.subtask("kept", "Solve {input}", capabilities=["code"])
    g.finish(g.call("copy", dear, "Copy {kept}", needs=kept))
    result = optimize(g, [solver("intern", 1, capabilities=["code"])], count=15, keep=kept)
    assert [call.worker for call in result.graph.run("q1").calls] == ["coder", "intern"]


def test_a_misleading_input_is_dropped_with_the_steps_behind_it():
    g = Graph()
    gossip = g.call("gossip", model("gossip", lambda text: "psst"))
    rumour = g.call("rumour", model("rumour", lambda text: "lies"), needs=gossip)
    fact = g.call("fact", cheap)
    reader = model("reader", lambda text: "wrong" if "lies" in text else right(text))
    g.finish(g.call("answer", reader, "Copy {fact}", needs=[fact, rumour]))
    result = optimize(g)
    assert rows(result) == {
        ("answer", "edge", "does not read rumour"),
        ("rumour", "step", "dropped"),
        ("gossip", "step", "dropped"),
    }
    assert gain(result, g)[0] == 1
    for form in ("svg", "mermaid", "html", "graphml"):
        assert getattr(result.draw(), form).count("rumour") > 0


def offering(reader):
    g = Graph()
    hint = g.call("hint", model("hinter", lambda text: "Check"))
    answer = g.call("answer", reader, "Solve {input}")
    g.finish(answer)
    g.offer(hint, to=answer)
    return g


def test_an_offered_step_runs_only_once_it_has_proved_itself():
    g = offering(model("m", careful))
    assert [*g.run("q1").steps] == ["answer", "finish"] and "offered" in g.draw().svg
    result = optimize(g, cost_ratio=3)
    assert rows(result) == {("answer", "edge", "reads hint"), ("hint", "step", "runs")}
    assert gain(result, g)[0] > 0.6
    assert not optimize(offering(cheap), cost_ratio=3).changes


@pytest.mark.parametrize(
    ("source", "reader", "message"),
    [
        ("hnit", "answer", "Did you mean 'hint'"),
        ("hint", "finish", "a step with a worker"),
        ("answer", "hint", "in a cycle"),
    ],
)
def test_a_bad_offer_is_refused(source, reader, message):
    g = offering(cheap)
    with pytest.raises(PlanError, match=message):
        g.offer(source, to=reader)
        g.validate()


def test_a_verifier_that_only_costs_is_dropped_and_its_name_still_reads():
    g = Graph()
    check = g.verify("check", model("yes", lambda text: "PASS", 10), of=g.call("draft", cheap))
    g.finish(g.call("copy", lambda request: request.inputs["check"], needs=check))
    result = optimize(g)
    assert rows(result) == {("check", "step", "dropped")}
    ASKED.clear()
    assert result.graph.run("q5").answer == "a5" and ASKED == {"cheap": 1}


def test_a_verifier_that_helps_gets_more_retries():
    g = Graph()
    draft = g.call("draft", model("m", lambda text: right(text) if "sent back" in text else "no"))
    g.finish(g.verify("check", lambda r: r.inputs["draft"] != "no", of=draft, retries=0))
    result = optimize(g, cost_ratio=20)
    assert rows(result) == {("check", "retries", "1")} and gain(result, g)[0] == 1


def test_of_two_inputs_that_each_suffice_one_stays():
    g = Graph()
    sources = [g.call(name, model(name, lambda text: "Check", price=5)) for name in ("a", "b")]
    g.finish(g.call("answer", model("m", careful), "Solve {input}", needs=sources))
    result = optimize(g)
    points, cost = gain(result, g)
    assert points == 0 and cost < 0.6


def test_free_workers_are_weighed_by_their_tokens():
    wordy = model("wordy", lambda text: f"{'so ' * 10}Answer: {right(text)}", price=0)
    result = optimize(one_step(wordy), [solver("terse", 1, price=0), cheap])
    assert rows(result) == {("solve", "worker", "terse")} and "in tokens" in str(result)

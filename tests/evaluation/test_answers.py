"""Finding an answer in a reply, and telling when two are the same."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topoloom import Orchestrator, Worker
from topoloom.errors import InputError
from topoloom.evaluation import gold
from topoloom.evaluation.answers import answer_key
from topoloom.evaluation.metrics import choice, exact, math, number, resolve_metric, strict
from topoloom.evaluation.tasks import Task

FOUR = ("north", "south", "east", "west")


def tasks(*answers):
    return [Task(id=str(n), question="?", answer=answer) for n, answer in enumerate(answers)]


@pytest.mark.parametrize(
    ("reply", "right"),
    [
        ("The bill is $27.00.", "27"),
        (r"\boxed{\$4{,}200}", "4200"),
        (r"\boxed{30\,000}", "30000"),
        (r"The answer is -\$15.", "-15"),
        ("Answer: 6 (2 a day for 3 days, or 42 in 21 days).", "6"),
        ("**Answer:** In 4 hours he walks **20** km.", "20"),
        ("Answer: 2 1/2 cups", "2.5"),
        ("Answer: 1.5 million", "1,500,000"),
        ("Answer: seven", "7"),
        ("Die Antwort ist 1.234,5.", "1234.5"),
        ("La réponse est 0,75.", "3/4"),
        ("因此答案是-12。", "-12"),
        ("It is 36.", "Three dozen is 3*12=<<3*12=36>>36.\n#### 36"),
    ],
)
def test_a_number_is_found_however_it_is_dressed(reply, right):
    assert (number(reply, right), number(reply, "99")) == (1, 0)


@pytest.mark.parametrize(
    "reply", ["答案：C", "所以选C", "正解はCです。", "Respuesta: C", "Ответ: (C)"]
)
def test_an_option_is_found_in_other_languages(reply):
    assert choice(reply, "C", FOUR) == 1


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ("Water boils at 100°C", "choice"),
        ("We need the mean, E[A]", "choice"),
        ("(A) is too small, and (B) is too large.", "choice"),
        ("A. north\nB. south\nC. east", "choice"),
        ("Option B is wrong.", "choice"),
        ("With x = 3 both sides differ, so there is no solution.", "number"),
        ("2 + 2 = 4\nAnswer: cannot be determined", "number"),
        ('{"working": "5 times 3", "answer": ""}', "number"),
        ("It took some thought.\nAnswer:", "exact"),
        ("I don't know.", "auto"),
    ],
)
def test_no_vote_is_invented(reply, kind):
    assert answer_key(reply, kind, FOUR) is None


@pytest.mark.parametrize(
    ("reply", "right", "score"),
    [
        (r"\boxed{\frac{\sqrt{2}}{2}}", r"1/\sqrt2", 1),
        (r"So $x = 3\sqrt{2}$.", r"\sqrt{18}", 1),
        (r"\boxed{3\sqrt{2}}", "3", 0),
        (r"Answer: x^2 + 2x + 1", "(x+1)^2", 1),
        (r"Answer: x^2 + 2x - 1", "(x+1)^2", 0),
        (r"\boxed{\left(1, \tfrac12\right)}", "(1, 0.5)", 1),
        (r"\boxed{(1, 2]}", "[1, 2]", 0),
        (r"\boxed{\{2, 1\}}", r"\{1, 2\}", 1),
        (r"Answer: 2pi", r"2\pi", 1),
        (r"\boxed{45^\circ}", "45", 1),
        (r"\boxed{3.14}", r"\pi", 0),
        (r"\boxed{9^{9^{9^{9}}}}", "1", 0),
        (r"\boxed{(9^{9^{9^{9}}}, 1)}", "1", 0),
    ],
)
def test_formulas_are_compared_by_value(reply, right, score):
    assert math(reply, right) == score


@pytest.mark.parametrize(
    "same",
    [
        ("18", "$18.00", "Answer: 18 dollars"),
        ("4 July 1990", "July 4th, 1990", "1990-07-04"),
        ("The Hague", "Answer: **hague**."),
        ("São Paulo", "Sao Paulo"),
    ],
)
def test_short_texts_of_one_meaning_vote_together(same):
    assert len({answer_key(each, "auto") for each in same} - {None}) == 1


@pytest.mark.parametrize(
    "pair", [("x + 1", "x - 1"), ("C", "C++"), ("5 May", "6 May"), ("-2", "2")]
)
def test_short_texts_that_differ_do_not(pair):
    assert len({answer_key(each, "auto") for each in pair}) == 2


def test_the_strict_metric_keeps_case_and_spacing():
    assert strict("```\n[1, 'A']\n```", "[1, 'A']") == strict("Hm.\nAnswer: aB", "aB") == 1
    assert strict("[1,'A']", "[1, 'A']") == strict("ab", "aB") == 0 < exact("ab", "aB")


def test_an_untrained_router_votes_by_value():
    said = {"cheap": "18", "fair": "$18.00", "dear": "20"}
    pool = [
        Worker(name, lambda _, text=text: text, price=(n, n))
        for n, (name, text) in enumerate(said.items(), 1)
    ]
    assert Orchestrator(pool, "adaptive").run("What do they cost?").answer in ("18", "$18.00")


@pytest.mark.parametrize(
    ("answers", "name", "reason"),
    [
        (["1", "2.5", "So it is 6.\n#### 6"], "number", "3 of 3 answers are numbers"),
        (["1", "2", "none"], "number", "2 of 3 answers are numbers, and the rest"),
        (["1", "2", r"\sqrt{3}"], "math", "numbers or formulas"),
        (["Oslo", "Lima", "7"], "exact", "2 of 3 answers are short texts"),
        (["one long answer that runs on for many words"], "f1", "longer than 5 words"),
        (["Oslo", "7"], "exact", "no one form"),
    ],
)
def test_the_metric_suits_most_answers_and_says_why(answers, name, reason):
    metric = resolve_metric(None, tasks(*answers))
    assert metric.name == name and reason in str(metric)


async def test_an_odd_answer_out_is_compared_as_text():
    listed = tasks("1", "2", "none")
    metric = resolve_metric(None, listed)
    replies = ["It is $1.00", "Answer: 3", "Answer: None."]
    assert [await metric.score(*pair) for pair in zip(replies, listed, strict=True)] == [1, 0, 1]
    metric.check(listed[2])
    with pytest.raises(InputError, match="can read"):
        resolve_metric("number").check(listed[2])


def test_without_the_math_extra_formulas_are_still_scored_and_the_reason_says_how(monkeypatch):
    monkeypatch.setattr(gold, "find_spec", lambda name: None)
    metric = resolve_metric(None, tasks(r"\sqrt{3}"))
    assert metric.name == "exact" and "math extra" in str(metric)


PIECES = [
    *r"12x,.-/^!({[]})$= ",
    "\n",
    "Answer: ",
    r"\boxed{",
    r"\frac",
    r"\sqrt",
    "9e99",
    "答案是",
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(["math", "auto", "strict"]))
def test_any_reply_has_a_key_or_none(reply, kind):
    key = answer_key(reply, kind)
    assert key is None or key.strip()

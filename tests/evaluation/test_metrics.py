import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topoloom.errors import InputError
from topoloom.evaluation.answers import answer_key, extract, listed_choices
from topoloom.evaluation.metrics import choice, exact, number, resolve_metric, token_f1
from topoloom.evaluation.tasks import Task

CITIES = ("Lyon", "Paris", "Nice", "Lille")
KINDS = ("exact", "choice", "number", "f1")


@pytest.mark.parametrize(
    "reply",
    [
        "B",
        "b",
        "(B)",
        "**B**",
        "B. Paris",
        "paris.",
        "Answer: B",
        "**Answer:** B",
        "The answer is (B).",
        "The answer is B because A is inland.",
        "A city on the Seine is needed, so I pick B",
        "At first the answer is A.\nOn reflection, the answer is **B**.",
        "<think>The answer is C.</think>\nOption B",
        '```json\n{"reason": "not A", "answer": "B"}\n```',
        r"\boxed{\text{B}}",
    ],
)
def test_a_choice_is_read_however_it_is_written(reply):
    assert extract(reply, "choice", CITIES) == "B"
    assert choice(reply, "B", CITIES) == choice(reply, "Paris", CITIES) == 1


@pytest.mark.parametrize("reply", ["", "I cannot tell.", "A hard one.", "Z"])
def test_a_reply_with_no_option_casts_no_vote(reply):
    assert answer_key(reply, "choice", CITIES) is None


@pytest.mark.parametrize(
    ("reply", "gold", "score"),
    [
        ("-5", "5", 0),
        ("1.5", "15", 0),
        ("−5", "-5", 1),
        ("It costs $1,200.00.", "1200", 1),
        ("3 boxes of 4 make 12", "12", 1),
        ("The answer is 12, from 3 boxes of 4.", "12", 1),
        ("Answer: 3 * 4 = 12", "12", 1),
        (r"so \boxed{\frac{3}{4}} of the 8", "0.75", 1),
        ("pages 10-12", "12", 1),
        ('{"answer": 0}', "0", 1),
        ("#### 72", "72", 1),
        ("2e3", "2000", 1),
        ("none", "0", 0),
    ],
)
def test_numbers_are_compared_by_value(reply, gold, score):
    assert number(reply, gold) == score


def test_exact_match_keeps_signs_and_points():
    assert exact("The answer is **Paris**.", "paris") == 1
    assert exact("-5", "5") == exact("1.5", "15") == exact("", "") == 0


def test_token_f1_matches_a_worked_example():
    # Precision 2/3 and recall 2/2.
    assert token_f1("The Eiffel Tower, Paris", "eiffel tower") == pytest.approx(0.8)
    assert token_f1("", "tower") == 0


def test_choices_are_read_back_from_a_prompt():
    task = Task(id="1", question="A. Dumas lived where?", choices=CITIES)
    assert listed_choices(task.prompt) == CITIES


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*'AB1,.-/e{}"* \n٣', "answer is ", '"answer":', r"\boxed{", "0"])),
    st.sampled_from(KINDS),
)
def test_any_reply_has_a_key_or_none(pieces, kind):
    key = answer_key("".join(pieces), kind)
    assert key is None or key.strip()
    if key and kind in ("choice", "number"):
        assert answer_key(extract("".join(pieces), kind), kind) == key


async def test_a_metric_is_chosen_to_suit_the_tasks_and_checks_what_a_function_returns():
    task = Task(id="1", question="2 + 2?", answer="4")
    assert await resolve_metric(None, [task]).score("It is 4.0", task) == 1
    with pytest.raises(InputError, match="from 0 to 1"):
        await resolve_metric(lambda reply, task: 7).score("4", task)
    with pytest.raises(InputError, match="Did you mean 'number'"):
        resolve_metric("numbers")
    with pytest.raises(InputError, match="no answer"):
        resolve_metric("number").check(Task(id="2", question="?", answer="four"))

import random

import pytest

from topoloom import CallError, Request
from topoloom.demo import checks
from topoloom.demo.everyday import lessons
from topoloom.demo.exercises import CALCULATOR, exercises
from topoloom.demo.numerals import read_number
from topoloom.demo.passages import retrieve
from topoloom.demo.quantities import locate, quantities
from topoloom.demo.scope import misfit
from topoloom.demo.tables import parallel
from topoloom.demo.thresholds import allows
from topoloom.demo.workers import calculator, checker

OFFICES = (
    "The firm has three offices. Lyon has 40 employees. Porto has 25 employees, and Graz has 12. "
    "The rent is $900 a month."
)


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,200 seats", 1200),
        ("$4.50", 4.5),
        ("−5 degrees", -5),
        ("twenty-one", 21),
        ("2.5 million", 2_500_000),
        ("3 May 1938", 1938),
        ("1,5", None),
        ("10:30", None),
        ("two hundred and five", None),
        ("many", None),
    ],
)
def test_a_number_is_read_or_else_refused(text, number):
    assert read_number(text) == number


@pytest.mark.parametrize(
    ("lookup", "passed"), [("48 seats", True), ("4", False), ("6 or 48", False), ("seats", False)]
)
def test_a_lookup_must_be_a_number_from_the_context(lookup, passed):
    context = "6 carriages of 48 seats"
    request = Request(context=context, instruction=checks.NUMBER_FOR, inputs={"first": lookup})
    assert checker().model(request).passed == passed


@pytest.mark.parametrize(
    ("formula", "answer"),
    [("#1 + #2", "1248"), ("#1 / #2", "25"), ("'O'Hare' if #1 > #2 else 'Midway'", "O'Hare")],
)
def test_a_formula(formula, answer):
    request = Request(instruction=formula, inputs={"a": "1,200 people", "b": "48"})
    assert calculator().model(request) == answer


def test_a_result_is_a_value_and_never_code():
    with pytest.raises(CallError, match="not one clear number"):
        calculator().model(Request(instruction="#1 * 2", inputs={"a": "len('abc')"}))


def test_a_long_context_is_cut_to_what_bears_on_the_question():
    text = "\n\n".join([*["The weather was mild."] * 400, "The Puffin seats 124."])
    found = retrieve("How many does the Puffin seat?", text, 100)
    assert found.startswith("The Puffin seats 124.") and len(found) <= 100


def test_the_generator_is_seeded_and_varied():
    made = exercises(210)
    assert made == exercises(210) != exercises(210, seed=1)
    shapes = {"lookup", "sum", "difference", "product", "ratio", "comparison", "two-hop"}
    assert {each.shape for each in made} >= shapes
    for each in made:
        assert each.steps[-1].worker == CALCULATOR or each.task.answer in each.task.context.replace(
            ",", ""
        )


def works_out(formula, *results, question="", context=""):
    inputs = {str(at): each for at, each in enumerate(results)}
    return calculator().model(Request(question, context, formula, inputs))


def problem(rule, *results, question="q", context=OFFICES):
    inputs = {str(at): each for at, each in enumerate(results)}
    return checker().model(Request(question, context, rule, inputs)).feedback


@pytest.mark.parametrize(
    ("formula", "results", "answer"),
    [
        ("rise(#1, #2)", ["$50 million", "$40 million"], "25"),
        ("percent(#1, #2)", ["1", "3"], "33.3333"),
        ("off(#1, #2)", ["$25", "20%"], "20"),
        ("least(A | B's | C)", ["2 hours", "90 minutes", "1 day"], "B's"),
        ("most(#1)", [{"Lyon": "40", "Graz": "12", "Porto": "40"}], "Lyon and Porto"),
        ("sum(#1)", [{"Lyon": "40 employees", "Graz": "12"}], "52"),
        ("over(#1, 20)", [{"Lyon": "40", "Graz": "12"}], "1"),
    ],
)
def test_percentages_choices_and_tables(formula, results, answer):
    assert works_out(formula, *results) == answer


def test_a_comparison_is_in_the_question_s_unit():
    asked = {"question": "Did it last more than an hour?", "context": "It took 47 minutes."}
    assert works_out("#1 > 1", "47 minutes", **asked) == "no"


@pytest.mark.parametrize(
    ("question", "text", "answer"),
    [
        ("Can I return a product after 45 days?", "Return any product within 30 days.", False),
        ("Can I return it after 30 days?", "Returns are taken within 30 days.", True),
        ("Can I return it after 3 weeks?", "Returns are taken within 30 days.", True),
        ("Is shipping free on $90?", "Shipping is $7. Orders over $90 ship free.", False),
        ("Is a 25 kg bag allowed?", "Bags over 23 kg cost extra.", False),
        ("Do I pay extra for a 25 kg bag?", "A bag may weigh up to 23 kg.", True),
        ("Is a $150 hotel OK?", "Meals go up to $60 a day and hotels up to $180.", True),
        ("Will a 40 cm vase fit?", "Nothing taller than 48 cm will fit.", True),
        ("Can my 9 year old ride free?", "Children under 6 ride free.", False),
        ("Can I bring a 30 kg dog?", "A bag may weigh up to 23 kg.", None),
    ],
)
def test_a_limit_is_found_with_its_side(question, text, answer):
    assert allows(question, text) is answer


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "In the spring of this year the whole patrol moved 415 toads at\n"
            "Quarry Lane, 690 at Mill End and 128 here.",
            [415, 690, 128],
        ),
        (OFFICES, [40, 25, 12]),
        ("It planted 245 trees: 120 oaks, 80 limes and 45 ashes. It has 9 staff.", [120, 80, 45]),
        ("Sales were $50. Books made $35, maps $10 and pens $5. Costs were $42.", [35, 10, 5]),
    ],
)
def test_a_list_is_found_from_one_of_its_numbers(text, values):
    assert [each.value for each in parallel(locate(str(values[0]), text), text)] == values


@pytest.mark.parametrize(
    ("asked", "result", "why"),
    [
        ("How many employees does Lyon have?", "40", ""),
        ("How many employees does the Paris office have?", "40", "does not mention Paris"),
        ("How many offices are there?", "40 employees", "does not count offices"),
        ("How many desks does Lyon have?", "40", "does not count desks"),
        ("How many employees did Lyon have in 2019?", "40", "says nothing of 2019"),
        ("How much is the rent for a year?", "$900", "for one month, and not one year"),
        ("How long does the tram take?", "25", "does not say how long"),
        ("How much is the tram?", "$900", "about something else"),
        ("How much is a rent rebate?", "$900", "does not mention all"),
        ("How deep is the rent?", "$900", "does not say how deep"),
        ("How loud is Lyon?", "40", "does not say how loud"),
        ("What is the rent?", "$900", ""),
        ("How much is the rent?", "40 employees", "about something else"),
        ("Who runs Lyon?", "40", "not a person"),
        ("Who runs Lyon?", "unanswerable", "does not seem to say"),
    ],
)
def test_a_lookup_is_checked_against_what_was_asked(asked, result, why):
    found = problem(checks.ANSWERS + asked, result, question=asked)
    assert why in found and bool(found) == bool(why)


def test_two_lookups_may_not_find_one_number_and_a_list_must_be_whole():
    assert "same 40" in problem(checks.DISTINCT, "0", "40", "40 employees")
    two = {"Lyon": "40", "Porto": "25"}
    assert "should be 3" in problem(checks.LISTS + "How big is each office?", two)


@pytest.mark.parametrize(
    ("question", "lookups", "formula", "why"),
    [
        ("How much are five teas?", ["How much is a tea?"], "#1 * 5", ""),
        (
            "How much are five teas?",
            ["How much is a tea?"],
            "#1 * 50",
            "that the question does not",
        ),
        (
            "How much are 5 teas and 4 buns?",
            ["How much is a tea?"],
            "#1 * 5",
            "leaves out '4 buns'",
        ),
        ("Can I return it after 45 days?", ["How long?"], "#1 * 45", "yes or no only by"),
        ("By what percent did it grow?", ["Before?", "Now?"], "(#1 + #2) / 2", "a percentage"),
        ("Which office is the smallest?", ["Which office?"], "", "the least"),
        ("Is Lyon bigger than Graz?", ["Size of Graz?", "Size of Lyon?"], "#1 > #2", "wrong way"),
        ("What was the profit?", ["Before?", "Now?"], "#1 - #2", "not asked for"),
        ("How much?", ["How much?"], "open(#1)", "no plan that can run"),
        ("How much?", ["How much?"], "#1 + #2", "no plan that can run"),
    ],
)
def test_a_plan_must_fit_its_question(question, lookups, formula, why):
    found = misfit(question, lookups, formula)
    assert why in found and bool(found) == bool(why)


def test_every_plan_that_is_taught_fits_its_question():
    for question, steps in lessons(2):
        *lookups, formula = [step.text for step in steps] if steps[1:] else [question, ""]
        why = misfit(question, lookups, formula)
        assert not why or (not formula and "yes or no" in why), (question, why)


def test_the_rules_take_any_text():
    rng = random.Random(0)
    pieces = [*"0123456789$%.,:;-?!\n", " ", " ", "each ", "how many ", " and ", "Lyon", " kg", "İ"]
    for _ in range(300):
        question, text, result = ("".join(rng.choices(pieces, k=n)) for n in (12, 60, 3))
        assert allows(question, text) in (True, False, None)
        assert isinstance(misfit(question, [text], result), str)
        assert isinstance(problem(checks.NUMBER_FOR + question, result, context=text), str)
        assert all(
            each in parallel(each, text) or len(quantities(text)) > 2 for each in quantities(text)
        )

"""Replies as models really write them: clean, messy and wrong."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.planners.stage import (
    UNUSED,
    after,
    complete,
    delegate,
    final,
    lists,
    redo,
    routes,
    started,
)
from topoloom.errors import PlanError
from topoloom.nodes.validation import validate_plan
from topoloom.policies.conductor import Conductor
from topoloom.policies.conductor import reply as conductor
from topoloom.policies.conductor.reply import WorkflowStep
from topoloom.policies.orchestra import Orchestra
from topoloom.policies.orchestra import reply as orchestra
from topoloom.policies.planning.text import MAX_REPLY_CHARS
from topoloom.policies.uno import Uno
from topoloom.policies.uno import reply as uno
from topoloom.record import WorkerInfo

RUN = started("quick", WorkerInfo(name="deep", tools={"run_python": "Runs code."}))
CLEAN = {
    Conductor: lists([0, 1], ["Do part 0", "Do part 1"], [[], [0]]),
    Uno: routes((1, "quick", "direct_answer", ""), (2, "deep", "run_python", "1")),
    Orchestra: delegate({"model": "quick"}, {"model": "deep", "depends_on": [0]}),
}
DRAFT = {
    Conductor: lists([1], ["A draft"], [[]]),
    Uno: routes((1, "deep", "reason", "")),
    Orchestra: delegate({"model": "deep"}),
}
WRAPPINGS = [
    "```\nPLAN\n```",
    "Sure! Here's the plan (it's {short}):\n\n```json\nPLAN\n```\nTell me if [that] won't do.",
    "<think>Perhaps\nDRAFT\nNo.</think>\nPLAN",
    "The template opened this thought.\nDRAFT\n</think>PLAN",
    "First try:\nDRAFT\nOn reflection:\nPLAN",
    "PLAN\n<thinking>Or else\nDRAFT</thinking>",
    "\ufeff \r\nPLAN\r\n",
]
each_format = pytest.mark.parametrize("kind", CLEAN)


@each_format
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrapping_does_not_change_the_plan(kind, wrapping):
    wrapped = wrapping.replace("PLAN", CLEAN[kind]).replace("DRAFT", DRAFT[kind])
    assert kind(UNUSED).read(RUN, wrapped) == kind(UNUSED).read(RUN, CLEAN[kind])


@each_format
def test_no_part_of_a_cut_off_reply_runs(kind):
    for end in range(len(CLEAN[kind])):
        with pytest.raises(PlanError):
            kind(UNUSED).read(RUN, CLEAN[kind][:end])


@each_format
@pytest.mark.parametrize("opening", ["{}\nOn reflection:\n", "<think>{}"])
def test_a_draft_does_not_run_when_what_follows_is_cut_off(kind, opening):
    with pytest.raises(PlanError, match="cut off"):
        kind(UNUSED).read(RUN, opening.format(DRAFT[kind]) + CLEAN[kind][:-9])


@pytest.mark.parametrize(
    "text",
    [
        "* **Model IDs**: ['1', '0']\n* **Subtask**: ['Go', 'Stop',]\n* **Access**: [[], 'all']",
        '{"model_id": [1, 0], "subtasks": ["Go", "Stop"], "access_list": [[], ["all"]]}',
        'access_list=[[], [ALL]]\nmodel_id = [1, # deep\n 0]\n`subtasks` = [“Go”, """Stop"""]',
    ],
)
def test_conductor_reads_loose_lists(text):
    assert conductor.parse(text) == (WorkflowStep(1, "Go"), WorkflowStep(0, "Stop", "all"))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"Show \frac{a}{b} \neq \beta \times \rho"', r"Show \frac{a}{b} \neq \beta \times \rho"),
        (r'"Show \\frac{1}{2}\nthen \"stop\" \u00e9"', 'Show \\frac{1}{2}\nthen "stop" é'),
        ("'Don't index a[0] twice'", "Don't index a[0] twice"),
        ('"Define "entropy" briefly"', 'Define "entropy" briefly'),
        ('"Explain model_id = [7] in “plain” words"', "Explain model_id = [7] in “plain” words"),
        (r'"Say \ud83d\ude00 and \ud83d"', "Say 😀 and ?"),
    ],
)
def test_strings_keep_their_meaning(written, meant):
    assert conductor.parse(f"model_id=[0] subtasks=[{written}] access=[[]]")[0].subtask == meant
    text = f'{{"action": "complete", "params": {{"answer": {written}}}}}'
    assert orchestra.parse(text).answer == meant


def test_uno_reads_loose_tags_and_drops_invented_results():
    reply = uno.parse(
        "One <route>, and no <obs>.\n<PLAN round=1><subtask id='4'>Sort</subtask></PLAN>"
        "<route skill='reason' subtask=4 model=“deep”>Is a < b && b &gt; <b>c</b>?</route>"
        "<obs subtask='4'>yes</obs><final_answer>yes</final_answer>"
    )
    route = uno.Route(4, "deep", "reason", "Is a < b && b > <b>c</b>?", (), "Sort")
    assert reply == uno.UnoAction(routes=(route,))


@pytest.mark.parametrize(
    "text", ['Add <Route path="/" /> there', "Wrap it in <plan> and </plan>", '<verify x="1">']
)
def test_uno_keeps_markup_that_is_not_its_own(text):
    assert uno.parse(final(text)).answer == text
    assert uno.parse(DRAFT[Uno].replace("Do part 1", text)).routes[0].query == text


def test_uno_lets_no_answer_override_its_routes():
    assert uno.parse(CLEAN[Uno] + final("guess")) == uno.parse(CLEAN[Uno])


def test_uno_takes_satisfied_for_pass():
    assert uno.parse('<verify status="satisfied"/>' + final("7")).verify.passed


def test_orchestra_reads_a_lone_task_in_python_spelling():
    text = "{'action': 'delegate_task', 'params': {'task_instruction': 'Go', 'tools': None,},}"
    assert orchestra.parse(text).tasks == (orchestra.Delegation(task_instruction="Go"),)


@pytest.mark.parametrize("answer", [0, 1.5, False, "None", [1, "a", True], {"n": 2, "x": None}])
def test_orchestra_keeps_an_answer_of_any_json_type(answer):
    expected = answer if isinstance(answer, str) else json.dumps(answer)
    assert orchestra.parse(complete(answer)).answer == expected


@pytest.mark.parametrize(
    ("kind", "text", "complaint"),
    [
        (Conductor, "{}", "no model_id or subtasks or access_list"),
        (Conductor, lists([0, 1], ["a"], [[]]), "model_id has 2 entries, subtasks 1"),
        (Conductor, lists([2], ["a"], [[]]), "unknown worker 2. Use a number from 0 to 1"),
        (Conductor, lists([-1], ["a"], [[]]), "unknown worker"),
        (Conductor, lists([0, 0], ["a", "b"], [[1], [0]]), "not an earlier step"),
        (Conductor, lists([0], [" "], [[]]), "Step 0 has no subtask"),
        (Conductor, lists([0] * 6, ["a"] * 6, [[]] * 6), "6 steps. Use at most 5"),
        (Conductor, lists([], [], []), "no answer to accept"),
        (Uno, "{}", "neither a plan nor an answer"),
        (Uno, '<obs subtask="1">9</obs>' + final("9"), "neither a plan nor an answer"),
        (Uno, routes((1, "quick", "run_python", "")), "pairs 'quick' with the skill 'run_python'"),
        (Uno, routes((1, "depe", "reason", "")), "unknown worker 'depe'. Did you mean 'deep'"),
        (Uno, routes((1, "deep", "reason", "2"), (2, "deep", "reason", "1")), "cycle"),
        (Uno, routes(*[(1, "deep", "reason", "")] * 2), 'Two <subtask> elements have id="1"'),
        (Uno, routes(*[(n, "deep", "reason", "") for n in range(9)]), "Use at most 8"),
        (Uno, '<plan><subtask id="1">a</subtask></plan>', "Subtask 1 has no route"),
        (Uno, redo(3) + CLEAN[Uno], "targets subtask 3, which has not run"),
        (Orchestra, "{}", 'no JSON object with an "action"'),
        (Orchestra, '{"action": "ponder"}', "'ponder' is unknown"),
        (Orchestra, delegate(), "has no tasks"),
        (Orchestra, complete(""), "has no answer"),
        (Orchestra, complete("a", stop_probability=7), "stop_probability"),
        (Orchestra, delegate({"model": "huge"}), "unknown worker 'huge'"),
        (Orchestra, delegate({"model": "quick", "tools": ["run_python"]}), "have: run_python"),
        (Orchestra, delegate({"modalities": ["audio"]}), "needs audio"),
        (Orchestra, delegate({"depends_on": [1]}, {"depends_on": [0]}), "cycle: 0, 1"),
        (Orchestra, delegate({"depends_on": [5]}), "unknown task '5'"),
        (Orchestra, '{"action": ' + "[" * 5_000, "levels of nesting"),
    ],
)
def test_each_mistake_has_its_own_error(kind, text, complaint):
    with pytest.raises(PlanError, match=re.escape(complaint)):
        kind(UNUSED).read(RUN, text)


@each_format
def test_an_endless_reply_is_refused_unread(kind):
    with pytest.raises(PlanError, match="200,000 characters"):
        kind(UNUSED).read(RUN, " " * MAX_REPLY_CHARS + CLEAN[kind])


@each_format
def test_the_worked_examples_are_valid(kind):
    parse = {Conductor: conductor.parse, Uno: uno.parse, Orchestra: orchestra.parse}[kind]
    turns = [t for example in kind(UNUSED).examples for t in re.split(r"\(The result.*", example)]
    assert len(turns) >= 3
    assert all(parse(turn) for turn in turns)


SCRAPS = [
    *"[]{}<>\"'“”,:=\\#\n\ud800",
    "null",
    "all",
    "9" * 5_000,
    "²",
    "-1",
    "<think>",
    "</think>",
]


@each_format
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 300), st.integers(0, 12), st.sampled_from(SCRAPS) | st.text()),
        max_size=4,
    ),
    second_turn=st.booleans(),
)
def test_any_text_gives_a_valid_plan_or_our_error(kind, edits, second_turn):
    policy, text = kind(UNUSED), CLEAN[kind]
    run = after(RUN, policy.read(RUN, DRAFT[kind]), "seen") if second_turn else RUN
    for at, removed, added in edits:
        text = text[:at] + added + text[at + removed :]
    try:
        decision = policy.read(run, text)
    except PlanError as error:
        assert len(str(error).encode()) < 1_000
    else:
        validate_plan(decision.plan, workers=["quick", "deep"], earlier=run.steps)
        assert decision.model_dump_json()


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*SCRAPS[:12], "a", "u", "\n", " ", "&lt;", "</route>", "</think>"]))
    .map("".join)
    .map(str.strip)
    .filter(bool)
)
def test_what_is_written_reads_back(text):
    for module, reply in [
        (conductor, (WorkflowStep(0, text), WorkflowStep("self", text, (0,)))),
        (uno, uno.UnoAction(routes=(uno.Route(1, 'a "b" <c>', "reason", text, (), text),))),
        (orchestra, orchestra.OrchestraAction(tasks=[orchestra.Delegation(task_instruction=text)])),
    ]:
        assert module.parse(module.write(reply)) == reply

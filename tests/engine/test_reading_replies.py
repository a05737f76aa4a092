"""Verdicts, lists, typed results and templates, read from any text."""

import contextlib
import json
from typing import Any, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from pydantic import TypeAdapter

from topoloom import CallError
from topoloom.engine.calls import replies
from topoloom.nodes import template

PIECES = [*'{}[]",:\n\\', "```", "json", "PASS", "FAIL", "1. ", "- ", "1e999", "\ud800", "null"]
TEXT = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


@pytest.mark.parametrize(
    "text",
    ["PASS", "pass.", "**PASS** All fine", "Yes, it is.", "Verdict: PASS", "All backed.\nPASS"],
)
def test_a_pass(text):
    assert replies.read_verdict(text).passed


@pytest.mark.parametrize(
    "text",
    [
        "FAIL: the sum is wrong",
        "No.",
        "It does not PASS",
        "Passengers are not counted.",
        "PASS or FAIL",
        "Hard to say.",
        "Yes, it looks fine.\n</think>\nFAIL: the sum is wrong",
        "Yes, it is fine </think> No.",
        "PASS\nOn a second look: FAIL, the sum is wrong.",
        "<think>PASS",
        "True story, but the wrong one.",
    ],
)
def test_what_is_not_clearly_a_pass_is_a_fail_with_feedback(text):
    verdict = replies.read_verdict(text)
    assert not verdict.passed and verdict.feedback


@seeded
@given(TEXT)
def test_any_text_is_read_or_refused_with_our_error(text):
    verdict = replies.read_verdict(text)
    assert verdict.passed or verdict.feedback
    with contextlib.suppress(CallError):
        assert isinstance(replies.read_list(text), list)
    with contextlib.suppress(CallError):
        assert isinstance(replies.read_output(text, TypeAdapter(dict[str, int])), dict)


@seeded
@given(TEXT)
def test_text_stays_text_in_a_template(text):
    assert template.render(template.literal(text), {}) == text
    assert template.render("{input}", {"input": text}) == text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<think>Hm.</think>Lima", "Lima"),
        ("\n<THINKING>\nHm.\n</THINKING>\n<think></think> Lima", "Lima"),
        ("Hm.\n</think>\n\nLima", "Lima"),
        ("Hm.</think>Lima", "Lima"),
        ('A 5" nail, and ```\n```py\nopen\n</think>\nLima', "Lima"),
        ("Sure.\n<think>Hm.</think>Lima", "Sure.\nLima"),
        ("<think>It never ends", ""),
        ("Models write </think> when they are done.", None),
        ("Strip `</think>` first.", None),
        ('{"tag": "a\\"</think>b"}', None),
        ("Like so:\n```\n<think>\nHm.\n</think>\n```", None),
    ],
)
def test_reasoning_is_left_out_and_a_mention_of_its_tag_is_not(text, said):
    assert replies.reply_text(text) == (text if said is None else said)


STRINGS = st.lists(
    st.sampled_from([*PIECES[:-2], "<think>", "</think>", "\n```\n", "`", " "])
    | st.text(max_size=3),
    max_size=8,
).map("".join)
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | STRINGS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(STRINGS, inner, max_size=4),
    max_leaves=10,
)


@settings(seeded, max_examples=600)
@given(
    JSON_VALUES,
    st.sampled_from(["", '<think>Is it {"a": 1}?</think>', "[1] or ```2```?\n</think>\n\n"]),
    st.sampled_from(["%s", "```json\n%s\n```", "```\n%s\n```\n", "So:\n```json\n%s\n```\nOK [1]"]),
    st.sampled_from([None, 2]),
    st.booleans(),
)
def test_any_json_value_survives_its_output_type(value, thought, frame, indent, escaped):
    text = thought + frame % json.dumps(value, indent=indent, ensure_ascii=escaped)
    for kind in (Any, type(value)):
        read = replies.read_output(AIMessage(text), TypeAdapter(kind))
        assert read == value and type(read) is type(value)


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [
        ("42", str, "42"),
        ("Plain words, with [1].", str, "Plain words, with [1]."),
        ("low", Literal["low", "high"], "low"),
        ("Yes", bool, True),
        ("In [0, 1) we get {'a': {'b': 1},}", dict[str, Any], {"a": {"b": 1}}),
        ("They are [3, 4, 5], as [1] says.", list[int], [3, 4, 5]),
        ('Here: {"a": "}"} Done.', dict[str, str], {"a": "}"}),
    ],
)
def test_a_typed_reply_as_models_write_it(text, kind, value):
    assert replies.read_output(AIMessage(text), TypeAdapter(kind)) == value


@pytest.mark.parametrize("text", ['{"order": {"item": "{input}"}}', '{"a": [{"b": {input}}]}'])
def test_json_in_an_instruction_keeps_every_brace(text):
    assert template.render(text, {"input": "7"}) == text.replace("{input}", "7")

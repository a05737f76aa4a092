"""The embedded team's verifiers. They are rules, and each fail says what is wrong."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from topoloom.demo import tables
from topoloom.demo.numerals import read_number
from topoloom.demo.quantities import PERCENT, Quantity, given, locate, quantities
from topoloom.demo.words import (
    COMMON,
    counted,
    found_in,
    has,
    names,
    sentences,
    stem,
    things,
    times_quoted,
    topics,
)
from topoloom.record import Verdict
from topoloom.workers import Request

# What the reader says when the text does not hold the answer.
UNANSWERABLE = "unanswerable"

# A verifier's instruction starts with one of these.
ANSWERS, NUMBER_FOR, LISTS, LIMITS = (
    "It answers: ",
    "It is a number for: ",
    "It lists: ",
    "A limit.",
)
DISTINCT, BEYOND = "Its inputs are different facts.", "The team cannot answer this. "

KIND = re.compile(r"\beach (\w+)")
_PEOPLE = topics("people persons staff employees workers guests visitors times members")
_ASKS_NUMBER = r"how (?!do|does|did|can|is|are|was|were|should|will|to|often)\w+|what percent\w*"
_DIMENSIONS: dict[str, tuple[str, ...]] = {"long": ("time", "length"), "heavy": ("mass",)}
_DIMENSIONS |= dict.fromkeys(["tall", "deep", "wide", "high"], ("length",))
# A text gives these without naming them.
_QUALITIES = topics(" ".join(_DIMENSIONS) + " length height weight width depth size age amount fee")
_QUALITIES |= topics("maximum minimum max charge rate year date deadline capacity temperature")
_PERIOD = re.compile(r" (?:an?|per|each) (hour|day|night|week|month|year)\b")
_WHEN = r"\d.*|\w*days?|noon|midnight|morning|evening|night|spring|summer|autumn|winter|[A-Z]\w+"


def check(request: Request) -> Verdict:
    """Rule on the first input, by the rule that the instruction names."""
    (result, *others), rule = request.inputs.values(), request.instruction
    text, question = request.context, str(request.input)
    problems: Iterator[str]
    if rule.startswith(BEYOND):
        return Verdict(False, rule)
    if not text:
        return Verdict(False, "It was answered from memory. Give a context to answer from.")
    if rule == DISTINCT:
        problems = _repeats([each for each in others if isinstance(each, str)], text)
    elif rule == LIMITS:
        problems = iter(["The text gives no such limit."] * (result == UNANSWERABLE))
    elif rule.startswith(LISTS):
        problems = _table_problems(rule.removeprefix(LISTS), result, question, text)
    else:
        asked = rule.removeprefix(ANSWERS).removeprefix(NUMBER_FOR)
        problems = _lookup_problems(asked, result, text, rule.startswith(NUMBER_FOR))
    problem = next(_missing_names(question, text), "") or next(problems, "")
    return Verdict(not problem, problem)


def _missing_names(question: str, text: str) -> Iterator[str]:
    known = {stem(word) for word in re.findall(r"\w+", text)}
    for name in names(question):
        if stem(name) not in known:
            yield f"The text does not mention {name}."


def _missing_numbers(asked: str, text: str) -> Iterator[str]:
    values = {each.value for each in quantities(text)}
    for number in given(asked):
        if number.value not in values | {1}:
            yield f"The text says nothing of {number.text}."


def _lookup_problems(asked: str, result: str, text: str, numeric: bool) -> Iterator[str]:
    if result == UNANSWERABLE:
        yield f"The text does not seem to say. The question was: {asked}"
    if listed := re.fullmatch(r"\d+: (.*)", result):
        if not all(times_quoted(item, text) for item in tables.items(listed[1])):
            yield "The things that were counted are not all in the text."
        return
    if not times_quoted(result, text):
        yield f"{result!r} is not in the text."
    yield from _missing_numbers(asked, text)
    if has(r"^(?:when|what time)", asked) and not re.search(_WHEN, result):
        yield f"{result!r} is not a time."
    if has("^what time", asked) and not re.search(r"\d|noon|midnight|dawn|dusk|sun[rs]", result):
        yield f"{result!r} is not a time of day."
    if has("^who", asked) and result[0].isdigit():
        yield f"{result!r} is not a person."
    if numeric and read_number(result) is None:
        yield f"{result!r} is not one clear number."
    if has(_ASKS_NUMBER, asked):
        yield from _number_problems(asked, result, text)
    if (found := locate(result, text, asked)) and (found.is_measure or has(_ASKS_NUMBER, asked)):
        yield from _subject_problems(asked, found, text, is_whole_question=not numeric)


def _number_problems(asked: str, result: str, text: str) -> Iterator[str]:
    """Whether it is the kind of number that was asked for."""
    if (found := locate(result, text, asked)) is None:
        if not has("free", result):
            yield f"{result!r} is not a number."
        return
    if len(quantities(result)) > 2:
        yield f"{result!r} is not one number."
    if has(r"what percent\w*", asked) and found.unit != PERCENT:
        yield f"{result!r} is not a percentage."
    if (noun := counted(asked)) and not topics(noun) <= _PEOPLE:
        unit = quantities(f"1 {noun}")[0]
        if unit.is_measure and found.is_measure and unit.unit != found.unit:
            yield f"{found.text!r} is not in {noun}."
        # In "164 stone steps", what is counted comes a little after the number.
        beside = topics(" ".join(found.sentence[found.start :].split()[:3]))
        counts_others = found.text.endswith("s") and not beside & topics(noun)
        if not unit.is_measure and (
            found.is_measure or counts_others or unit.unit not in topics(text)
        ):
            yield f"{found.text!r} does not count {noun}."
    period, rate = _PERIOD.search(asked), _PERIOD.match(found.sentence, found.end)
    if period and rate and period[1] != rate[1]:
        yield f"{found.text!r} is for one {rate[1]}, and not one {period[1]}."
    if (how := re.search(r"(?i)how (\w+)", asked)) and not _measures(how[1].lower(), found, text):
        yield f"{found.text!r} does not say how {how[1]} anything is."


def _measures(adjective: str, found: Quantity, text: str) -> bool:
    if adjective not in _DIMENSIONS:
        is_loose = adjective in COMMON or adjective.endswith("ly") or adjective in ("hot", "soon")
        return is_loose or bool(found_in({stem(adjective)}, text))
    # "25 metres long" is no depth.
    said = re.match(r" (long|deep|wide|tall)\b", found.sentence[found.end :])
    fits = not found.unit or found.dimension in _DIMENSIONS[adjective]
    return fits and (said is None or said[1] == adjective or adjective == "high")


def _subject_problems(
    asked: str, found: Quantity, text: str, *, is_whole_question: bool
) -> Iterator[str]:
    """Whether the number stands where the text speaks of what was asked.

    A small reader seldom declines while the text has any number of the right kind.
    """
    every = sentences(text)
    # A text's first sentence names its subject, and a pronoun may look one sentence back.
    nearby = " ".join([every[0], *every[max(0, found.position - 1) : found.position + 1]])
    about = topics(asked) - _PEOPLE - _QUALITIES
    if about and not found_in(topics(asked), nearby if is_whole_question else text):
        yield f"{found.text!r} is about something else. The question was: {asked}"
    # In "the workshop that repairs the Puffin", the number is not said of the Puffin.
    subject = re.split(" (?:that|which|who) ", asked)[0]
    for name in names(subject) if names(found.sentence) else ():
        if name not in found.sentence and name not in every[0]:
            yield f"{found.text!r} is said of something other than {name}."
    named = things(asked) & about if is_whole_question else set()
    if named - found_in(named, text):
        yield f"The text does not mention all that this asks about: {asked}"


def _table_problems(
    asked: str, table: Mapping[str, str], question: str, text: str
) -> Iterator[str]:
    yield from _missing_numbers(asked, text)
    if not table:
        yield f"The text does not seem to list this: {asked}"
    if kind := KIND.search(asked):
        expected = tables.stated_count(kind[1], f"{question} {text}")
        if len(table) < 2 and not has("total|across|altogether|combined|all", question):
            yield f"Only one {kind[1]} was found, and so there is nothing to compare."
        if expected and len(table) not in (1, expected):
            yield f"There should be {expected:g} of these, and {len(table)} were found."
    if not topics(noun := counted(asked)) - _PEOPLE <= topics(text):
        yield f"The text does not mention {noun}."


def _repeats(lookups: list[str], text: str) -> Iterator[str]:
    """Two lookups that found the same place cannot both be right."""
    present = Counter(each.value for each in quantities(text))
    for value, uses in Counter(map(read_number, lookups)).items():
        if value is not None and uses > max(1, present[value]):
            yield f"Two lookups found the same {value:,.15g}, so the text may lack one of them."

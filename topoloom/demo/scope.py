"""Whether a plan fits its question. So small a planner writes a valid plan for anything."""

import ast
import re
from collections.abc import Iterator, Sequence

from topoloom.demo.calculator import CHOICE, REFERENCE, has_comparison
from topoloom.demo.quantities import given, quantities
from topoloom.demo.words import has, names

_YES_OR_NO = (
    r"(?i)(?:^|[.,] )(?:is|are|am|was|were|do|does|did|can|could|will|would|has|have|may)\b"
)
_OPEN = "how|what|which|or|tell"
TOTAL = "combined|altogether|together|in total|overall|across (?:all|the)|total (?:number|cost)"
_CHOOSING = r"which|what's the \w+est|what is the \w+est|who\w*|or|most|least|\w+est"

# What a question's words call for, and what then has to be in its formula. The first match decides.
_CUES = {
    "a percentage": (r"by what percent\w*|percent\w* (?:increase|change|drop)", "rise|fall|100"),
    "a ratio": (r"how many times(?: \w+){0,3} (?:than|as)|ratio", "/"),
    "a difference": (r"how (?:many|much) (?:more|less|fewer|\w+er)\b.*than|difference", "-"),
    "the least": (
        "cheapest|fewest|smallest|shortest|lightest|which .*(?:least|lowest)",
        "least|min",
    ),
    "the most": ("most expensive|biggest|largest|heaviest|busiest|which .* the most", "most|max"),
    "an average": ("what.* average .* (?:across|of the|per)", "mean|/"),
    "a total": (TOTAL, r"\+|\*|sum"),
}
# The other way round: what a formula does between two lookups, and the words that can call for it.
_REASONS = {
    "#1 - #2": r"more|less|fewer|than|differ\w*|left|free|remain\w*|\w+n't|not|failed|chang\w+|gap"
    r"|between|after|before|apart|save|extra|minus|subtract|by|drop\w*|rise|move|old|short|years",
    "#1 / #2": r"per|each|every|times|ratio|share|average|divided?|factor|multiple|same",
}
# Numbers that a formula may have though its question does not: a half, a year's months, percent.
_CONSTANTS = {1, 2, 3, 7, 12, 52, 100}
_NAMES = {"abs", "min", "max", "sum", "mean", "over", "under", "allows"}
_NAMES |= {"percent", "rise", "fall", "off", "result"}


def misfit(question: str, lookups: Sequence[str], formula: str) -> str:
    """Why this plan cannot be trusted with the question, if it cannot."""
    return next(_problems(question, lookups, formula), "")


def _problems(question: str, lookups: Sequence[str], formula: str) -> Iterator[str]:
    if not lookups or (formula and not _is_well_formed(formula, len(lookups))):
        yield "Its planner wrote no plan that can run."
    gives_yes_or_no = has_comparison(formula) or formula.startswith("allows(")
    asks_yes_or_no = bool(re.search(_YES_OR_NO, question)) and not has(_OPEN, question)
    if asks_yes_or_no and not gives_yes_or_no:
        yield "It says yes or no only by comparing numbers."
    if gives_yes_or_no and not asks_yes_or_no:
        yield "It planned a yes or no, which was not asked for."
    if CHOICE.fullmatch(formula) and not has(_CHOOSING, question):
        yield "It planned a choice, which was not asked for."
    for name, (cue, needed) in _CUES.items():
        if not asks_yes_or_no and has(cue, question):
            if not re.search(needed, formula):
                yield f"The question asks for {name}, and its plan does not work one out."
            break

    for operation, cue in _REASONS.items():
        if operation in formula and not has(cue, question):
            yield "Its plan works out something that was not asked for."
    for name in names(question) if has_comparison(formula) else ():
        if name not in " ".join(lookups):
            yield f"Its plan leaves out {name}."
    if len(set(lookups)) < len(lookups):
        yield "Its plan looks up the same thing twice."
    if re.fullmatch(r"#1 [<>]=? #2", formula) and not _in_order(question, *lookups):
        yield "Its plan compares the two the wrong way round."

    numbers = {each.value for each in quantities(REFERENCE.sub("", formula))}
    if not numbers <= {each.value for each in given(question)} | _CONSTANTS:
        yield "Its plan has a number that the question does not."
    # A number that only a lookup has must be in the text, which that lookup's verifier checks.
    numbers |= {each.value for lookup in lookups for each in given(lookup)}
    for number in given(question):
        if number.value not in numbers | {1}:
            yield f"Its plan leaves out {number.text!r}."


def _in_order(question: str, first: str, second: str) -> bool:
    """Whether the question speaks of what is peculiar to the first lookup before the second's."""
    one, other, words = (re.findall(r"\w+", text.casefold()) for text in (first, second, question))
    places = [
        min((words.index(word) for word in set(own) - set(rest) if word in words), default=None)
        for own, rest in [(one, other), (other, one)]
    ]
    return places[0] is None or places[1] is None or places[0] < places[1]


def _is_well_formed(formula: str, lookups: int) -> bool:
    if choice := CHOICE.fullmatch(formula):
        return len(choice[2].split(" | ")) == lookups and (lookups > 1 or choice[2] == "#1")
    try:
        tree = ast.parse(REFERENCE.sub("result", formula), mode="eval")
    except SyntaxError:
        return False
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return used <= _NAMES and {*map(int, REFERENCE.findall(formula))} == {*range(1, lookups + 1)}

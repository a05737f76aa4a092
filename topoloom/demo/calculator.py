"""The embedded team's formulas. `#1` is the first result that one reads, `#2` the second."""

import re
from collections.abc import Mapping, Sequence

from topoloom.demo import thresholds
from topoloom.demo.numerals import read_number
from topoloom.demo.quantities import Quantity, given, locate, quantities
from topoloom.errors import CallError
from topoloom.workers import Request
from topoloom.workers.tools.sandbox import evaluate

REFERENCE = re.compile(r"#([1-9])\b")
CHOICE = re.compile(r"(least|most)\((.*)\)")
# How the first planners wrote a choice.
_CONDITIONAL = re.compile(r"'(.*)' if #1 ([<>]) #2 else '(.*)'")

_FUNCTIONS = """
def percent(part, whole): return 100 * part / whole
def rise(a, b): return 100 * abs(a - b) / min(a, b)
def fall(a, b): return 100 * abs(a - b) / max(a, b)
def off(price, discount): return price * (100 - discount) / 100
def mean(values): return sum(values) / len(values)
def over(values, limit): return len([each for each in values if each > limit])
def under(values, limit): return len([each for each in values if each < limit])
"""


def standard(formula: str) -> str:
    """A formula of any planner as today's would write it."""
    old = _CONDITIONAL.fullmatch(formula)
    return f"{'most' if old[2] == '>' else 'least'}({old[1]} | {old[3]})" if old else formula


def calculate(request: Request) -> str:
    """A number, a name, or yes or no."""
    formula, results = standard(request.instruction), [*request.inputs.values()]
    question = str(request.input)
    # Names never pass through Python, so they may hold anything.
    if choice := CHOICE.fullmatch(formula):
        names = choice[2].split(" | ")
        table = results[0] if choice[2] == "#1" else dict(zip(names, results, strict=True))
        return _choose(choice[1], table)
    if formula.startswith("allows("):
        return "yes" if thresholds.allows(question, results[0]) else "no"
    values = [*map(_value, results)]
    # "More than an hour" is compared with 47 minutes in hours.
    for asked in given(question)[:1] if has_comparison(formula) else ():
        for at, result in enumerate(results):
            if isinstance(result, str) and (found := locate(result, request.context)):
                values[at] = found.in_unit_of(asked)
    inputs = {f"result_{number}": value for number, value in enumerate(values, 1)}
    outcome = evaluate(_FUNCTIONS + REFERENCE.sub(r"result_\1", formula), inputs)
    if isinstance(outcome, bool):
        return "yes" if outcome else "no"
    if not isinstance(outcome, int | float):
        raise CallError(f"The formula {formula!r} gives no number. Reword the question.")
    return f"{round(outcome, 4):.15g}"


def has_comparison(formula: str) -> bool:
    return "<" in formula or ">" in formula


def _value(result: str | Mapping[str, str]) -> float | list[float]:
    if not isinstance(result, str):
        return _in_one_unit([*result.values()])
    if (number := read_number(result)) is None:
        raise CallError(f"{result!r:.80} is not one clear number. Check what the context says.")
    return number


def _in_one_unit(texts: Sequence[str]) -> list[float]:
    read: list[Quantity] = [quantities(text)[0] for text in texts]
    return [each.in_unit_of(read[0]) for each in read]


def _choose(which: str, table: Mapping[str, str]) -> str:
    values = dict(zip(table, _in_one_unit([*table.values()]), strict=True))
    best = (min if which == "least" else max)(values.values())
    return " and ".join(name for name, value in values.items() if value == best)

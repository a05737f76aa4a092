"""The forms that right answers take, and the metric that suits most of them."""

import re
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from topoloom.engine.calls.json_replies import whole_value
from topoloom.engine.calls.replies import reply_text
from topoloom.evaluation.answers import extract, words
from topoloom.evaluation.answers.numbers import is_quantity
from topoloom.evaluation.tasks import Task

# An answer longer than this is free text, which an exact match would nearly always score 0.
SHORT_ANSWER_WORDS = 5
# `math` reads plain numbers too, so it is chosen once this share of the answers needs it.
FORMULA_SHARE = 0.05

_FORMULA = re.compile(r"\\[a-z]{2,}\b|[\w)]\^[\w{(]|√|π|sqrt\(|^[(\[]\s*-?[\d./]+\s*,.*[)\]]$")
_DESCRIPTIONS = {
    "choice": "one of the task's choices",
    "number": "numbers",
    "math": "numbers or formulas",
    "fields": "JSON objects",
    "f1": f"longer than {SHORT_ANSWER_WORDS} words",
    "exact": "short texts",
}


def as_object(text: str) -> dict[str, Any]:
    """The JSON object that the text is, or an empty one."""
    value = next(whole_value(reply_text(text)), None) if "{" in text else None
    return value if isinstance(value, dict) else {}


def form_of(task: Task) -> str:
    """The name of the metric that suits this task alone."""
    if task.choices:
        return "choice"
    if as_object(task.answer or ""):
        return "fields"
    # The gold answer may be a worked solution that marks its result, as GSM8K's and MATH's do.
    answer = extract(task.answer or "", "exact") or ""
    if is_quantity(answer):
        return "number"
    if _FORMULA.search(answer):
        return "math"
    return "f1" if len(words(answer)) > SHORT_ANSWER_WORDS else "exact"


def is_free_text(tasks: Sequence[Task]) -> bool:
    """Whether most of the known answers are too long to stand on one marked line."""
    forms = [form_of(task) for task in tasks if task.answer]
    return 2 * sum(form in ("f1", "fields") for form in forms) > len(forms)


def suited_metric(tasks: Sequence[Task]) -> tuple[str, str]:
    """The name of the metric that suits most of the answers, and the reason."""
    forms = Counter(form_of(task) for task in tasks if task.answer or task.choices)
    total = forms.total()
    if forms["math"] and forms["math"] >= FORMULA_SHARE * total:
        forms["math"] += forms.pop("number", 0)
    # `fields` can score no other form.
    candidates = [name for name in forms if name != "fields" or forms[name] == total]
    name = next((name for name in candidates if 2 * forms[name] > total), None)
    if name is None:
        return "exact", "no one form fits most of the answers"
    if name == "math" and not find_spec("latex2sympy2_extended"):
        return "exact", "comparing formulas by value needs the math extra, which is not installed"
    share = f"{forms[name]:,} of {total:,} answers are {_DESCRIPTIONS[name]}"
    is_mixed = name in ("choice", "number") and forms[name] < total
    return name, share + ", and the rest are compared as text" * is_mixed

"""Answers that are numbers, however they are written: `$1,250.00`, `2,5`, `\\frac{3}{4}`, `3万`."""

import re
from collections.abc import Sequence
from fractions import Fraction

from topoloom.evaluation.answers.marks import Mark, declines, from_sentence_at

_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8, "億": 8}
_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
)
_BY_NAME = {name: str(value) for value, name in enumerate(_NAMES.split())}

_SAME_SIGNS = str.maketrans("−–－．／\u00a0\u2009\u202f", "---./   ")
# Each is a pattern of LaTeX, and its plain form.
_LATEX = [
    (re.compile(pattern), plain)
    for pattern, plain in [
        (r"\{,\}|,\\!\s?", ","),
        (r"\\[,;: ]|~", " "),
        (r"\\(?:text|mathbf|textbf|mathrm)\{([^{}]*)\}", r"\1"),
        (r"\\([$%])|\\!|\\left|\\right|\^\{?\\circ\}?", r"\1"),
        (r"\\[dt]?frac\s*(?:\{(-?)(\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r" \1\2\3/\4\5"),
        (r"- +(?=\d+/)", "-"),
        (r" ?(?:\\times|\\cdot|[×x*]) ?10\^\{?\(?([-+]?\d{1,2})\)?\}?", r"e\1"),
    ]
]
_NUMBER = re.compile(
    rf"""(?<![\d.A-Za-z_^])
    (?P<sign> (?<![\d)A-Za-z])-[$€£¥₹]? | [$€£¥₹]- )? [$€£¥₹]?
    (?: (?P<whole>\d{{1,9}})[ ]{{1,2}}(?=\d{{1,2}}/[1-9]) )?
    (?: (?P<comma> (?:[1-9]\d{{0,2}}(?:[. ]\d{{3}}){{1,20}},\d{{1,100}})
                 | (?<![,(\[])(?:0,\d{{1,100}} | \d{{1,100}},(?:\d{{1,2}}|\d{{4,100}}))(?!,?\d)
                 | [1-9]\d{{0,2}}(?:\.\d{{3}}){{2,20}}(?!\d) )
      | (?P<point> (?: \d{{1,3}}(?:(?:,\d\d){{0,9}}(?:,\d{{3}}){{1,20}} | (?:[ '’]\d{{3}}){{1,20}})
                       (?!\d) | \d{{1,100}} ) (?:\.\d{{1,100}})? | \.\d{{1,100}} ) )
    (?P<power> [eE][-+]?\d{{1,2}}(?!\d) )?
    (?: /(?P<divisor>[1-9]\d{{0,50}}) )?
    (?: [ ]?(?P<scale>{"|".join(_SCALES)})(?![a-z]) )?""",
    re.VERBOSE,
)
# What makes a number part of a formula, whose value is another: 3\sqrt{2} is not 3.
_FORMULA = re.compile(r"sqrt|√|(?<![a-z])pi\b|π|\\[dt]?frac|\\binom|\d\)?\^|\d!(?=\S)")
_BOLD = re.compile(r"\*\*([^*\n]{1,60})(?:\*\*|$)")
_ASIDE = re.compile(r"(?<=\s)\([^()]*\)|（[^（）]*）")
_UNIT = re.compile(r"[\s*$%°.。)\\]*(?:[^\W\d]+[\s/.。*]*){0,2}")
# More words than this before its number, and a line that is not final is taken to be working.
_LEAD_WORDS = 3


def read_number(reply: str, marks: Sequence[Mark]) -> str | None:
    """The marked number or, in a reply that marks none, the last number in it."""
    for mark in marks:
        if (found := _in_mark(mark)) or mark.is_final or declines(mark.text):
            return found
    text = _without_latex(reply)
    if not (numbers := [*_NUMBER.finditer(text)]):
        return None
    sentence = from_sentence_at(text, numbers[-1].start())
    return None if declines(sentence) else _in_sentence(sentence, last=True)


def number_key(answer: str) -> str:
    """The value of an answer that holds a number. A formula has only its text."""
    text = _without_latex(answer)
    number = _NUMBER.search(text)
    return "".join(answer.split()) if not number or _FORMULA.search(text) else str(_value(number))


def is_quantity(answer: str) -> bool:
    """Whether the answer is one number, with at most a sign of currency and a short unit."""
    text = _without_latex(answer).lstrip("*$\\( ")
    number = _NUMBER.match(text)
    if not number or _FORMULA.search(text) or not _UNIT.fullmatch(text, number.end()):
        return False
    # A capital begins a name, as in "4 July" or "10 Downing Street". USD and the like are units.
    return not re.search(r"[A-Z][a-z]{2}", text)


def _in_mark(mark: Mark) -> str | None:
    text = _without_latex(mark.text)
    if named := _BY_NAME.get(text.strip(". ").lower()):
        return named
    first = _NUMBER.search(text)
    if not first or declines(text[: first.start()]):
        return None
    leads_in = len(text[: first.start()].split()) > _LEAD_WORDS and "**" not in text
    return None if leads_in and not mark.is_final else _in_sentence(text, last=False)


def _in_sentence(text: str, *, last: bool) -> str | None:
    """Its number in bold, or else the first or `last` one after any equals sign."""
    bold = [part for part in _BOLD.findall(text) if _NUMBER.search(part)]
    without_asides = _ASIDE.sub("", text)
    for whole in (*bold[-1:], without_asides, text):
        for part in (re.split(r"=|≈|\\approx", whole)[-1], whole):
            if numbers := [*_NUMBER.finditer(part)]:
                is_formula = _FORMULA.search(part)
                return part.strip(" .$\n") if is_formula else numbers[-1 if last else 0][0]
    return None


def _without_latex(text: str) -> str:
    text = text.translate(_SAME_SIGNS)
    for pattern, plain in _LATEX:
        text = pattern.sub(plain, text)
    return text


def _value(number: re.Match[str]) -> Fraction:
    if number["comma"]:
        digits = re.sub(r"[. ]", "", number["comma"]).replace(",", ".")
    else:
        digits = re.sub(r"[, '’]", "", number["point"])
    part = Fraction(digits + (number["power"] or "")) / int(number["divisor"] or 1)
    size: Fraction = (part + int(number["whole"] or 0)) * 10 ** _SCALES.get(number["scale"], 0)
    return -size if number["sign"] else size

"""Reading a number out of a reader's answer."""

import calendar
import re

ONES = (  # noqa: SIM905 (twenty lines as a list)
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
).split()
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORDS = {word: value for value, word in enumerate(ONES)} | {
    f"{ten} {one}".strip(): 10 * tens + ones
    for tens, ten in enumerate(_TENS, start=2)
    for ones, one in enumerate(["", *ONES[1:10]])
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

_MONTH = "|".join(calendar.month_name[1:]).lower()
_DATE = re.compile(rf"\b(?:{_MONTH})\b(?: \d\d?\b)?[, ]+(\d{{3,4}})\b|\b(\d{{4}})-\d\d-\d\d\b")
_SPELT = "|".join(sorted(_WORDS, key=len, reverse=True)).replace(" ", "[ -]")
_SCALE = "|".join(_SCALES)
NUMBER = re.compile(
    rf"(?P<minus>(?<!\w)[-−])?[$€£]?(?:(?P<digits>\.?\d++(?:[,./:]\d++| \d{{3}}\b)*+)"
    rf"|\b(?P<word>{_SPELT})\b(?!-))(?P<scales>(?: (?:{_SCALE})\b)*)"
    rf"(?P<more>(?<=[a-z]) (?:and )?(?:{_SPELT}|a half)\b)?",
    re.IGNORECASE,
)
_PLAIN = re.compile(r"(?:\d{1,3}(?:[, ]\d{3})+|\d*)(?:\.\d+)?")


def read_number(text: str) -> float | None:
    """The year of a date, or else the first number.

    None if there is none, or if it could be misread, as `1,5`, `3/4` and `10:30` could.
    """
    text = " ".join(text.lower().split())
    if date := _DATE.search(text):
        return float(date[1] or date[2])
    found = NUMBER.search(text)
    if found is None or found["more"] or not _PLAIN.fullmatch(found["digits"] or ""):
        return None
    word = found["word"]
    size = _WORDS[word.replace("-", " ")] if word else float(re.sub("[, ]", "", found["digits"]))
    for scale in found["scales"].split():
        size *= _SCALES[scale]
    return -size if found["minus"] else size

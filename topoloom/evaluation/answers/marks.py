"""The places where a reply marks its answer: a box, a JSON field, or words like "the answer is"."""

import json
import re
from typing import NamedTuple

ASK_FOR_A_MARK = (
    "If the answer is short, such as a number, a name or the letter of an option, end with one "
    'line: "Answer: " and that answer alone.'
)
MARKED_INPUT = f"{{input}}\n\n{ASK_FOR_A_MARK}"

_NOUNS = "answer|antwort|réponse|respuesta|resposta|risposta|antwoord|odpowiedź|jawaban|ответ"
_ADJECTIVES = "finale?|correct[ae]?|corret+a|choice|option|letter"
_VERBS = "is|would be|should be|must be|lautet|ist|est|es|é|è|to|adalah"
_ANNOUNCED = re.compile(
    rf"""(?: \b(?:{_NOUNS}) (?:[ ](?:{_ADJECTIVES}))? [*_ ]{{0,3}}
             (?: (?:{_VERBS})(?<!answer[ ]to)(?![a-z])[*_ ]{{0,3}}:? | [:：=—] )
           | \bcorrect[ ](?:option|choice)[*_ ]{{0,3}}(?:is\b:?|:)
           | (?:答案|正解|答え|解答|정답|답|उत्तर|الإجابة)[*_ ]{{0,3}}
             (?: (?:应该|應該)?[是为為は은는][:：、]? | [:：] )
           | ^\#\#\#\#(?=[ ][-$]*\d[^\n]{{0,20}}\s*\Z)
           | ^\#*[ *]*final[ ]answer[ *]*$
           | <answer>
        ) [*_\s]*""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_JSON_FIELD = re.compile(
    r'"(?:final_)?answer"\s*:\s*("(?:[^"\\]|\\.)*"|[-+\w.]+)', re.IGNORECASE | re.DOTALL
)
_DECLINING = re.compile(
    r"""\b(?: no[ ](?:real[ ]|valid[ ]|such[ ]|correct[ ])?(?:solutions?|answer)
        | (?:can[ ]?not|can['’]t|unable[ ]to|impossible[ ]to|not[ ]possible[ ]to)[ ](?:be[ ])?
          (?:determin|answer|solv|tell|say|calculat|comput)\w*
        | (?:do[ ]not|don['’]t)[ ]know | (?:not[ ]enough|insufficient)[ ](?:information|data)
        | keine[ ]lösung | pas[ ]de[ ]solution | sin[ ]solución
    )\b | 无解 | 無解 | 无法确定 | 解なし""",
    re.IGNORECASE | re.VERBOSE,
)
_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？\n]\s*")


class Mark(NamedTuple):
    """What a reply marked as its answer.

    Attributes:
        is_final: Nothing else in the reply may be read in its place. "The answer is" in the middle
            of a reply is not final, since it may only lead into the working.
    """

    text: str
    is_final: bool


def find_marks(reply: str) -> list[Mark]:
    """The marks that count, from the last one back to the last that is final."""
    found = [(box.start(), Mark(text, True)) for box, text in _boxes(reply)]
    found += [(f.start(), Mark(_json_text(f[1]), True)) for f in _JSON_FIELD.finditer(reply)]
    for words in _ANNOUNCED.finditer(reply):
        line, _, rest = reply[words.end() :].partition("\n")
        text = line.partition("</answer>")[0].strip("* ")
        found.append((words.start(), Mark(text, not rest.strip())))
    marks = []
    for _, mark in sorted(found, reverse=True):
        marks.append(mark._replace(text=mark.text.strip()))
        if mark.is_final:
            break
    return marks


def declines(text: str) -> bool:
    """Whether the text says that there is no answer, or that its writer has none."""
    return bool(_DECLINING.search(text))


def from_sentence_at(text: str, position: int) -> str:
    """The text from the start of the sentence that holds this position."""
    return text[max((end.end() for end in _SENTENCE_END.finditer(text, 0, position)), default=0) :]


def _boxes(reply: str) -> list[tuple[re.Match[str], str]]:
    """Each box that is closed, and its content. One pass pairs all the braces."""
    boxes = {box.end() - 1: box for box in _BOX.finditer(reply)}
    opened: list[int] = []
    found = []
    for brace in _BRACE.finditer(reply) if boxes else ():
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened and (box := boxes.get(opened.pop())):
            found.append((box, reply[box.end() : brace.start()]))
    return found


def _json_text(value: str) -> str:
    # Models write \frac where JSON wants \\frac, and a decoder would read a form feed and "rac".
    escaped = re.sub(r"\\\\|\\(?=[fb][a-z]|times|text|right|neq)", r"\\\\", value)
    try:
        parsed = json.loads(escaped, parse_int=str, parse_float=str, strict=False)
    except ValueError:
        return value.strip('"')
    return "" if parsed is None else str(parsed)

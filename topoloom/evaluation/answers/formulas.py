"""Answers in LaTeX, compared by value: `\\frac{\\sqrt{2}}{2}` is `1/\\sqrt2`.

The parser is math-verify's. Its own comparison can run for ever on `9^{9^{9^9}}`, and stops that
with a signal, which works only on the main thread. So we evaluate the parsed tree in floating
point, at fixed values of its variables. That takes bounded time, and gives a key to vote on.
"""

import cmath
import math
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from topoloom.errors import needs_extra
from topoloom.evaluation.answers.marks import Mark
from topoloom.evaluation.answers.numbers import is_quantity, number_key, read_number

# A longer or deeper formula is compared as text. The parser's time grows steeply with depth.
MAX_CHARACTERS = 200
MAX_DEPTH = 6
DIGITS = 10

# With any other command the parser may compute, as for a determinant, and so is not given it.
_COMMANDS = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|cdot|times|div|left|right|sin|cos|tan|log|ln|infty|cup|in|pm|le|ge|leq"
    r"|geq|text|circ|alpha|beta|theta|(?:begin|end)\{[pb]matrix\})(?![a-zA-Z])|\\[^a-zA-Z]"
)
_IN_DOLLARS = re.compile(r"\$\$?([^$]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_NAMED_VALUE = re.compile(r"[a-zA-Z]\s*(?:=|\\in\b)(?!.*=)")
_FUNCTIONS: dict[str, Callable[..., complex]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": pow,
    "UnevaluatedExpr": complex,
    "Abs": abs,
    "factorial": lambda n: math.gamma(n.real + 1),
    **{name: getattr(cmath, name) for name in ("sin", "cos", "tan", "log", "exp")},
}
# The parser keeps caches that threads cannot share.
_ONE_AT_A_TIME = threading.Lock()


def read_formula(reply: str, marks: Sequence[Mark]) -> str | None:
    """The marked formula. With no mark: a reply of one, its closing formula, or its last number."""
    text = next((mark.text for mark in marks if mark.text), "") if marks else reply
    if (spans := [*_IN_DOLLARS.finditer(text.replace(r"\$", "  "))]) and (
        marks or not re.search(r"\d", text[spans[-1].end() :])
    ):
        span = spans[0 if marks else -1]
        return span[span.lastindex or 0].rpartition("=")[2].strip() or None
    prose = re.findall(r"(?<![\\a-zA-Z{])(?!sqrt|sin|cos|tan|log)[a-zA-Z]{3,}", text)
    if len(prose) > 1 or (prose and is_quantity(text)):
        return read_number(reply, marks) or (text if marks else None)
    return text.removesuffix(".") or None


@lru_cache(maxsize=4_096)
def formula_key(answer: str) -> str:
    """The same for two formulas of one value. One that cannot be evaluated has only its text."""
    if named := _NAMED_VALUE.match(answer):
        answer = answer[named.end() :].strip()
    # "3x" and "2 i" would pass for numbers with units, and "1,2" for a decimal.
    if is_quantity(answer) and not re.search(r"\d\s*[a-zA-Z]{1,2}\b|,\d{1,2}\b", answer):
        top, _, bottom = number_key(answer).partition("/")
        with suppress(OverflowError):
            return _rounded(int(top) / int(bottom or 1)) if bottom else top
    latex = re.sub(r"(?<![\\a-z])(?:sqrt|√)\s*(?:\(([^()]*)\)|(\d+))", r"\\sqrt{\1\2}", answer)
    latex = re.sub(r"(?<![\\a-z])pi\b|π", r"\\pi ", latex)
    if _is_simple(latex):
        parse = parser()
        with suppress(Exception), _ONE_AT_A_TIME:  # the parser raises plain `Exception`s
            return _key(parse(latex))
    return re.sub(r"\\text|\\left|\\right|[\s{}$]", "", answer).casefold() or answer


def parser() -> Callable[[str], Any]:
    """The function from LaTeX to a SymPy tree, which it leaves unevaluated."""
    with needs_extra("math", "Comparing formulas"):
        from latex2sympy2_extended import NormalizationConfig, latex2sympy

    config = NormalizationConfig(units=True, malformed_operators=True, nits=True)
    return lambda latex: latex2sympy(latex, normalization_config=config)


def _is_simple(latex: str) -> bool:
    depth = deepest = 0
    for character in latex[:MAX_CHARACTERS]:
        depth += (character in "{([") - (character in "})]")
        deepest = max(deepest, depth)
    # "|" can substitute a value, and "1e999999999" would be written out in full.
    rest = _COMMANDS.sub("", latex)
    computes = re.search(r"[\\|]|\d[eE][-+]?\d{3}", rest) or rest.count("^") > MAX_DEPTH
    # An interval or a set compares its members, and so would evaluate a tower of powers.
    towers = "," in rest and re.search(
        r"\^\s*[{(][^{}()]*[!^\\{(]|\^\W*\d{3}|!|\^\s*\w\s*\^", latex
    )
    return len(latex) <= MAX_CHARACTERS and deepest <= MAX_DEPTH and not (computes or towers)


def _key(tree: Any) -> str:
    kind = type(tree).__name__
    if tree.is_Matrix:
        return f"matrix{tree.shape}({','.join(map(_key, tree))})"
    if kind == "Interval":  # an open one looks just like a pair, and the parser may take either
        left, right = "[("[bool(tree.left_open)], "])"[bool(tree.right_open)]
        return f"{left}{_key(tree.start)},{_key(tree.end)}{right}"
    if kind == "Tuple":
        return f"({','.join(map(_key, tree.args))})"
    if kind in ("FiniteSet", "Union", "And", "Equality"):
        return f"{kind}({','.join(sorted(map(_key, tree.args)))})"
    if tree.is_Relational:
        return f"{_key(tree.lts)}<{'=' * ('=' in tree.rel_op)}{_key(tree.gts)}"
    return _rounded(_value(tree))


def _value(tree: Any) -> complex:
    if tree.is_Symbol:
        # Any number that is unlikely to be special will do, if it is the same each time.
        return 1j if tree.name == "i" else 0.5 + zlib.crc32(tree.name.encode()) / 2**32
    if tree.is_Atom:
        return complex(tree)
    return _FUNCTIONS[type(tree).__name__](*map(_value, tree.args))


def _rounded(value: complex) -> str:
    size = abs(value) if cmath.isfinite(value) else 0
    real, imaginary = (0 if abs(x) < size * 1e-12 else x for x in (value.real, value.imag))
    if abs(real) < 1e15 and abs(real - round(real)) < 1e-9 * min(1, size) and not imaginary:
        return str(round(real))
    return f"{real + 0:.{DIGITS}g}" + (f"{imaginary:+.{DIGITS}g}i" if imaginary else "")

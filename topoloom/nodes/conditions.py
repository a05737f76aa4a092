"""The conditions that steps branch on."""

import warnings
from collections.abc import Iterator
from typing import Any, Literal

from topoloom.errors import PlanError
from topoloom.nodes.base import Frozen
from topoloom.nodes.fields import FieldPath, dotted_name

MAX_CONDITION_DEPTH = 20


class Condition(Frozen):
    """A test of earlier results. A step whose condition is false is skipped.

    Join conditions with `&`, `|` and `~`. Python's `and`, `or` and `not` do not join them.

    Attributes:
        value: What `equals` compares with, or the name of the function that `where` calls.
        path: The field of the result that those two test.
        parts: The conditions that `and`, `or` and `not` join.
    """

    step: str = ""
    test: Literal["passed", "failed", "skipped", "equals", "where", "and", "or", "not"]
    value: Any = None
    path: FieldPath = ()
    parts: tuple[Condition, ...] = ()

    def __and__(self, other: Condition) -> Condition:
        return _joined("and", self, other)

    def __or__(self, other: Condition) -> Condition:
        return _joined("or", self, other)

    def __invert__(self) -> Condition:
        return self.parts[0] if self.test == "not" else _joined("not", self)

    def __str__(self) -> str:
        if self.test == "not":
            return f"not ({self.parts[0]})"
        if self.parts:
            return f" {self.test} ".join(f"({p})" if p.parts[1:] else str(p) for p in self.parts)
        said = {"equals": f"= {self.value}", "where": f"fits {self.value}"}
        return f"{dotted_name('', self.path)} {said.get(self.test, self.test)}".lstrip()

    def tests(self) -> Iterator[Condition]:
        """The tests of single steps that it is made of."""
        if not self.parts:
            yield self
        for part in self.parts:
            yield from part.tests()

    @property
    def steps(self) -> tuple[str, ...]:
        """The steps that it tests."""
        return tuple(dict.fromkeys(test.step for test in self.tests()))

    @property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)


class WrittenCondition(Condition):
    """A condition as code has written it, before a graph has taken it in."""

    def __bool__(self) -> bool:
        warnings.warn(
            "Python's `and`, `or` and `not` do not join conditions. Use &, | and ~.", stacklevel=2
        )
        return True


def _joined(test: Literal["and", "or", "not"], *given: Condition) -> Condition:
    for each in given:
        if not isinstance(each, Condition):
            raise PlanError(
                f"{each!r:.60} is not a condition. Test a step with .passed, .failed, "
                ".equals(value) or .where(function)."
            )
    parts = [part for each in given for part in (each.parts if each.test == test else [each])]
    joined = WrittenCondition(test=test, parts=tuple(parts))
    if joined.depth > MAX_CONDITION_DEPTH:
        raise PlanError(
            f"A condition nests over {MAX_CONDITION_DEPTH} levels deep. Use .where(function)."
        )
    return joined

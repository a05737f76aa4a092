"""`Step`: how code refers to a step, or to a field of its result."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from topoloom.errors import PlanError
from topoloom.nodes.base import as_json
from topoloom.nodes.conditions import Condition, WrittenCondition
from topoloom.nodes.fields import FieldPath
from topoloom.nodes.typed import Types


@dataclasses.dataclass(frozen=True)
class Step[Result = Any]:
    """A step of a graph, for later steps to need or to branch on. `step["name"]` is a field of it.

    Attributes:
        id: Empty for the graph's own input.
        types: Its graph's types, by which `run.output` makes its object.
    """

    id: str
    path: FieldPath = ()
    types: Types = dataclasses.field(default_factory=dict, compare=False, repr=False)

    __iter__ = None  # or Python would iterate by `__getitem__`, for ever

    def __getitem__(self, key: str | int) -> Step[Any]:
        if type(key) not in (str, int):
            raise PlanError(f"{key!r:.40} is not a field. Give its name, or an index of a list.")
        return Step(self.id, (*self.path, key), self.types)

    @property
    def passed(self) -> Condition:
        """It gave a result and, if it is a verifier, passed it."""
        return WrittenCondition(step=self.id, test="passed")

    @property
    def failed(self) -> Condition:
        """It gave no result or, if it is a verifier, ran out of retries."""
        return WrittenCondition(step=self.id, test="failed")

    def equals(self, value: Any) -> Condition:
        """Its result is `value`, give or take letter case, outer spaces and a full stop."""
        return WrittenCondition(step=self.id, test="equals", value=as_json(value), path=self.path)

    def where(self, test: Callable[[Result], object]) -> Condition:
        """A quick function of its result returns true."""
        if not callable(test) or inspect.iscoroutinefunction(test):
            raise PlanError(
                f"where() got {test!r:.60}. Give a plain function of the result. "
                "Slow or async work belongs in a step of its own."
            )
        # The graph that is given this condition puts the function's name in its place.
        return WrittenCondition(step=self.id, test="where", value=test, path=self.path)

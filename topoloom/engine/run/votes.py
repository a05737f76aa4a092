"""A terminator's choice among results."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from topoloom.nodes import as_text


class Ballot(NamedTuple):
    """One result, as JSON and as a vote key sees it, and the weight of its vote."""

    step: str
    output: Any
    value: Any
    weight: float


def winner(ballots: Iterable[Ballot], key: Callable[[Any], Any] | None = None) -> Ballot | None:
    """The earliest ballot of the heaviest group. One whose key is None or empty casts no vote."""
    groups: dict[Hashable, list[Ballot]] = {}
    for ballot in ballots:
        choice = key(ballot.value) if key else _trimmed(ballot.output)
        if choice is not None and choice != "":
            hashable = choice if isinstance(choice, Hashable) else as_text(choice)
            groups.setdefault(hashable, []).append(ballot)
    # Rounded, so that 0.1 + 0.2 ties with 0.3.
    heaviest = max(
        groups.values(), key=lambda group: round(sum(b.weight for b in group), 12), default=None
    )
    return heaviest[0] if heaviest else None


def _trimmed(output: Any) -> str | None:
    return None if output is None else as_text(output).strip()

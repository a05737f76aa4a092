"""Having a model rewrite a prompt, from the tasks that went wrong under it."""

import json
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

FAILURES_SHOWN = 5


class Attempt(NamedTuple):
    """A task's score under a prompt, the answer that was given, and the right one if known."""

    score: float
    question: str
    given: str | None
    right: str | None


async def rewrites(
    consult: Callable[[str], Awaitable[str | None]],
    prompt: str | None,
    attempts: Iterable[Attempt],
    generation: int,
    variants: int,
) -> list[str]:
    """The distinct prompts that the rewriter proposes. `consult` gives None if a call fails."""
    worst = sorted(attempts, key=lambda attempt: attempt.score)[:FAILURES_SHOWN]
    failures = [
        {"question": each.question, "given": each.given, "right": each.right}
        for each in worst
        if each.score < 1
    ]
    proposed = []
    for variant in range(1, variants + 1):
        # The number makes each request another one to the cache, and so a new sample.
        case = {"prompt": prompt, "failures": failures, "variant": f"{generation}.{variant}"}
        proposed.append(await consult(json.dumps(case, ensure_ascii=False)))
    return [each for each in dict.fromkeys(proposed) if each and each != prompt]

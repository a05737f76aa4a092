"""What recordings and routers share when they give a worker a role, which is a system prompt."""

ANSWER_FORMAT = 'End with one line: "Answer: " and the answer, as short as it can be.'


def under_role(own: str | None, prompt: str) -> str:
    """A role's prompt after the worker's `own`, which a step's role would otherwise replace."""
    return f"{own}\n\n{prompt}" if own else prompt

"""Puppeteer's reasoning patterns: system prompts that make several agents of one worker."""

from typing import NamedTuple

from topoloom.evaluation.roles import ANSWER_FORMAT


class Pattern(NamedTuple):
    """A way of reasoning. `answers` is False for one that only helps later steps."""

    prompt: str
    answers: bool = True


PATTERNS = {
    "reasoner": Pattern(f"Reason your way to the answer, using any work so far. {ANSWER_FORMAT}"),
    "planner": Pattern("Break the question into a few steps. Do not carry them out.", False),
    "questioner": Pattern(
        "Ask the one smaller question that would help most, and answer it.", False
    ),
    "critic": Pattern("Point out what is wrong or unsupported in the work so far.", False),
    "reflector": Pattern("Say what the work so far has missed, and what to try next.", False),
    "summariser": Pattern("Summarise the facts and the work that bear on the question.", False),
    "modifier": Pattern(f"Correct any mistake in the work so far. {ANSWER_FORMAT}"),
    "concluder": Pattern(f"Draw the conclusion that the work so far supports. {ANSWER_FORMAT}"),
}


def tool_pattern(tool: str) -> Pattern:
    return Pattern(f"Use your tool {tool} to make progress on the question. {ANSWER_FORMAT}")

"""How often is the embedded team right, and how often wrong though it says `answered`?

The baseline is its reader alone, which is given the whole question and may say "unanswerable".

    python -m benchmarks.newcomer [--development] [--planner FOLDER]
"""

import argparse
import asyncio
import re
import tomllib
from pathlib import Path

from topoloom.demo.checks import UNANSWERABLE
from topoloom.demo.numerals import read_number
from topoloom.demo.team import PLANNER, embedded_team
from topoloom.demo.words import times_quoted
from topoloom.demo.workers import look_up

SPARE_WORDS = 6


def is_right(reply, gold):
    """A number must round to it, and yes or no must come first. Words may have a few more."""
    if gold in ("yes", "no"):
        return reply.lower().startswith(gold)
    if re.fullmatch(r"[\d.]+", gold):
        number, decimals = read_number(reply), len(gold.partition(".")[2])
        return number is not None and round(number, decimals) == float(gold)
    return times_quoted(gold, reply) and len(reply.split()) <= len(gold.split()) + SPARE_WORDS


def mark(reply, answers):
    """`reply` is None if it declined."""
    if reply is None:
        return "declined"
    return "right" if any(is_right(reply, gold) for gold in answers) else "wrong"


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--development", action="store_true", help="and show each miss")
    parser.add_argument("--planner", default=PLANNER)
    options = parser.parse_args()
    name = "newcomer_development.toml" if options.development else "newcomer_questions.toml"
    team, marks = embedded_team(options.planner), {"The team": [], "The reader alone": []}
    for passage in tomllib.loads(Path(__file__).with_name(name).read_text())["passages"]:
        text, questions = passage["text"], passage["questions"]
        runs = await asyncio.gather(*(team.arun(each, context=text) for each in questions))
        alone = await asyncio.gather(*(look_up(each, text) for each in questions))
        for run, lone, answers in zip(runs, alone, questions.values(), strict=True):
            ours = mark(run.answer if run.status == "answered" else None, answers)
            theirs = mark(None if lone == UNANSWERABLE else lone, answers)
            marks["The team"].append((bool(answers), ours))
            marks["The reader alone"].append((bool(answers), theirs))
            if options.development and ours != ("right" if answers else "declined"):
                plan = [*run.turns[0].decision.notes.get("tasks", {}).values()]
                print(f"{ours}: {run.input} {plan} {run.answer!r} {answers} {run.error or ''}")

    print("| Method | Right, of the answerable | Declined, of the others | Wrong, of all |")
    print("|---|---|---|---|")
    for method, own in marks.items():
        answerable, wrong = sum(has for has, _ in own), sum(m == "wrong" for _, m in own)
        right = f"{own.count((True, 'right'))} of {answerable}"
        declined = f"{own.count((False, 'declined'))} of {len(own) - answerable}"
        print(f"| {method} | {right} | {declined} | {wrong} of {len(own)} |")


if __name__ == "__main__":
    asyncio.run(main())

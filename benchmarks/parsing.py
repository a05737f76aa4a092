"""Does reading a planner's reply take time linear in its length, whatever it holds?

Each reply repeats one awkward scrap, at 20,000 characters and at ten times that, the longest that
is read. Linear time gives a ratio near 10, and quadratic time one near 100.

    python benchmarks/parsing.py
"""

import time
import timeit
from contextlib import suppress

from topoloom.errors import PlanError
from topoloom.policies.conductor import reply as conductor
from topoloom.policies.orchestra import reply as orchestra
from topoloom.policies.planning.text import MAX_REPLY_CHARS
from topoloom.policies.uno import reply as uno

OPENINGS = {
    conductor: ["", "model_id = [", 'model_id = [0] subtasks = ["'],
    uno: ["", "<route ", '<subtask id="1" depends_on="', "<final_answer>"],
    orchestra: ["", '{"action": "', '{"action": "delegate_task", "params": {"tasks": ['],
}
CLOSINGS = {conductor: "]", uno: '">x</subtask>', orchestra: "]}}"}
SCRAPS = [
    *' \n"“\\[{<#a',
    *('" ', "1,", "{},", "{a:", "{a:1}", "a=", "a=“", "\\u00e9", "\\right", "<think>\n"),
    *("</think>\n", "model_id=[", "model_id=[]", "model_id:  ", "<plan>", "<route ", "<obs>"),
]
# Below this, the timer's noise is as large as the time.
SHORTEST_SECONDS = 1e-4


def seconds(module, opening: str, scrap: str, length: int) -> float:
    text = opening + scrap * ((length - 100) // len(scrap)) + CLOSINGS[module]

    def read() -> None:
        with suppress(PlanError):
            module.parse(text)

    return min(timeit.repeat(read, timer=time.process_time, number=1, repeat=2))


def main() -> None:
    for module, openings in OPENINGS.items():
        rows = []
        for opening, scrap in ((opening, scrap) for opening in openings for scrap in SCRAPS):
            short, long = (seconds(module, opening, scrap, MAX_REPLY_CHARS // n) for n in (10, 1))
            rows.append((long / max(short, SHORTEST_SECONDS), long, opening + scrap * 2))
        ratio, _, text = max(rows)
        print(
            f"{module.__package__.rpartition('.')[2]:<10} {len(rows)} replies,"
            f" slowest {max(long for _, long, _ in rows):.2f} CPU s,"
            f" worst ratio {ratio:.0f}, on {text!r}..."
        )


if __name__ == "__main__":
    main()

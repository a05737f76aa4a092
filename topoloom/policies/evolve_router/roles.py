"""EvolveRouter's six roles: system prompts that make several agents of one worker.

`cot` is chain of thought, `sc` self-consistency, and `mad` multi-agent debate.
"""

from topoloom.evaluation.roles import ANSWER_FORMAT

ROLES = {
    "raw": f"Answer the question directly, with no explanation. {ANSWER_FORMAT}",
    "cot": f"Work towards the answer one step at a time. {ANSWER_FORMAT}",
    "sc": (
        "Solve the question three times, each by a different route. "
        f"Keep the answer that most of them reach. {ANSWER_FORMAT}"
    ),
    "mad": (
        "Hold a short debate. One speaker proposes an answer, a second argues for another, "
        f"and a judge rules on the evidence. {ANSWER_FORMAT}"
    ),
    "react_reflect": (
        "In turn, decide what you need to know and find it in the material. Then look back over "
        f"your steps for a mistake, and mend it. {ANSWER_FORMAT}"
    ),
    "summary": (
        f"Summarise the facts that bear on the question, and answer from them. {ANSWER_FORMAT}"
    ),
}

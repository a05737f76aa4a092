"""What a team or a lower output limit would have done, worked out from runs that were made.

Neither needs a call. A team's result is always one of its members' results, and each member has
been run alone in that step. For a step that runs several times in a task this is a guess, so
whatever is picked is then run in earnest.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from topoloom.evaluation.task_runs import StepPath
from topoloom.optimize.trials import StepTrace, Trial
from topoloom.workers import Worker

# Teams are formed from at most this many workers, since their number grows as its cube.
MAX_MEMBERS = 8
# A limit is tried just above each of these shares of a worker's replies.
LIMIT_QUANTILES = (0.75, 0.9, 0.97)
# Any lower limit would save too little to be worth the replies that it might cut.
LEAST_LIMIT, LEAST_SAVING = 64, 0.1

_NOT_RUN = StepTrace(None, 0.0, 0, (), False)


def teams(
    path: StepPath, alone: Mapping[str, Sequence[Trial]]
) -> Iterator[tuple[tuple[str, str, str], list[Trial]]]:
    """Each team of three, and its trials, given each worker's trials alone in the step."""
    ranked = sorted(alone, key=lambda name: -fmean(trial.score or 0 for trial in alone[name]))
    members = sorted(ranked[:MAX_MEMBERS])
    for (first, second), third in itertools.product(itertools.combinations(members, 2), members):
        if third not in (first, second):
            rows = zip(alone[first], alone[second], alone[third], strict=False)
            yield (first, second, third), [_as_team(path, *row) for row in rows]


def _as_team(path: StepPath, *trials: Trial) -> Trial:
    a, b, c = traces = [trial.steps.get(path, _NOT_RUN) for trial in trials]
    agree = a.vote is not None and a.vote == b.vote
    taken = 0 if agree else next((at for at in (2, 0, 1) if traces[at].vote is not None), 2)
    asked, won = (a, b) if agree else (a, b, c), trials[taken]
    return Trial(
        won.score,
        won.usd - traces[taken].usd + sum(each.usd for each in asked),
        won.tokens - traces[taken].tokens + sum(each.tokens for each in asked),
    )


def lower_limits(
    path: StepPath, worker: Worker, trials: Sequence[Trial]
) -> Iterator[tuple[int, list[Trial]]]:
    """Limits that would save something, and their trials. A task whose reply is cut scores 0."""
    traces = [trial.steps.get(path, _NOT_RUN) for trial in trials]
    lengths = sorted(length for trace in traces for length in trace.lengths)
    if worker.kind != "chat" or not lengths:
        return
    usd_a_token = (worker.price or (0, 0))[1] / 1e6
    quantiles = (lengths[int(share * (len(lengths) - 1))] for share in LIMIT_QUANTILES)
    for limit in dict.fromkeys(map(_round_above, quantiles)):
        cuts = [sum(max(0, length - limit) for length in trace.lengths) for trace in traces]
        if sum(cuts) >= LEAST_SAVING * sum(lengths) > 0:
            yield (
                limit,
                [
                    Trial(
                        0.0 if cut else each.score, each.usd - cut * usd_a_token, each.tokens - cut
                    )
                    for each, cut in zip(trials, cuts, strict=True)
                ],
            )


def _round_above(tokens: int) -> int:
    """The next power of two, or one and a half times one."""
    power: int = 2 ** int(math.log2(max(tokens, 1)))
    return max(LEAST_LIMIT, power * 3 // 2 if tokens < power * 3 // 2 else power * 2)

"""How long does the adaptive router take to train and to decide, and does a busy machine add to it?

python -m benchmarks.routing.timing [RECORDING]
"""

import os
import resource
import subprocess
import sys
import time
from statistics import median

from benchmarks.routing.splits import load, split
from topoloom import Orchestrator
from topoloom.loops import run_sync
from topoloom.policies.neural.encoders import TransformerEncoder
from topoloom.policies.routing.config import DEFAULT_ENCODER
from topoloom.training import train

TASKS = 1_500


def timed_training(recording):
    """Seconds, CPU seconds and the router. A new encoder remembers none of the questions."""
    encoder = TransformerEncoder(DEFAULT_ENCODER)
    started, cpu = time.perf_counter(), time.process_time()
    router = train("adaptive", recording, encoder=encoder)
    return time.perf_counter() - started, time.process_time() - cpu, router


def decision_ms(policy, held):
    """The median time of a decision after the first round, on questions never encoded before."""
    workers, times = held.replay_workers(with_text=True), []
    for row in held.rows[:100]:
        run = Orchestrator(workers, policy).run(row.task.prompt)
        run = run.model_copy(update={"input": f"Please: {run.input}", "turns": run.turns[:1]})
        started = time.perf_counter()
        run_sync(policy.decide(run))
        times.append(1000 * (time.perf_counter() - started))
    return median(times)


def main():
    training, held = split(load(sys.argv[1] if sys.argv[1:] else "mmlu-pro-text"), 0)
    # `train` leaves out the rows that are marked as held out, so those are extra.
    rows = [*training.split()[0].rows[:TASKS], *training.split()[1].rows[:1]]
    seconds, idle, router = timed_training(training.having(rows))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{len(rows) - 1:,} tasks: {seconds:.0f} s, {idle:.0f} s of CPU, {peak:.1f} GB")
    print(f"A decision: {decision_ms(router, held):.0f} ms")
    spinning = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(spinning) for _ in range(os.cpu_count())]
    try:
        busy = timed_training(training.having(rows))[1]
    finally:
        for process in others:
            process.kill()
    print(f"With every core busy, {busy / idle:.2f} times the CPU time")


if __name__ == "__main__":
    main()

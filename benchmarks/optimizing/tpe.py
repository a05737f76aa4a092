"""The baseline search: Optuna's TPE, at its default settings."""

import math

import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)


def best_by_tpe(suggest, measure, cap, seed, *, trials, scorings=math.inf, enough=lambda: False):
    """The best configuration that it finds under the cap, or else the one nearest to that.

    Args:
        suggest: Makes a configuration from an Optuna trial.
        measure: Gives a configuration's score, and its cost as a share of the original's.
        scorings: It stops once its trials' costs add up to this, or once `enough` says so.
    """
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    found = {}
    for _ in range(trials):
        configuration = suggest(trial := study.ask())
        score, cost = found[configuration] = measure(configuration)
        study.tell(trial, score - max(0.0, cost - cap))
        if (scorings := scorings - cost) <= 0 or enough():
            break
    return max(found, key=lambda each: (-max(0.0, found[each][1] - cap), found[each][0]))

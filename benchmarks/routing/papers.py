"""Do the papers' routers beat the best single worker, and for what cost?

python -m benchmarks.routing.papers [RECORDING...]
"""

from statistics import fmean

from benchmarks.papers.seeds import must_hold
from benchmarks.routing.splits import command_line, figures, measured, print_table
from topoloom.evaluation.comparison import Comparison
from topoloom.evaluation.replay import replay
from topoloom.policies.evolve_router.recipe import train_evolve_router
from topoloom.policies.neural.fitting import one_thread
from topoloom.policies.neural.training_set import TrainingSet
from topoloom.policies.puppeteer.policy import Puppeteer
from topoloom.policies.puppeteer.recipe import train_puppeteer
from topoloom.policies.puppeteer.reinforce import returns
from topoloom.policies.routing.config import DEFAULT_ENCODER

MANY_WORKERS = ("mmlu-pro", "zeroeval-math")
DEPTH = 4


def lead_in_return(runs, data, comparison):
    """Puppeteer's own return, less that of the single call with the best return in training."""
    unit = data.table.dollars[:, 0].mean().item()

    def of_run(run):
        turns = [turn for turn in run.turns if "actions" in turn.decision.notes]
        costs = [sum(result.cost_usd for result in turn.results) / unit for turn in turns]
        return returns(costs, run.metadata["score"], DEPTH)[0]

    def alone(table):
        means = zip(table.dollars.mean(0).tolist(), table.scores.mean(0).tolist(), strict=True)
        return [returns([dollars / unit, 0.0], score, DEPTH)[0] for dollars, score in means]

    known = alone(comparison.training)
    return fmean(map(of_run, runs)) - alone(comparison.table)[known.index(max(known))]


def measure(training, held, seed):
    data = TrainingSet.prepare(training, DEFAULT_ENCODER, seed)
    comparison = Comparison(training, held, data.encoder.sentences)
    with one_thread():
        puppeteer = train_puppeteer(data, None)
        policies = {
            "evolve-router": train_evolve_router(data, None),
            "evolve-router (MLP)": train_evolve_router(data, None, layers=0),
            "puppeteer": puppeteer,
            "puppeteer, untrained": Puppeteer(puppeteer.config),
        }
        runs, methods = [], {}
        for name, policy in policies.items():
            tasks = replay(policy, comparison.held, runs.append if policy is puppeteer else None)
            methods[name] = figures(comparison.results(tasks))
    rivals = {name: figures(results) for name, (results, _) in comparison.rivals(1.0).items()}
    return {"methods": methods | rivals, "lead": lead_in_return(runs, data, comparison)}


if __name__ == "__main__":
    options = command_line(__doc__, "papers", MANY_WORKERS).parse_args()
    for name, splits in measured(options, measure):
        print_table(name, splits)
        leads = [round(each["lead"], 5) for each in splits]
        must_hold("Puppeteer's return is at least the best single call's", leads, or_equal=True)

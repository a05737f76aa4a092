import pytest

from tests.planner_training import tiny
from topoloom.engine.stores.databases import open_database
from topoloom.engine.stores.ledger import StoredLedger
from topoloom.policies.planning.training.rollouts import Environment
from topoloom.training.planner import PlannerSettings


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return tiny.build(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def settings(tiny_model):
    """Settings for the tiny model, with any of them changed."""

    def changed(**changes):
        return PlannerSettings(**{"model": str(tiny_model), **tiny.SETTINGS, **changes})

    return changed


@pytest.fixture
def env(tmp_path):
    """Makes an environment for scripted planners, with no model in it."""

    def make(workers=None, **changes):
        settings = PlannerSettings(**changes)
        cache, budget = open_database(tmp_path / "cache.db", "cache"), settings.budget_usd
        ledger = StoredLedger(cache, "job", budget)
        return Environment(workers or tiny.pool(), tiny.METRIC, settings, budget, ledger, cache)

    return make

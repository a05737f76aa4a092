import pytest

from tests.routing import world
from topoloom.training import record, train


@pytest.fixture(scope="session")
def recording(tmp_path_factory):
    return record(world.tasks(), world.pool(), tmp_path_factory.mktemp("recording"))


@pytest.fixture(scope="session")
def trained(recording):
    """Gives each method's router, trained once."""
    routers = {}

    def router(method):
        if method not in routers:
            routers[method] = train(method, recording, encoder="hashing")
        return routers[method]

    return router


@pytest.fixture(
    params=["adaptive", pytest.param("evolve-router", marks=pytest.mark.pyg), "puppeteer"]
)
def method(request):
    return request.param

import pytest

from tests.support.fake_providers import MODELS, FakeProviders
from topoloom import Graph
from topoloom.engine.calls import gateway


@pytest.fixture
def hub(monkeypatch):
    """Every provider's server. Retries wait only as long as it asks."""
    monkeypatch.setattr(gateway, "backoff", lambda tries: 0.0)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with FakeProviders() as running:
        yield running


@pytest.fixture(params=MODELS)
def provider(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def answer(request):
    """Runs one step on a worker, with or without streaming."""

    def run(worker, text="Hello.", output=None, **options):
        graph = Graph("one")
        graph.finish(graph.call("step", worker, output=output))
        if run.streams:
            return list(graph.stream(text, **options))[-1].run
        return graph.run(text, **options)

    run.streams = request.param == "streamed"
    return run

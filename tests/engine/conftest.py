import pytest

from topoloom.engine.calls import gateway


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(gateway, "backoff", lambda tries: 0.01)


@pytest.fixture(params=["eager", "lockstep"])
def schedule(request):
    return request.param


@pytest.fixture
def db(tmp_path):
    return tmp_path / "runs.db"

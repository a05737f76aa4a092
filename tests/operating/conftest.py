import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver


@pytest.fixture
def new_store(request, tmp_path):
    """Makes an empty store of a kind: sqlite, postgres or checkpointer."""

    def make(kind):
        if kind != "postgres":
            return str(tmp_path / "runs.db") if kind == "sqlite" else InMemorySaver()
        import psycopg

        url, name = request.getfixturevalue("postgres_url"), f"t{uuid.uuid4().hex}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{url.rpartition('/')[0]}/{name}"

    return make


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, new_store):
    return new_store(request.param)

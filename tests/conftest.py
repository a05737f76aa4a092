import os
import shutil
import sys

import pytest

from tests.support import services
from tests.support.fake_openai import FakeOpenAI, agreeable
from topoloom.cli import main

# No test may reach a paid provider or report anywhere, whatever the developer's shell has set.
for variable in [name for name in os.environ if name.endswith("_API_KEY")]:
    del os.environ[variable]
os.environ |= {"LANGSMITH_TRACING": "false", "HF_HUB_DISABLE_TELEMETRY": "1"}
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """Skip by version, so that a PyG that breaks on Python 3.14 fails its tests."""
    if sys.version_info >= (3, 15):
        for item in items:
            if item.get_closest_marker("pyg"):
                item.add_marker(pytest.mark.skip(reason="PyG cannot run on Python 3.15"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs every program, so a test that skips there for want of one has failed."""
    report = yield
    if report.skipped and os.environ.get("CI") and "install" in str(report.longrepr):
        report.outcome = "failed"
    return report


@pytest.fixture
def server():
    """An OpenAI-compatible server that answers, and fails, as the test tells it."""
    with FakeOpenAI() as running:
        yield running


@pytest.fixture
def openai(server, monkeypatch):
    """The same server in place of OpenAI's, for code that names a model and no address."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_BASE", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "for-tests")
    server.default = agreeable
    return server


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command in a new folder, and gives its exit code, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
    if not found:
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=found, args=["--disable-gpu"])
        yield chromium
        chromium.close()


@pytest.fixture(scope="session")
def postgres_url():
    if services.postgres_programs() is None:
        pytest.skip("Postgres is not installed")
    with services.postgres() as url:
        yield url

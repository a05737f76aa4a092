import pytest

from tests.optimize.world import ASKED


@pytest.fixture(autouse=True)
def nobody_has_been_asked():
    ASKED.clear()

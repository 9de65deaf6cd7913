import pytest

from tests.parity.debian import missing_tools


@pytest.fixture(scope="session")
def emulation():
    if reason := missing_tools():
        pytest.skip(reason)

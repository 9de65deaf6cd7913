import time

import pytest


@pytest.fixture(autouse=True)
def in_berlin(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        patch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "events.db"

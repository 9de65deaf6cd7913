import time
from contextlib import closing

import pytest
from playwright.sync_api import sync_playwright

from tests.edge.monitor.rig import need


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


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=need("chromium"))) as it:
        yield it

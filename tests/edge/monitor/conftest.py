import json
from contextlib import closing

import pytest

from tests.edge.monitor.rig import Broker, Listener, StreamServer


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("STATE_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_USEC"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def listen(tmp_path):
    """Starts `twinear listen`. All that one test starts share an event log."""
    started = []

    def start(*arguments, **options):
        started.append(Listener(tmp_path, *arguments, **options))
        return started[-1]

    yield start
    for listener in started:
        listener.kill()


@pytest.fixture
def logged(cli, tmp_path):
    def read(*arguments):
        result = cli("events", "--json", "--log", tmp_path / "events.db", *arguments)
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    return read


@pytest.fixture
def broker(tmp_path):
    with closing(Broker(tmp_path / "broker")) as broker:
        yield broker


@pytest.fixture
def stream_server():
    with closing(StreamServer()) as server:
        yield server

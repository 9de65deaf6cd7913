"""Whatever an output cannot deliver is kept somewhere or printed, and the exit status says so."""

import fcntl
import json
import resource
import shutil
import sqlite3
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from tests.edge.monitor.rig import RATE, bursts, collect_lines, noise, pcm, wait_for
from twinear.history.records import EventRecord, timestamp
from twinear.monitor.faults import Faults
from twinear.monitor.outputs.clips import ClipSaver
from twinear.monitor.settings import ClipSettings, LogSettings, Settings
from twinear.monitor.sources.capture import Block
from twinear.monitor.sources.source import Source, pcm_samples

SHORT_QUEUE = "import twinear.monitor.outputs.standard_output as o; o._MOST_LINES = 20; o._STALL_SECONDS = 0.5\n"
FULL_OUTPUT = "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)"


def rescued(listener):
    return [json.loads(message) for message in listener.messages if message.startswith("{")]


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        yield


def test_events_that_a_locked_log_refused_join_it_in_the_next_run(listen, logged, cli, tmp_path):
    first = listen("--input", "-")
    first.until_status("starting")
    with locked(first.log):
        first.feed(bursts(3))
        assert first.end_input() == 1
    (pending,) = tmp_path.glob("events.db.pending-*")
    assert "3 events and 1 level could not be written" in first.messages[-1] and pending.name in first.messages[-1]
    assert pending.name in cli("events", "--log", first.log).stderr
    shutil.copy(pending, pending.with_name("events.db.pending-second"))  # as if a crash had left it after a merge

    second = listen("--input", "-")
    second.feed(bursts(1))
    assert second.end_input() == 0
    assert logged() == first.records("event") + second.records("event") and len(logged()) == 4
    assert len(logged("--levels")) == 2 and not list(tmp_path.glob("*.pending-*"))


def test_what_a_full_disk_refused_is_printed_at_exit(listen, logged, tmp_path):
    listener = listen("--input", "-", config='[clips]\nfolder = "clips"')
    listener.until_status("starting")
    resource.prlimit(listener.process.pid, resource.RLIMIT_FSIZE, (1, 1))
    listener.feed(bursts(3))
    assert listener.end_input() == 1
    assert [record for record in rescued(listener) if record["type"] == "event"] == listener.records("event")
    assert "3 events" in listener.messages[-1] and "3 clips" in listener.messages[-1] and logged() == []
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["clips", "events.db", "monitor.toml"]


def test_lines_that_a_full_output_refused_go_to_standard_error_when_no_log_has_them(listen):
    listener = listen("--input", "-", "--no-log", prelude=FULL_OUTPUT)
    listener.feed(bursts(3))
    assert listener.end_input() == 1 and "could not be printed" in listener.messages[-1]
    assert sum(record["type"] == "event" for record in rescued(listener)) == 3


def test_with_no_log_events_that_never_reached_the_broker_are_an_error(listen, broker):
    listener = listen("--input", "-", "--no-log", config=broker.settings)
    listener.feed(bursts(2))
    assert listener.end_input() == 1 and "2 events did not reach the broker" in listener.messages[-1]
    assert rescued(listener) == listener.records("event")


def stalled(listen, *arguments, prelude="", **options):
    listener = listen("--input", "-", *arguments, prelude=SHORT_QUEUE + prelude, read_output=False, **options)
    fcntl.fcntl(listener.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    return listener


def test_a_recording_waits_for_a_stalled_reader_and_health_says_so(listen, broker):
    broker.start()
    listener = stalled(listen, config=broker.settings)
    listener.feed_in_background(bursts(60), then_close=True)
    listener.until(lambda: "output stalled" in "".join(broker.received("twinear/shed/health")))
    assert len(broker.events()) < 60
    reader = collect_lines(listener.process.stdout, listener.lines)
    assert listener.wait() == 0
    reader.join()
    assert len(listener.records("event")) == 60


@pytest.mark.parametrize("shares_the_pipe", [False, True])
def test_live_audio_goes_on_past_a_stalled_reader(listen, logged, shares_the_pipe):
    as_if_live = "import twinear.monitor.pipeline as p; p._HEAD_START_SECONDS = 1e6\n"
    listener = stalled(listen, prelude=as_if_live + "import os; os.dup2(1, 2)" * shares_the_pipe)
    listener.feed_in_background(bursts(61))
    listener.until(lambda: listener.log.exists() and listener.log.stat().st_size and len(logged()) >= 60)
    if not shares_the_pipe:
        assert listener.terminate() == 1 and "could not be printed" in listener.messages[-1]


class Disk:
    """10 MB, of which `taken` bytes are used by other programs."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.taken, self.faults, self._count = folder, 0, Faults(), 0
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10e6, free=self.free))
        log = LogSettings(path=str(folder / "events.db"), max_mb=1)
        self._settings = Settings(log=log, clips=ClipSettings(str(folder)))
        self._source = Source("test", RATE, 1, None)

    @property
    def free(self):
        return 10e6 - self.taken - sum(clip.stat().st_size for clip in self.folder.glob("*.wav"))

    def save_clips(self, count):
        """Each takes 320 kB."""
        saver = ClipSaver(self._settings, self.faults)
        for _ in range(count):
            self._count += 1
            saver.send(EventRecord(f"{'a' * 12}-{self._count}", "siren", timestamp(0), 1, 1, 1, 0, 0, None))
            saver.feed(Block(pcm_samples(pcm(noise(10)), 1), self._source, 0, 10, 0))
            saver.flush()
            wait_for(lambda: self._count in self.numbers() or "clips" in self.faults.current())
        return saver.close()

    def numbers(self):
        return sorted(int(clip.stem.rpartition("-")[2]) for clip in self.folder.glob("1970*.wav"))


def test_clips_leave_the_log_its_room_and_a_full_disk_does_not_cost_them_all(tmp_path, monkeypatch):
    disk = Disk(tmp_path, monkeypatch)
    disk.taken = 6e6
    assert disk.save_clips(10) is None
    assert disk.free >= 2e6 and disk.numbers() == [5, 6, 7, 8, 9, 10]
    disk.taken += disk.free
    assert disk.save_clips(1) is None and len(disk.numbers()) == 6


def test_no_clip_is_saved_where_only_the_log_has_room(tmp_path, monkeypatch):
    disk = Disk(tmp_path, monkeypatch)
    disk.taken = 9e6
    assert "1 clip could not be saved" in disk.save_clips(1).cause and disk.numbers() == []
    assert "too full" in disk.faults.current()["clips"]

"""Writes events immediately. Levels and MQTT receipts wait for the next write, to spare the SD card."""

import os
import time
from collections import deque

from twinear.common.files import check_writable
from twinear.monitor.faults import Faults
from twinear.monitor.messages import EventRecord, LevelRecord, Record
from twinear.monitor.outputs import database
from twinear.monitor.outputs.worker import Worker
from twinear.monitor.settings import LogSettings

_DEFERRED_SECONDS = 600
_DEFERRED_RECORDS = 100
_MOST_WAITING = 10_000
_WAIT_SECONDS = 0.5


class EventLog:
    def __init__(self, settings: LogSettings, faults: Faults, mqtt_name: str | None = None) -> None:
        self.path, self._max_bytes = settings.file, settings.max_mb * 1e6
        self._faults, self._mqtt_name = faults, mqtt_name
        self._deferred: deque[database.Entry] = deque()  # levels and MQTT receipts, whose loss in a crash costs little
        self._last_write = time.monotonic()
        self._slow = False
        check_writable(self.path, remedy="Set log.path to a file that can be written")
        self._worker = Worker("log", self._write, faults, limit=_MOST_WAITING)
        try:
            self._write([])  # refuses a newer or foreign file now
        except database.LogUnavailable:
            self._worker.add([])

    @property
    def is_behind(self) -> bool:
        return self._worker.waiting > 0

    def send(self, record: Record) -> None:
        if isinstance(record, EventRecord) and record.ended_by:
            self._flush(record)
            # Normally an event is on the disk before any other output tells of it. A slow disk is not waited for.
            self._slow = not self._worker.wait(0 if self._slow else _WAIT_SECONDS)
        elif isinstance(record, LevelRecord):
            self._deferred.append(record)
        if self._deferred and (
            len(self._deferred) >= _DEFERRED_RECORDS or time.monotonic() - self._last_write > _DEFERRED_SECONDS
        ):
            self._flush()

    def mark_sent(self, event_id: str) -> None:
        self._deferred.append(database.Receipt(event_id))

    def close(self) -> None:
        if self._deferred:
            self._flush()
        self._worker.close(timeout=5)

    def _flush(self, *urgent: EventRecord) -> None:
        self._last_write = time.monotonic()
        self._worker.add([*(self._deferred.popleft() for _ in range(len(self._deferred))), *urgent])

    def _write(self, batches: list[list[database.Entry]]) -> None:
        try:
            self._transact(batches)
        except database.LogDamaged:
            aside = self.path.with_name(f"{self.path.name}.damaged-{os.urandom(3).hex()}")
            self.path.rename(aside)
            self._faults.report(
                "log file", f"It was damaged, and is now {aside}. A new one is begun.", lasts_seconds=60
            )
            self._transact(batches)

    def _transact(self, batches: list[list[database.Entry]]) -> None:
        with database.connect(self.path, create=True) as connection, connection:
            for batch in batches:
                for record in batch:
                    database.store(connection, record, self._mqtt_name)
            database.prune(connection, self._max_bytes)

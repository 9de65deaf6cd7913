"""The events in the log that the broker has not confirmed yet.

Each is marked with the `mqtt.name` that it was recorded under. Monitors may share a log, so each holds a lock for its
name while it runs. Events under a name that nobody holds are left from before a rename, and this monitor sends them.
"""

import fcntl
import os
import zlib
from contextlib import suppress

from twinear.errors import TwinearError
from twinear.history import database
from twinear.history.records import EventRecord
from twinear.monitor.outputs.event_log import EventLog


class Backlog:
    def __init__(self, log: EventLog, name: str, id_prefix: str) -> None:
        """`id_prefix` is that of this run's events."""
        self._log, self._name, self._id_prefix = log, name, id_prefix
        self._after_row: int | None = 0
        self._locks: int | None = None  # a file in which each name locks one byte
        with suppress(OSError):  # on a full disk it sends only its own events
            self._locks = os.open(f"{log.path}.lock", os.O_RDWR | os.O_CREAT, 0o666)
            fcntl.lockf(self._locks, fcntl.LOCK_SH, 1, _lock_offset(name))

    @property
    def is_read(self) -> bool:
        return self._after_row is None

    def rewind(self) -> None:
        self._after_row = 0

    def next_page(self, limit: int) -> list[tuple[str, EventRecord]]:
        """Each event with the name that it was recorded under."""
        if self._after_row is None:
            return []
        was_behind = self._log.is_behind
        try:
            rows = database.unsent(self._log.path, self._is_ours, self._after_row, limit)
        except TwinearError:  # the log reports its own trouble
            return []
        if rows:
            self._after_row = rows[-1][0]
        elif not was_behind:
            self._after_row = None
        return [(name, event) for _, name, event in rows if not self._is_open(event)]

    def confirm(self, event_id: str) -> None:
        self._log.mark_sent(event_id)

    def _is_open(self, event: EventRecord) -> bool:
        return event.ended_by == "unfinished" and event.id.startswith(self._id_prefix)

    def _is_ours(self, name: str) -> bool:
        if name == self._name or self._locks is None:
            return name == self._name
        try:
            fcntl.lockf(self._locks, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _lock_offset(name))
        except OSError:
            return False
        fcntl.lockf(self._locks, fcntl.LOCK_UN, 1, _lock_offset(name))
        return True


def _lock_offset(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1  # 31 bits fit any system's file offset

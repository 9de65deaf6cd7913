"""The events to review, a page at a time, and their clips."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from twinear.common.files import starts_with
from twinear.history import database
from twinear.history.local_hours import local
from twinear.history.marks import heard_with
from twinear.history.records import EventRecord, timestamp, unix_time
from twinear.history.summary import Selection

PAGE_EVENTS = 20
SHOWN = {"clips": "1", "unmarked": "marks.label IS NULL", "marked": "marks.label IS NOT NULL", "all": "1"}
_CHUNK_ROWS = 20_000  # so that no query locks the monitor out
_is_wav = starts_with(rb"RIFF.{4}WAVE")


def clip_of(path: Path, event_id: str) -> Path | None:
    """The WAV file that the log names for this event, if it still exists."""
    with database.connect(path) as log:
        (clip,) = log.execute("SELECT clip FROM events WHERE id = ?", [event_id]).fetchone() or [None]
    with suppress(OSError, ValueError):
        if clip and (file := database.full_path(path, clip)).is_file() and _is_wav(file):
            return file
    return None


def event_page(path: Path, selection: Selection, show: str, before_row: int | None) -> dict[str, Any]:
    """The latest written come first. `next` is the `before_row` of the page after this one, if there is any."""

    @cache
    def names_in(folder: str) -> frozenset[str]:
        try:
            return frozenset(map(database.quoted, os.listdir(database.full_path(path, folder))))
        except (OSError, ValueError):
            return frozenset()

    def has_clip(clip: str | None) -> bool:
        folder, _, name = (clip or "").rpartition("/")
        return bool(name) and name in names_in(folder)

    with database.connect(path) as log:
        log.create_function("has_clip", 1, has_clip)
        found = list(islice(_matching(log, selection, show, before_row), PAGE_EVENTS + 1))
        events = [
            {
                "id": event.id,
                "label": event.label,
                "time": f"{local(unix_time(event.time), selection.zone):%a %d %b %Y, %H:%M:%S}",
                "seconds": event.end - event.start,
                "confidence": event.confidence,
                "level": event.level_dba,
                "calibration": event.calibration_db,
                "clip": has_clip(event.clip),
                "with": heard_with(log, row, event),
                "mark": mark,
            }
            for row, event, mark in found[:PAGE_EVENTS]
        ]
    return {"events": events, "next": found[PAGE_EVENTS - 1][0] if len(found) > PAGE_EVENTS else None}


def _matching(
    log: sqlite3.Connection, selection: Selection, show: str, before_row: int | None
) -> Iterator[tuple[int, EventRecord, str | None]]:
    conditions = ["events.rowid >= ? AND events.rowid < ? AND time >= ? AND time < ?", SHOWN[show]]
    if selection.classes:
        places = ", ".join("?" * len(selection.classes))
        conditions.append(f"(events.label IN ({places}) OR marks.label IN ({places}))")
    if show in ("clips", "unmarked"):
        conditions.append("clip IS NOT NULL AND has_clip(clip)")
    since = timestamp(selection.since.timestamp()) if selection.since else ""
    until = timestamp(selection.until.timestamp()) if selection.until else "~"
    first, last = (log.execute(f"SELECT {end}(rowid) FROM events").fetchone()[0] or 0 for end in ("min", "max"))
    query = f"{' AND '.join(conditions)} ORDER BY events.rowid DESC LIMIT {PAGE_EVENTS + 1}"
    for stop in range(min(last + 1, before_row or last + 1), first, -_CHUNK_ROWS):
        values = [stop - _CHUNK_ROWS, stop, since, until, *selection.classes, *selection.classes]
        yield from database.events_with_marks(log, query, values)

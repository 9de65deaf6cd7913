"""The event log's SQLite file: its format, and the queries on it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from pathlib import Path

from twinear.errors import TwinearError
from twinear.monitor.messages import EVENT_KEYS, LEVEL_KEYS, EventRecord, LevelRecord, timestamp

APPLICATION_ID = 0x54774561
_COLUMNS = {"events": EVENT_KEYS, "levels": LEVEL_KEYS}
_PAGE_ROWS = 5000
# Version 1, which never changes. A new log begins as this and is migrated like any other.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    id TEXT NOT NULL UNIQUE, label TEXT NOT NULL, time TEXT NOT NULL, start REAL, "end" REAL,
    confidence REAL, level_dba REAL, peak_dba REAL, ended_by TEXT,
    unsent_for TEXT  -- the MQTT name under which the event is still to be delivered
);
CREATE INDEX IF NOT EXISTS unsent ON events (unsent_for) WHERE unsent_for IS NOT NULL;
CREATE TABLE IF NOT EXISTS levels (time TEXT NOT NULL, seconds REAL, level_dba REAL, peak_dba REAL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = 1;
COMMIT;
"""
# The SQL statements that lead from version 1 to 2, from 2 to 3, and so on. To change the format, append a step.
MIGRATIONS: list[tuple[str, ...]] = []


@dataclass(frozen=True)
class Receipt:
    """The broker has confirmed this event."""

    event_id: str


Entry = EventRecord | LevelRecord | Receipt


class LogUnavailable(TwinearError):
    """Trouble that may pass, such as a full disk."""


class LogDamaged(TwinearError):
    pass


@contextmanager
def connect(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """The log in today's format. `create` is for writers: it begins a missing log and migrates an older one in place.

    A reader gets a migrated copy, since the file may be read-only or in use by an older monitor.
    """
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        elif not path.is_file():
            remedy = "Run `twinear listen` first, or give --log or --config"
            raise TwinearError(f"There is no event log at {path}", remedy)
        # A reader asks to write too: after a crash it has a journal to roll back. SQLite settles for reading.
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(uri, timeout=2, uri=True)) as database:
            database.execute("PRAGMA cache_size = -256")
            if create and _number(database, "SELECT count(*) FROM sqlite_master") == 0:
                database.executescript(_SCHEMA)
            if not _is_older(database, path):
                yield database
            elif create:
                yield _migrated(database)
            else:
                with closing(sqlite3.connect("")) as copy:  # a temporary file
                    database.backup(copy)
                    yield _migrated(copy)
    except (sqlite3.OperationalError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LogUnavailable(f"Cannot use {path}: {cause}", "Check free space and permissions") from error
    except sqlite3.DatabaseError as error:
        with path.open("rb") as file:
            if file.read(72)[68:] != APPLICATION_ID.to_bytes(4, "big"):
                raise _foreign(path) from error
        raise LogDamaged(f"{path} is damaged", "Rescue its rows with sqlite3's .recover") from error


def _is_older(database: sqlite3.Connection, path: Path) -> bool:
    """Raises for a file that is newer, or is no event log."""
    if _number(database, "PRAGMA application_id") != APPLICATION_ID:
        raise _foreign(path)
    version, current = _number(database, "PRAGMA user_version"), len(MIGRATIONS) + 1
    if version > current:
        cause = f"{path} has format version {version}; this release reads up to {current}"
        raise TwinearError(cause, "Upgrade twinear")
    return version < current


def _migrated(database: sqlite3.Connection) -> sqlite3.Connection:
    """In one transaction, so that a crash leaves the old version whole."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        for step in MIGRATIONS[_number(database, "PRAGMA user_version") - 1 :]:
            for statement in step:
                database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS) + 1}")
    return database


def _foreign(path: Path) -> TwinearError:
    return TwinearError(f"{path} is not a twinear event log", "Give another path")


def _number(database: sqlite3.Connection, query: str) -> int:
    return database.execute(query).fetchone()[0]


def _names(table: str) -> str:
    return ", ".join(f'"{name}"' for name in _COLUMNS[table])


def store(database: sqlite3.Connection, entry: Entry, mqtt_name: str | None) -> None:
    if isinstance(entry, Receipt):
        database.execute("UPDATE events SET unsent_for = NULL WHERE id = ?", [entry.event_id])
    elif isinstance(entry, LevelRecord):
        database.execute(f"INSERT INTO levels ({_names('levels')}) VALUES (?, ?, ?, ?)", [*vars(entry).values()])
    else:
        values = [*vars(entry).values(), mqtt_name]
        marks = ", ".join("?" * len(values))
        database.execute(f"INSERT OR REPLACE INTO events ({_names('events')}, unsent_for) VALUES ({marks})", values)


def prune(database: sqlite3.Connection, max_bytes: float) -> None:
    """Deletes from the table with more rows, in the order of writing, which a jump of the clock cannot upset."""

    def used_bytes() -> int:
        pages = _number(database, "PRAGMA page_count") - _number(database, "PRAGMA freelist_count")
        return pages * _number(database, "PRAGMA page_size")

    while used_bytes() > max_bytes:
        counts = {table: _number(database, f"SELECT count(*) FROM {table}") for table in _COLUMNS}
        table = max(counts, key=counts.__getitem__)
        oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {counts[table] // 10 + 1}"
        if not database.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})").rowcount:
            break


def unsent(path: Path, mqtt_name: str, after_row: int, limit: int) -> list[tuple[int, EventRecord]]:
    query = f"SELECT rowid, {_names('events')} FROM events WHERE unsent_for = ? AND rowid > ? ORDER BY rowid LIMIT ?"
    with connect(path) as database:
        return [(row, EventRecord(*rest)) for row, *rest in database.execute(query, [mqtt_name, after_row, limit])]


def read_events(path: Path, since: datetime | None = None, until: datetime | None = None) -> Iterator[EventRecord]:
    return starmap(EventRecord, _rows(path, "events", since, until))


def read_levels(path: Path, since: datetime | None = None, until: datetime | None = None) -> Iterator[LevelRecord]:
    return starmap(LevelRecord, _rows(path, "levels", since, until))


def _rows(path: Path, table: str, since: datetime | None, until: datetime | None) -> Iterator[tuple[object, ...]]:
    """In the order of writing. Pages are fetched whole, so that a slow reader never locks the monitor out."""
    query = f"SELECT rowid, {_names(table)} FROM {table} WHERE rowid > ? AND time >= ? AND time < ? ORDER BY rowid"
    span = [timestamp(since.timestamp()) if since else "", timestamp(until.timestamp()) if until else "~"]
    last_row = 0
    with connect(path) as database:
        while rows := database.execute(f"{query} LIMIT {_PAGE_ROWS}", [last_row, *span]).fetchall():
            last_row = rows[-1][0]
            yield from (row[1:] for row in rows)


def labels(path: Path) -> list[str]:
    with connect(path) as database:
        return [label for (label,) in database.execute("SELECT DISTINCT label FROM events ORDER BY label")]

"""The event log's SQLite file: its format, and the queries on it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path

from twinear.errors import TwinearError
from twinear.monitor.messages import EVENT_KEYS, LEVEL_KEYS, Record, timestamp

APPLICATION_ID, VERSION = 0x54774561, 1
_COLUMNS = {"events": EVENT_KEYS, "levels": LEVEL_KEYS}
_PAGE_ROWS = 5000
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
PRAGMA user_version = {VERSION};
COMMIT;
"""


class LogUnavailable(TwinearError):
    """Trouble that may pass, such as a full disk."""


class LogDamaged(TwinearError):
    pass


@contextmanager
def connect(path: Path, *, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Connections are short, so that a file that was moved or deleted is simply begun again."""
    try:
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
        # A reader asks to write too: after a crash it has a journal to roll back. SQLite settles for reading.
        uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
        with closing(sqlite3.connect(uri, timeout=2, uri=True)) as database:
            database.execute("PRAGMA cache_size = -256")
            _check_format(database, path, create)
            yield database
    except (sqlite3.OperationalError, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise LogUnavailable(f"Cannot use {path}: {cause}", "Check free space and permissions") from error
    except sqlite3.DatabaseError as error:
        with path.open("rb") as file:
            if file.read(72)[68:] != APPLICATION_ID.to_bytes(4, "big"):
                raise _foreign(path) from error
        raise LogDamaged(f"{path} is damaged", "Rescue its rows with sqlite3's .recover") from error


def _check_format(database: sqlite3.Connection, path: Path, create: bool) -> None:
    if create and _number(database, "SELECT count(*) FROM sqlite_master") == 0:
        database.executescript(_SCHEMA)
    if _number(database, "PRAGMA application_id") != APPLICATION_ID:
        raise _foreign(path)
    if (version := _number(database, "PRAGMA user_version")) != VERSION:
        raise TwinearError(f"{path} has format version {version}; this release reads {VERSION}", "Upgrade twinear")


def _foreign(path: Path) -> TwinearError:
    return TwinearError(f"{path} is not a twinear event log", "Give another path")


def _number(database: sqlite3.Connection, query: str) -> int:
    return database.execute(query).fetchone()[0]


def _names(table: str) -> str:
    return ", ".join(f'"{name}"' for name in _COLUMNS[table])


def store(database: sqlite3.Connection, record: Record, mqtt_name: str | None) -> None:
    if record["type"] == "sent":
        database.execute("UPDATE events SET unsent_for = NULL WHERE id = ?", [record["id"]])
    elif record["type"] == "level":
        database.execute("INSERT INTO levels VALUES (?, ?, ?, ?)", [record[key] for key in LEVEL_KEYS])
    else:
        values = [*(record[key] for key in EVENT_KEYS), mqtt_name]
        database.execute(f"INSERT OR REPLACE INTO events VALUES ({', '.join('?' * len(values))})", values)


def prune(database: sqlite3.Connection, max_bytes: float) -> None:
    """Deletes in the order of writing, which a jump of the clock cannot upset. The table with more rows gives way."""

    def used_bytes() -> int:
        pages = _number(database, "PRAGMA page_count") - _number(database, "PRAGMA freelist_count")
        return pages * _number(database, "PRAGMA page_size")

    while used_bytes() > max_bytes:
        counts = {table: _number(database, f"SELECT count(*) FROM {table}") for table in _COLUMNS}
        table = max(counts, key=counts.__getitem__)
        oldest = f"SELECT rowid FROM {table} ORDER BY rowid LIMIT {counts[table] // 10 + 1}"
        if not database.execute(f"DELETE FROM {table} WHERE rowid IN ({oldest})").rowcount:
            break


def unsent(path: Path, mqtt_name: str, after_row: int, limit: int) -> list[tuple[int, Record]]:
    query = f"SELECT rowid, {_names('events')} FROM events WHERE unsent_for = ? AND rowid > ? ORDER BY rowid LIMIT ?"
    with connect(path) as database:
        return [(row, _record("events", rest)) for row, *rest in database.execute(query, [mqtt_name, after_row, limit])]


def read(path: Path, table: str, since: datetime | None = None, until: datetime | None = None) -> Iterator[Record]:
    """In the order of writing. Pages are fetched whole, so that a slow reader never locks the monitor out."""
    if not path.is_file():
        raise TwinearError(f"There is no event log at {path}", "Run `twinear listen` first, or give --log or --config")
    query = f"SELECT rowid, {_names(table)} FROM {table} WHERE rowid > ? AND time >= ? AND time < ? ORDER BY rowid"
    span = [timestamp(since.timestamp()) if since else "", timestamp(until.timestamp()) if until else "~"]
    last_row = 0
    while True:
        with connect(path) as database:
            rows = database.execute(f"{query} LIMIT {_PAGE_ROWS}", [last_row, *span]).fetchall()
        if not rows:
            return
        last_row = rows[-1][0]
        yield from (_record(table, row[1:]) for row in rows)


def labels(path: Path) -> list[str]:
    with connect(path) as database:
        return [label for (label,) in database.execute("SELECT DISTINCT label FROM events ORDER BY label")]


def _record(table: str, values: Sequence[object]) -> Record:
    return {"type": table.removesuffix("s"), **dict(zip(_COLUMNS[table], values, strict=True))}

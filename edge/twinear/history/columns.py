"""The log's rows as arrays, fast enough for a million events and a year of minutes.

SQLite packs each column of a chunk into one JSON text, which spares Python a tuple for each row. No query is long
enough to lock the monitor out.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from twinear.model.manifest import UNKNOWN

_CHUNK_ROWS = 10_000
_MILLISECONDS = "CAST((julianday(time) - 2440587.5) * 864e5 + 0.5 AS INT)"


@dataclass(frozen=True, eq=False)
class EventColumns:
    """As people have marked them: an event marked wrong is left out, and a corrected one has its new class."""

    labels: list[str]
    label: np.ndarray  # an index into `labels`
    time: np.ndarray  # Unix seconds
    seconds: np.ndarray
    marks: dict[str, int]  # how many are `right`, `wrong` and `corrected`


@dataclass(frozen=True, eq=False)
class LevelColumns:
    """NaN where version 1 recorded nothing."""

    row: np.ndarray
    time: np.ndarray
    seconds: np.ndarray
    level: np.ndarray
    fast_max: np.ndarray
    calibration: np.ndarray


def _arrays(log: sqlite3.Connection, table: str, columns: Sequence[str], span: Sequence[str]) -> Iterator[list[list]]:
    first, last = (log.execute(f"SELECT {end}(rowid) FROM {table}").fetchone()[0] or 0 for end in ("min", "max"))
    packed = ", ".join(f"json_group_array({column})" for column in columns)
    query = f"SELECT {packed} FROM {table} WHERE rowid >= ? AND rowid < ? AND time >= ? AND time < ?"
    for row in range(first, last + 1, _CHUNK_ROWS):
        yield [json.loads(text) for text in log.execute(query, [row, row + _CHUNK_ROWS, *span]).fetchall()[0]]


def _hundredths(column: str) -> str:
    return f"CAST(({column}) * 100 + 1e6 + 0.5 AS INT) - 1000000"  # integers print and parse faster than floats


def event_columns(log: sqlite3.Connection, span: Sequence[str], classes: Sequence[str] = ()) -> EventColumns:
    """`span` is from and until, as the log writes times."""
    marked = log.execute(
        f"""SELECT {_MILLISECONDS}, "end" - start, events.label, marks.label FROM marks CROSS JOIN events ON id = event
        WHERE time >= ? AND time < ?""",
        span,
    ).fetchall()
    numbers: dict[str | None, int] = {None: -1}
    chunks = []

    def add(names: Sequence[str | None], milliseconds: Sequence[int], seconds: np.ndarray) -> None:
        for name in set(names) - numbers.keys():
            numbers[name] = len(numbers) - 1 if not classes or name in classes else -1
        label = np.fromiter(map(numbers.__getitem__, names), np.int16, len(names))
        kept = label >= 0
        chunks.append((label[kept], np.array(milliseconds, np.int64)[kept] / 1000, seconds[kept].astype(np.float32)))

    name = "CASE WHEN id NOT IN (SELECT event FROM marks) THEN label END" if marked else "label"
    for names, times, lengths in _arrays(log, "events", [name, _MILLISECONDS, _hundredths('"end" - start')], span):
        add(names, times, np.array(lengths, np.int64) / 100)
    marked = [row for row in marked if not classes or row[2] in classes or row[3] in classes]
    names = [None if label == UNKNOWN else label for *_, label in marked]
    add(names, [row[0] for row in marked], np.array([row[1] for row in marked], float))
    right, wrong = sum(heard == label for *_, heard, label in marked), names.count(None)
    marks = {"right": right, "wrong": wrong, "corrected": len(marked) - right - wrong}
    label, time, seconds = map(np.concatenate, zip(*chunks, strict=True))
    return EventColumns([name or "" for name in numbers][1:], label, time, seconds, marks)


def level_columns(log: sqlite3.Connection, span: Sequence[str]) -> LevelColumns:
    columns = ["rowid", _MILLISECONDS, *map(_hundredths, ("seconds", "level_dba", "fast_max_dba", "calibration_db"))]
    chunks = [
        (
            np.array(rows, np.int64),
            np.array(times, np.int64) / 1000,
            *(np.array(each, np.float32) / 100 for each in rest),
        )
        for rows, times, *rest in _arrays(log, "levels", columns, span)
    ]
    return LevelColumns(*map(np.concatenate, zip(*chunks, strict=True)))


def deaf_spans(log: sqlite3.Connection) -> np.ndarray:
    """(spans, 2): from and until, in Unix seconds."""
    rows = np.array(log.execute(f"SELECT {_MILLISECONDS} / 1000.0, seconds FROM deaf").fetchall()).reshape(-1, 2)
    return rows.cumsum(axis=1)


def distributions(log: sqlite3.Connection, rows: np.ndarray) -> Iterator[tuple[slice, list[bytes]]]:
    """Those of these rows of `levels`, a chunk at a time. A row that has been deleted meanwhile gets an empty one."""
    query = "SELECT rowid, distribution FROM levels WHERE rowid BETWEEN ? AND ? AND distribution IS NOT NULL"
    for first in range(0, len(rows), _CHUNK_ROWS // 4):
        chunk = slice(first, first + _CHUNK_ROWS // 4)
        wanted = rows[chunk].tolist()
        found = dict(log.execute(query, [wanted[0], wanted[-1]]))
        yield chunk, [found.get(row, b"\0\0") for row in wanted]

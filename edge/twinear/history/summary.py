"""All that a report says about a period of the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from pathlib import Path

import numpy as np

from twinear.errors import TwinearError
from twinear.events.levels import MINUTE_SECONDS
from twinear.history import database, spans
from twinear.history.columns import EventColumns, LevelColumns, deaf_spans, event_columns, level_columns
from twinear.history.level_statistics import Levels, levels_by_scale
from twinear.history.local_hours import PARTS, USUAL_PARTS, LocalHours, local_hours
from twinear.history.records import timestamp, unix_time
from twinear.results import QUIETEST_DB

_SLACK_SECONDS = 2  # minutes and recordings do not join exactly


@dataclass(frozen=True)
class Selection:
    """Without `since` or `until`, the period begins or ends with the log's entries."""

    since: datetime | None = None
    until: datetime | None = None
    classes: Sequence[str] = ()
    zone: tzinfo | None = None  # None for this machine's
    parts: tuple[int, int, int] = USUAL_PARTS


@dataclass(frozen=True, eq=False)
class ClassSummary:
    label: str
    seconds: float  # of all its events, up to the end of the period
    longest_seconds: float
    by_hour: np.ndarray  # events that began in each of the `LocalHours`
    by_part: list[int]
    by_column: np.ndarray  # events going on in each column of the timeline

    @property
    def count(self) -> int:
        return sum(self.by_part)


@dataclass(frozen=True, eq=False)
class Summary:
    hours: LocalHours
    classes: list[ClassSummary]  # the commonest first
    levels: list[Levels]
    heard: np.ndarray  # spans
    gaps: dict[str, np.ndarray]  # spans, by their cause: `deaf`, `off` or `unknown`
    marks: dict[str, int]
    events_pruned_until: float | None  # None unless it affects this period
    has_version_1_rows: bool
    only_classes: Sequence[str]


def summarise(path: Path, selection: Selection) -> Summary | None:
    """None if the log has nothing from which to tell the period."""
    since, until = (moment.timestamp() if moment else None for moment in (selection.since, selection.until))
    if since is not None and until is not None and until <= since:
        raise TwinearError("The period ends before it begins", "Give an --until that is later than --since")
    first, last = "" if since is None else timestamp(since), "~" if until is None else timestamp(until)
    with database.connect(path) as log:
        events = event_columns(log, [first, last], selection.classes)
        minutes = level_columns(log, [first and timestamp(unix_time(first) - MINUTE_SECONDS), last])
        pruned = {name: unix_time(time) for name, time in log.execute("SELECT name, time FROM pruned")}
        audio = np.column_stack([minutes.time, minutes.time + minutes.seconds])
        deaf = spans.merged(np.concatenate([deaf_spans(log), audio[minutes.level <= QUIETEST_DB]]), _SLACK_SECONDS / 4)
        heard_seconds = _heard_seconds(minutes, deaf)
        audio = spans.merged(audio, _SLACK_SECONDS)
        known = [audio, deaf]
        if len(events.time):
            known.append(np.array([[events.time.min(), (events.time + events.seconds).max()]]))
        if (period := _period(np.concatenate(known), since, until)) is None:
            return None
        hours = local_hours(*period, selection.zone, selection.parts)
        levels = levels_by_scale(log, minutes, heard_seconds, hours)
        unsure_until = max(pruned.get("levels", -np.inf) + MINUTE_SECONDS, pruned.get("deaf", -np.inf))
        (old_row,) = log.execute("SELECT min(rowid) FROM levels").fetchone()
        if log.execute("SELECT 1 FROM levels WHERE rowid = ? AND calibration_db IS NULL", [old_row]).fetchone():
            (latest,) = log.execute("SELECT max(time) FROM levels WHERE calibration_db IS NULL").fetchone()
            unsure_until = max(unsure_until, unix_time(latest) + MINUTE_SECONDS)
    gaps = _gaps(audio, deaf, unsure_until, *period)
    heard = spans.outside(np.concatenate(list(gaps.values())), *period)
    lost = pruned["events"] if pruned.get("events", -np.inf) >= hours.start else None
    is_old = bool(np.isnan(minutes.calibration).any())
    return Summary(hours, _classes(events, hours), levels, heard, gaps, events.marks, lost, is_old, selection.classes)


def _period(known: np.ndarray, since: float | None, until: float | None) -> tuple[float, float] | None:
    if since is not None and until is not None:
        return since, until
    known = known.clip(since or -np.inf, until or np.inf)
    known = known[known[:, 1] > known[:, 0]]
    return (since or known.min(), until or known.max()) if len(known) else None


def _heard_seconds(minutes: LevelColumns, deaf: np.ndarray) -> np.ndarray:
    lost = spans.covered_until(deaf, minutes.time + minutes.seconds) - spans.covered_until(deaf, minutes.time)
    heard = np.where(lost < 1, minutes.seconds, minutes.seconds - lost).astype(np.float32)
    return np.where((minutes.level <= QUIETEST_DB) | ((lost >= 1) & (heard < 0.5)), 0, heard)


def _gaps(audio: np.ndarray, deaf: np.ndarray, unsure_until: float, start: float, end: float) -> dict[str, np.ndarray]:
    """Before `unsure_until`, the log may have lost its rows or never have had the cause."""
    rest = spans.outside(np.concatenate([audio, deaf]), start, end)
    rest = rest[rest[:, 1] - rest[:, 0] > min(_SLACK_SECONDS, (end - start) / 2)]
    deaf = deaf.clip(start, end)
    is_unsure = rest[:, 0] <= unsure_until
    return {"deaf": deaf[deaf[:, 1] > deaf[:, 0]], "off": rest[~is_unsure], "unknown": rest[is_unsure]}


def _classes(events: EventColumns, hours: LocalHours) -> list[ClassSummary]:
    found, scale = [], hours.columns / (hours.end - hours.start)
    for number, label in enumerate(events.labels):
        if not len(chosen := np.flatnonzero(events.label == number)):
            continue
        time = events.time[chosen]
        seconds = np.minimum(events.seconds[chosen], hours.end - time)
        by_hour = np.bincount(hours.index(time), minlength=len(hours.starts))
        by_part = np.bincount(hours.group % len(PARTS), by_hour, len(PARTS)).astype(int).tolist()
        begun, ended = (
            np.bincount(((each - hours.start) * scale).astype(int).clip(0, hours.columns - 1), None, hours.columns)
            for each in (time, time + seconds)
        )
        by_column = begun.cumsum() - ended.cumsum() + ended
        found.append(ClassSummary(label, float(seconds.sum()), float(seconds.max()), by_hour, by_part, by_column))
    return sorted(found, key=lambda each: (-each.count, each.label))

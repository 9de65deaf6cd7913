"""The report's tables, as plain values. The page and the CSV files both come from these."""

import math
import re
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from twinear.common.files import FileKind, atomic_path, check_output, starts_with
from twinear.common.formatting import csv_line
from twinear.history import spans
from twinear.history.level_statistics import Statistics
from twinear.history.local_hours import PARTS, local
from twinear.history.summary import Summary

Rows = Iterator[tuple[Any, ...]]
_STATISTICS = ("heard_seconds", "leq_dba", "l10_dba", "l50_dba", "l90_dba", "fast_max_dba")


def _cells(statistics: Statistics) -> tuple[float | None, ...]:
    seconds, *levels = vars(statistics).values()
    return round(seconds, 1), *levels


def level_rows(summary: Summary) -> Rows:
    for levels in summary.levels:
        yield levels.scale, "all", *_cells(levels.statistics(slice(None)))
        for index, part in enumerate(PARTS):
            yield levels.scale, part, *_cells(levels.statistics(slice(index, None, len(PARTS))))


def date_rows(summary: Summary) -> Rows:
    for levels in summary.levels:
        for group in np.unique(summary.hours.group).tolist():
            day, part = divmod(group, len(PARTS))
            date = summary.hours.dates[0] + timedelta(days=day - 1)
            yield levels.scale, date, PARTS[part], *_cells(levels.statistics(slice(group, group + 1)))


def class_rows(summary: Summary) -> Rows:
    for each in summary.classes:
        yield each.label, each.count, *each.by_part, round(each.seconds, 1), round(each.longest_seconds, 1)


def gap_rows(summary: Summary) -> Rows:
    found = ((start, end, cause) for cause, gaps in summary.gaps.items() for start, end in gaps.tolist())
    for start, end, cause in sorted(found):
        times = (local(round(each), summary.hours.zone).isoformat() for each in (start, end))
        yield *times, round(end - start, 1), cause


def _hourly_levels(summary: Summary) -> Rows:
    for levels in summary.levels:
        columns = (each.tolist() for each in levels.between(summary.hours.edges))
        for hour, *values in zip(summary.hours.starts, *columns, strict=True):
            yield levels.scale, hour.isoformat(), *(None if math.isnan(each) else round(each, 1) for each in values)


def _hourly_events(summary: Summary) -> Rows:
    """A count is left empty, and not 0, where the log cannot tell."""
    heard = spans.covered(summary.heard, summary.hours.edges)
    is_known = known_hours(summary) > 0
    counts = np.array([each.by_hour for each in summary.classes], int).reshape(-1, len(heard)).T
    for hour, seconds, known, row in zip(summary.hours.starts, heard.tolist(), is_known, counts, strict=True):
        yield hour.isoformat(), round(seconds, 1), *(count if count or known else None for count in row.tolist())


def known_hours(summary: Summary) -> np.ndarray:
    """For each hour, the seconds that were heard and whose events the log still has."""
    edges = summary.hours.edges
    return spans.covered(summary.heard, np.maximum(edges, summary.events_pruned_until or edges[0]))


_FILES: dict[str, tuple[tuple[str, ...], Callable[[Summary], Rows]]] = {
    "levels.csv": (("scale", "part", *_STATISTICS), level_rows),
    "levels_by_date.csv": (("scale", "date", "part", *_STATISTICS), date_rows),
    "levels_by_hour.csv": (("scale", "hour", "heard_seconds", "leq_dba", "fast_max_dba"), _hourly_levels),
    "events.csv": (("label", "count", *PARTS, "seconds", "longest_seconds"), class_rows),
    "events_by_hour.csv": (("hour", "heard_seconds"), _hourly_events),
    "gaps.csv": (("from", "until", "seconds", "cause"), gap_rows),
}


def check_csv_folder(folder: Path) -> None:
    for name, (header, _) in _FILES.items():
        check_output(folder / name, FileKind("a report's table", starts_with(re.escape(csv_line(header).encode()))))


def write_csv(summary: Summary | None, folder: Path) -> None:
    for name, (header, rows) in _FILES.items():
        if summary and rows is _hourly_events:
            header = (*header, *(each.label for each in summary.classes))
        with atomic_path(folder / name) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(csv_line(row) + "\n" for row in (header, *(rows(summary) if summary else ())))

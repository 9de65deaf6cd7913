"""Marks in a long recording, and the stretches that they cut it into."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from twinear.errors import TwinearError
from twinear.model.manifest import UNKNOWN

LONGEST_STRETCH_SECONDS = 60  # so that any stretch fits in memory
_POINT_BEFORE, _POINT_AFTER = 0.25, 0.75  # seconds that a point label stands for
# Unmarked time this near a mark is not background: sounds ring on, and a point does not say for how long.
_SPAN_MARGIN, _POINT_MARGIN = 0.25, 2
_SHORTEST_BACKGROUND, _SHORTEST_SLIVER = 0.5, 0.1
_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(-?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)(?: ?s)?", re.IGNORECASE)


@dataclass(frozen=True)
class Mark:
    label: str
    start: float  # seconds
    end: float  # equal to `start` for a point, and infinite for the rest of the file
    where: str  # the file and line, for errors


@dataclass(frozen=True)
class Stretch:
    """A part of a recording in which the same labels hold throughout."""

    labels: tuple[str, ...]
    start: float
    end: float


def is_time(text: str) -> bool:
    return bool(_TIME.fullmatch(text.strip()))


def parse_seconds(text: str, where: str) -> float:
    """Seconds with a decimal point or comma, or a time such as 1:02:03.5."""
    if match := _TIME.fullmatch(text.strip()):
        hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
        if math.isfinite(seconds):
            return 3600 * hours + 60 * minutes + seconds
    raise TwinearError(f"{where}: {text[:40]!r} is not a time", "Give seconds from the start of the file, as in 12.5")


def parse_times(start: str, end: str, where: str) -> tuple[float, float]:
    first, last = parse_seconds(start, where), parse_seconds(end, where)
    if last < max(first, 0):
        raise TwinearError(f"{where} ends at {last:g} s, before it or the file starts", "Correct its times")
    return max(first, 0), last


def stretches(marks: Sequence[Mark], path: Path, seconds: float, *, partly_marked: bool) -> list[Stretch]:
    """In order, and never overlapping. Unmarked time is `unknown`, unless the recording is only partly marked."""
    spans, margins = [], []
    for mark in marks:
        is_point = mark.start == mark.end
        if mark.start > seconds or (mark.start == seconds and not is_point):
            raise TwinearError(
                f"{mark.where} starts at {mark.start:g} s, but {path.name} lasts {seconds:.1f} s",
                "Give times in seconds from the start of that file",
            )
        start, end = mark.start - _POINT_BEFORE * is_point, mark.end + _POINT_AFTER * is_point
        spans.append((mark.label, start, end))
        if mark.label != UNKNOWN:
            margin = _POINT_MARGIN if is_point else _SPAN_MARGIN
            margins.append(("", start - margin, end + margin))

    def labels_of(active: set[str]) -> tuple[str, ...]:
        if classes := active - {UNKNOWN, ""}:
            return tuple(sorted(classes))
        return (UNKNOWN,) * (UNKNOWN in active or not (active or partly_marked))

    whole = []
    for labels, group in itertools.groupby(_sweep([*spans, *margins], seconds), lambda piece: labels_of(piece[0])):
        pieces = list(group)
        whole.append(Stretch(labels, pieces[0][1], pieces[-1][2]))
    return [part for index, each in enumerate(whole) if _is_worth_keeping(whole, index) for part in _parts(each)]


def _sweep(spans: Sequence[tuple[str, float, float]], seconds: float) -> Iterator[tuple[set[str], float, float]]:
    """The labels that are active between each two neighbouring edges."""
    edges = [
        (round(min(max(time, 0.0), seconds), 6), label, step)
        for label, start, end in spans
        for time, step in ((start, 1), (end, -1))
    ]
    active: Counter[str] = Counter()
    position = 0.0
    for time, label, step in [*sorted(edges), (round(seconds, 6), "", 0)]:
        if time > position:
            yield set(active), position, time
            position = time
        active[label] += step
        if not active[label]:
            del active[label]


def _is_worth_keeping(whole: Sequence[Stretch], index: int) -> bool:
    """Marks that nearly coincide leave slivers at their edges."""
    each = whole[index]
    if each.labels in ((), (UNKNOWN,)):
        return bool(each.labels) and each.end - each.start >= _SHORTEST_BACKGROUND
    neighbours = [*whole[max(0, index - 1) : index], *whole[index + 1 : index + 2]]
    longer = [other for other in neighbours if other.end - other.start > each.end - each.start]
    continued = set(each.labels) <= {label for other in longer for label in other.labels}
    return each.end - each.start >= _SHORTEST_SLIVER or not continued


def _parts(stretch: Stretch) -> Iterator[Stretch]:
    length = stretch.end - stretch.start
    count = math.ceil(length / LONGEST_STRETCH_SECONDS)
    edges = [round(stretch.start + length * number / count, 6) for number in range(count + 1)]
    return (Stretch(stretch.labels, start, end) for start, end in itertools.pairwise(edges))

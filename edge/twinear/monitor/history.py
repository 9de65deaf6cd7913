"""Time ranges and hourly counts for `twinear events`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from twinear.errors import TwinearError
from twinear.monitor.messages import EventRecord, local_time

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class HourCount:
    """The events of one class that began in one hour."""

    hour: str  # ISO 8601, local, with its offset
    label: str
    count: int
    seconds: float  # their total length


def parse_time(text: str) -> datetime:
    """An ISO date or time, local unless it has an offset; `today` or `yesterday`; or an age such as `2h`."""
    text, now = text.strip(), datetime.now()
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text):
            return now.astimezone() - timedelta(**{_UNITS[age[2]]: float(age[1])})
        if text in ("today", "yesterday"):
            return (datetime(now.year, now.month, now.day) - timedelta(days=text == "yesterday")).astimezone()
        return datetime.fromisoformat(re.sub("Z$", "+00:00", text)).astimezone()
    except (ValueError, OverflowError):
        remedy = "Write it like 2026-05-31, '2026-05-31 22:00', yesterday, 30m, 12h or 7d"
        raise TwinearError(f"{text!r} is not a time", remedy) from None


def counts_by_hour(events: Iterable[EventRecord]) -> list[HourCount]:
    """By the local hour in which they began. The offset keeps apart the hour that repeats when summer time ends."""
    counts: Counter[tuple[datetime, str]] = Counter()
    seconds: dict[tuple[datetime, str], float] = {}
    for event in events:
        key = local_time(event).replace(minute=0, second=0, microsecond=0), event.label
        counts[key] += 1
        seconds[key] = seconds.get(key, 0) + event.end - event.start
    return [
        HourCount(hour.isoformat(), label, count, round(seconds[hour, label], 1))
        for (hour, label), count in sorted(counts.items())
    ]

"""Times and time zones as people write them, and the hourly counts of `twinear events`."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from twinear.errors import TwinearError, suggest
from twinear.history.records import EventRecord

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class HourCount:
    """The events of one class that began in one hour."""

    hour: str  # ISO 8601, local, with its offset
    label: str
    count: int
    seconds: float  # their total length


def parse_zone(text: str | None) -> tzinfo | None:
    """A name such as Europe/Berlin, or an offset such as +02:00. None stands for this machine's zone."""
    if text is None or (text := text.strip()).lower() == "local":
        return None
    if text.upper() in ("UTC", "GMT", "Z"):
        return timezone.utc
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(1[0-4]|0?\d)(?::?(00|15|30|45))?", text, re.IGNORECASE):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    names = {name.lower(): name for name in available_timezones()}
    if name := names.get(text.lower().replace(" ", "_")):
        return ZoneInfo(name)
    nearest = suggest(text, [name for name in names.values() if text.lower() in name.lower()][:8] or names.values())
    remedy = nearest if len(nearest) < 200 and names else "Write it like Europe/Berlin, UTC or +02:00"
    raise TwinearError(f"{text!r} is not a time zone", remedy)


def in_zone(moment: datetime, zone: tzinfo | None) -> datetime:
    """A time without an offset is read in `zone`. The result has a fixed offset."""
    if moment.tzinfo is None and zone is not None:
        return moment.replace(tzinfo=timezone(moment.replace(tzinfo=zone).utcoffset() or timedelta()))
    return moment if moment.tzinfo else moment.astimezone()


def parse_iso(text: str) -> datetime:
    """Also in the forms that Python 3.10 lacks: with Z, an offset without a colon, or any number of decimals."""
    text = re.sub(r"(:\d\d(?:\.\d+)?) ?([+-]\d\d):?(\d\d)$", r"\1\2:\3", re.sub(" ?(Z|UTC)$", "+00:00", text.strip()))
    return datetime.fromisoformat(re.sub(r"(?<=:\d\d\.)\d+", lambda digits: digits[0].ljust(6, "0")[:6], text))


def parse_time(text: str, zone: tzinfo | None = None) -> datetime:
    """An ISO date or time, in `zone` unless it has an offset; `today` or `yesterday`; or an age such as `2h`."""
    text, now = text.strip(), datetime.now(zone)
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text):
            return now.astimezone() - timedelta(**{_UNITS[age[2]]: float(age[1])})
        if text in ("today", "yesterday"):
            return in_zone(datetime(now.year, now.month, now.day) - timedelta(days=text == "yesterday"), zone)
        return in_zone(parse_iso(text), zone).astimezone()
    except (ValueError, OverflowError):
        remedy = "Write it like 2026-05-31, '2026-05-31 22:00', yesterday, 30m, 12h or 7d"
        raise TwinearError(f"{text!r} is not a time", remedy) from None


def counts_by_hour(events: Iterable[EventRecord]) -> list[HourCount]:
    """By the local hour in which they began. The offset keeps apart the hour that repeats when summer time ends."""
    counts: Counter[tuple[datetime, str]] = Counter()
    seconds: dict[tuple[datetime, str], float] = {}
    for event in events:
        key = datetime.fromisoformat(event.time).astimezone().replace(minute=0, second=0, microsecond=0), event.label
        counts[key] += 1
        seconds[key] = seconds.get(key, 0) + event.end - event.start
    return [
        HourCount(hour.isoformat(), label, count, round(seconds[hour, label], 1))
        for (hour, label), count in sorted(counts.items())
    ]

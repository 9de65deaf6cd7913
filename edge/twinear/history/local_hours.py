"""A period cut into the hours of a local clock, which may skip one or repeat one."""

import math
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone, tzinfo

import numpy as np

from twinear.errors import TwinearError

PARTS = ("day", "evening", "night")
USUAL_PARTS = (7, 19, 23)  # the hours at which they begin, by default in the EU's Directive 2002/49/EC
_STEP_SECONDS = 900  # every zone's offset is a multiple of this
_MOST_YEARS = 5


def local(unix_seconds: float, zone: tzinfo | None) -> datetime:
    return datetime.fromtimestamp(unix_seconds, timezone.utc).astimezone(zone)


@dataclass(frozen=True, eq=False)
class LocalHours:
    zone: tzinfo | None  # None for this machine's
    parts: tuple[int, int, int]
    edges: np.ndarray  # (hours + 1,) Unix seconds; the first and last hour end with the period
    starts: list[datetime]  # of each whole hour
    dates: list[date]
    cell: np.ndarray  # (hours,) 24 * the index of its date + its hour on the clock
    # (hours,) 3 * (1 + the index of a date) + the index of its part. A night belongs to the date on which it begins.
    group: np.ndarray

    @property
    def start(self) -> float:
        return float(self.edges[0])

    @property
    def end(self) -> float:
        return float(self.edges[-1])

    @property
    def columns(self) -> int:
        """The equal steps of a timeline. Long ones are whole days, since others would beat against day and night."""
        days = round((self.end - self.start) / 86400)
        return days if days > 90 else 720

    @property
    def group_count(self) -> int:
        return len(PARTS) * (len(self.dates) + 1)

    def index(self, times: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges[1:-1], times, side="right")


def local_hours(start: float, end: float, zone: tzinfo | None, parts: tuple[int, int, int]) -> LocalHours:
    if end - start > _MOST_YEARS * 366 * 86400:
        raise TwinearError(
            f"From {local(start, zone):%Y-%m-%d} to {local(end, zone):%Y-%m-%d} is over {_MOST_YEARS} years",
            "Give --since and --until. A clock that was not set may have left early entries",
        )
    edges, starts, previous = [], [], None
    for step in range(int(start // _STEP_SECONDS) * _STEP_SECONDS, math.ceil(end), _STEP_SECONDS):
        moment = local(step, zone)
        if (hour := (moment.hour, moment.utcoffset())) != previous:
            previous = hour
            edges.append(max(step, start))
            starts.append(moment.replace(minute=0))
    ordinals, clock = np.array([(each.toordinal(), each.hour) for each in starts]).T
    day = ordinals - ordinals.min()
    dates = [date.fromordinal(ordinals.min()) + timedelta(days=number) for number in range(day.max() + 1)]
    group = len(PARTS) * day + 2 + np.searchsorted(parts, clock, side="right")
    return LocalHours(zone, parts, np.array([*edges, end], float), starts, dates, 24 * day + clock, group)

"""What the event log holds. A record's fields are the columns of its table."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import ClassVar, Literal

from twinear.events.levels import Minute
from twinear.events.tracker import EndedBy, Event

# The fields that are printed and sent. The others are for reports, and are None in rows from version 1.
EVENT_KEYS = ("id", "label", "time", "start", "end", "confidence", "level_dba", "peak_dba", "ended_by")
LEVEL_KEYS = ("time", "seconds", "level_dba", "peak_dba")


@dataclass(frozen=True)
class EventRecord:
    """An `Event` with its clock time. Outputs get it twice, with one id: when it begins, and when it has ended."""

    id: str
    label: str
    time: str  # of its start, from `timestamp`
    start: float  # seconds into the audio
    end: float  # so far, while the event is open
    confidence: float  # the highest score
    level_dba: float  # equivalent continuous level from start to end
    peak_dba: float  # of the loudest frame
    ended_by: EndedBy | None  # None when it has just begun
    calibration_db: float | None = None
    clip: str | None = None  # from `database.stored_path`; the file may be gone
    recording: str | None = None  # its id; None for live audio

    @property
    def type(self) -> Literal["start", "event"]:
        return "event" if self.ended_by else "start"


@dataclass(frozen=True)
class LevelRecord:
    """The sound level over a minute of audio, or over less if the input broke off."""

    type: ClassVar[str] = "level"
    time: str  # when the minute began
    seconds: float
    level_dba: float  # equivalent continuous level
    peak_dba: float  # of the loudest frame
    fast_max_dba: float | None = None
    distribution: bytes | None = None  # as `Minute` describes it
    calibration_db: float | None = None
    recording: str | None = None


@dataclass(frozen=True)
class DeafRecord:
    """A time in which the input was lost or held no signal. While it lasts it is written again, with the same id."""

    id: str
    time: str
    seconds: float
    recording: str | None = None


def timestamp(unix_seconds: float) -> str:
    """ISO 8601 in UTC, which sorts as text."""
    return datetime.fromtimestamp(unix_seconds, timezone.utc).isoformat(timespec="milliseconds")


def unix_time(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()


def event_record(event: Event, unix_seconds: float, calibration_db: float = 0) -> EventRecord:
    return EventRecord(time=timestamp(unix_seconds), calibration_db=calibration_db, **vars(event))


def level_record(minute: Minute, unix_seconds: float) -> LevelRecord:
    return LevelRecord(time=timestamp(unix_seconds), **{k: v for k, v in vars(minute).items() if k != "start"})

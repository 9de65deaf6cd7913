"""The records that the monitor hands to its outputs. Their fields are the keys of its JSON and the log's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime, timezone
from typing import ClassVar, Literal, Protocol

from twinear.common.formatting import json_line
from twinear.errors import printable
from twinear.events.tracker import EndedBy, Event

Status = Literal["starting", "listening", "deaf"]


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


@dataclass(frozen=True)
class HealthRecord:
    """Whether the monitor hears, and what is wrong."""

    type: ClassVar[str] = "health"
    time: str
    status: Status
    source: str | None  # its name and format, never its URL; None until it has delivered audio
    audio_age_seconds: float  # since audio last arrived
    dropped_seconds: float  # since the monitor started
    latency_seconds: float  # the longest from capture to the outputs since the last report
    faults: dict[str, str]  # a message for each part that is in trouble


Record = EventRecord | LevelRecord | HealthRecord

EVENT_KEYS = tuple(field.name for field in fields(EventRecord))
LEVEL_KEYS = tuple(field.name for field in fields(LevelRecord))


@dataclass(frozen=True)
class Loss:
    """What an output had failed to deliver when it was closed. The monitor then ends with an error."""

    cause: str
    remedy: str
    lines: Sequence[str] = ()  # the records themselves, to be printed on standard error unless the log has them
    of_log: bool = False


class Output(Protocol):
    """`send` never waits for long, and never fails: trouble goes to `Faults`."""

    def send(self, record: Record) -> None: ...

    def close(self) -> Loss | None: ...


def timestamp(unix_seconds: float) -> str:
    """ISO 8601 in UTC, which sorts as text."""
    return datetime.fromtimestamp(unix_seconds, timezone.utc).isoformat(timespec="milliseconds")


def local_time(record: Record) -> datetime:
    return datetime.fromisoformat(record.time).astimezone()


def event_record(event: Event, unix_seconds: float) -> EventRecord:
    return EventRecord(time=timestamp(unix_seconds), **vars(event))


def json_fields(record: Record) -> dict[str, object]:
    values = {"type": record.type, **vars(record)}
    if record.type == "start":
        del values["end"], values["ended_by"]
    return values


def as_json(record: Record) -> str:
    return json_line(json_fields(record))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def describe_sound(event: Event | EventRecord) -> str:
    length = f"{event.end - event.start:7.1f} s" if event.ended_by else "   begins"
    return f"{printable(event.label):18} {length}  {event.confidence:4.0%}  {event.level_dba:6.1f} dBA"


def describe(record: Record) -> str:
    """A line for people."""
    if isinstance(record, LevelRecord):
        text = f"{'(level)':18} {record.seconds:7.1f} s        {record.level_dba:6.1f} dBA"
    elif isinstance(record, HealthRecord):
        text = describe_health(record)
    else:
        text = describe_sound(record) + ("  (unfinished)" if record.ended_by == "unfinished" else "")
    return f"{local_time(record):%Y-%m-%d %H:%M:%S}  {text}"


def describe_health(health: HealthRecord) -> str:
    faults = "".join(f"; {part}: {message}" for part, message in health.faults.items())
    return (
        f"{health.status}: audio {health.audio_age_seconds:.1f} s old, {health.dropped_seconds:.1f} s dropped, "
        f"latency {health.latency_seconds:.2f} s{faults}"
    )

"""The monitor's news as plain dictionaries, which every output takes. `type` tells them apart.

start     an event has begun
event     it has ended
progress  a long event so far, for the log to keep in case the process is killed
level     the last minute's level
health    how the monitor is
"""

from datetime import datetime, timezone
from typing import Any, Protocol

from twinear.errors import printable
from twinear.events.tracker import Event

Record = dict[str, Any]

EVENT_KEYS = ("id", "label", "time", "start", "end", "confidence", "level_dba", "peak_dba", "ended_by")
LEVEL_KEYS = ("time", "seconds", "level_dba", "peak_dba")
UNFINISHED = "unfinished"


class Output(Protocol):
    """`send` never waits for long, and never fails: trouble goes to `Faults`."""

    def send(self, record: Record) -> None: ...

    def close(self) -> None: ...


def timestamp(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, timezone.utc).isoformat(timespec="milliseconds")


def local_time(record: Record) -> datetime:
    return datetime.fromisoformat(record["time"]).astimezone()


def event_record(event: Event, unix_seconds: float) -> Record:
    fields = {**vars(event), "time": timestamp(unix_seconds)}
    left_out = () if event.ended_by else ("end", "ended_by")
    return {"type": "event" if event.ended_by else "start"} | {
        key: fields[key] for key in EVENT_KEYS if key not in left_out
    }


def describe_sound(event: Record) -> str:
    length = f"{event['end'] - event['start']:7.1f} s" if "end" in event else "   begins"
    return f"{printable(event['label']):18} {length}  {event['confidence']:4.0%}  {event['level_dba']:6.1f} dBA"


def describe(record: Record) -> str:
    """A line for people."""
    if record["type"] == "level":
        text = f"{'(level)':18} {record['seconds']:7.1f} s        {record['level_dba']:6.1f} dBA"
    elif record["type"] == "health":
        text = describe_health(record)
    else:
        text = describe_sound(record) + ("  (unfinished)" if record.get("ended_by") == UNFINISHED else "")
    return f"{local_time(record):%Y-%m-%d %H:%M:%S}  {text}"


def describe_health(health: Record) -> str:
    figures = "audio {audio_age_seconds:.1f} s old, {dropped_seconds:.1f} s dropped, latency {latency_seconds:.2f} s"
    faults = "".join(f"; {part}: {message}" for part, message in health["faults"].items())
    return f"{health['status']}: {figures.format(**health)}{faults}"

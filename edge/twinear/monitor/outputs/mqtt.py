"""Events, state and health to an MQTT broker.

A finished event is sent with QoS 1 and stays marked in the log until the broker confirms it. Everything else is only
true for now: it is sent while there is a connection, and the latest state again on each new one.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from twinear.common.formatting import json_line
from twinear.errors import TwinearError
from twinear.monitor.faults import Faults
from twinear.monitor.messages import EventRecord, Record, as_json, json_fields
from twinear.monitor.outputs import database
from twinear.monitor.outputs.broker import make_client
from twinear.monitor.outputs.event_log import EventLog
from twinear.monitor.outputs.home_assistant import class_key, discovery, topic
from twinear.monitor.settings import Settings

MOST_HELD = 1000  # in memory; the log holds the rest
_MOST_IN_FLIGHT = 20
_CLOSING_SECONDS = 3


class MqttOutput:
    """One thread owns all the state. The monitor and paho's callbacks hand it tasks."""

    def __init__(
        self, settings: Settings, labels: Iterable[str], faults: Faults, log: EventLog | None, id_prefix: str
    ) -> None:
        self._settings, self._faults, self._log, self._id_prefix = settings.mqtt, faults, log, id_prefix
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._held: deque[EventRecord] = deque()
        self._taken_live: deque[str] = deque(maxlen=2 * MOST_HELD)  # the log learns of their delivery late
        self._in_flight: dict[int, str] = {}  # event ids by message id; paho sends them again after a reconnect
        self._backlog_row: int | None = 0 if log else None  # the log may have unsent events past this row
        self._deadline: float | None = None
        self._retained: dict[str, str] = {}
        if settings.mqtt.discovery:
            where, payload = discovery(settings.mqtt, labels, calibrated=settings.input.calibration_db != 0)
            self._retained[where] = json_line(payload)
        self._retained |= {self._topic(f"class/{class_key(label)}"): "OFF" for label in labels}
        self._retained[self._topic("availability")] = "online"

        self._client = make_client(settings.mqtt, faults, lambda: self._tasks.put(self._publish_state))
        self._client.on_publish = lambda client, data, mid, *_: self._tasks.put(partial(self._confirmed, mid))
        self._client.loop_start()
        self._thread = Thread(target=self._run, name="mqtt", daemon=True)
        self._thread.start()

    def send(self, record: Record) -> None:
        self._tasks.put(partial(self._take, record))

    def close(self) -> None:
        self._tasks.put(self._begin_closing)
        self._thread.join(_CLOSING_SECONDS + 2)

    def _topic(self, leaf: str) -> str:
        return topic(self._settings, leaf)

    def _run(self) -> None:
        while not self._is_done():
            with suppress(Empty):
                self._tasks.get(timeout=2 if self._deadline is None else 0.1)()
            if self._client.is_connected():
                self._deliver()
        if self._client.is_connected():  # a clean goodbye cancels the will
            with suppress(RuntimeError):
                self._client.publish(self._topic("availability"), "offline", qos=1, retain=True).wait_for_publish(1)
        self._client.disconnect()

    def _begin_closing(self) -> None:
        self._deadline = time.monotonic() + _CLOSING_SECONDS

    def _is_done(self) -> bool:
        if self._deadline is None:
            return False
        delivered = self._client.is_connected() and not (self._held or self._in_flight or self._backlog_row is not None)
        return delivered or "mqtt" in self._faults.current() or time.monotonic() > self._deadline

    def _publish_state(self) -> None:
        for where, payload in self._retained.items():
            self._client.publish(where, payload, retain=True)

    def _retain(self, leaf: str, payload: str) -> None:
        self._retained[self._topic(leaf)] = payload
        if self._client.is_connected():
            self._client.publish(self._topic(leaf), payload, retain=True)

    def _take(self, record: Record) -> None:
        if not isinstance(record, EventRecord):
            self._retain(record.type, as_json(record))
        elif record.type == "start":
            self._retain(f"class/{class_key(record.label)}", "ON")
            if self._client.is_connected():  # late news of a start would set off automations
                self._client.publish(
                    self._topic("start"), json_line({"event_type": record.label, **json_fields(record)})
                )
        else:
            self._retain(f"class/{class_key(record.label)}", "OFF")
            if len(self._held) < MOST_HELD:
                self._held.append(record)
                self._taken_live.append(record.id)
            elif self._log:
                self._backlog_row = 0
            else:
                message = f"Over {MOST_HELD} events wait, and newer ones are lost. Enable the log to keep them."
                self._faults.report("mqtt backlog", message, lasts_seconds=600)

    def _deliver(self) -> None:
        if not self._held and not self._in_flight:
            self._load_backlog()
        while self._held and len(self._in_flight) < _MOST_IN_FLIGHT:
            record = self._held.popleft()
            self._in_flight[self._client.publish(self._topic("event"), as_json(record), qos=1).mid] = record.id

    def _load_backlog(self) -> None:
        if self._log is None or self._backlog_row is None:
            return
        was_behind = self._log.is_behind
        try:
            rows = database.unsent(self._log.path, self._settings.name, self._backlog_row, MOST_HELD)
        except TwinearError:  # the log reports its own trouble
            return
        if rows:
            self._backlog_row = rows[-1][0]
        elif not was_behind:
            self._backlog_row = None
        taken = set(self._taken_live)
        self._held.extend(record for _, record in rows if record.id not in taken and not self._is_open(record))

    def _is_open(self, record: EventRecord) -> bool:
        return record.ended_by == "unfinished" and record.id.startswith(self._id_prefix)

    def _confirmed(self, mid: int) -> None:
        if (event_id := self._in_flight.pop(mid, None)) and self._log:
            self._log.mark_sent(event_id)

"""Delivers finished events at least once: each stays marked in the log until the broker has accepted it.

They go by MQTT 5, the first version in which a broker can refuse a message. They have a connection of their own,
because some brokers hang up on a topic that their ACL denies, and any other topic could then stop the events.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from twinear.common.formatting import counted, json_line
from twinear.history.records import EventRecord
from twinear.monitor.faults import Faults
from twinear.monitor.messages import Loss, as_json, json_fields
from twinear.monitor.outputs.backlog import Backlog
from twinear.monitor.outputs.broker import make_client
from twinear.monitor.outputs.home_assistant import topic
from twinear.monitor.settings import MqttSettings

log = logging.getLogger(__name__)

Task = Callable[[], None]

MOST_HELD = 1000  # in memory; the log holds the rest
_MOST_IN_FLIGHT = 20
_RETRY_SECONDS = 3
_STALL_SECONDS = 30
_PART = "mqtt events"


class _Message(NamedTuple):
    event_id: str
    payload: str


class EventSender:
    """Used by one thread. `schedule` hands that thread a task from paho's."""

    def __init__(
        self, settings: MqttSettings, faults: Faults, backlog: Backlog | None, schedule: Callable[[Task], None]
    ) -> None:
        self._settings, self._faults, self._backlog, self._schedule = settings, faults, backlog, schedule
        self._topic = topic(settings, "event")
        self._held: deque[_Message] = deque()
        self._in_flight: dict[int, _Message] = {}  # by message id; paho sends them again after a reconnect
        self._most_in_flight = 0  # until the broker has stated its limit
        self._refused: list[_Message] = []
        self._retry_at: float | None = None  # None unless the broker refused the last event
        self._taken_live: deque[str] = deque(maxlen=2 * MOST_HELD)  # the log learns of their delivery late
        self._left_out = 0
        self._last_progress = time.monotonic()
        self._client = self._connect(MQTTProtocolVersion.MQTTv5)

    @property
    def is_connected(self) -> bool:
        return self._client.is_connected()

    @property
    def is_settled(self) -> bool:
        """Whether waiting longer would deliver nothing more."""
        return bool(self._refused) or not (self._held or self._in_flight or self._has_backlog())

    def add(self, event: EventRecord) -> None:
        if len(self._held) < MOST_HELD:
            self._held.append(_Message(event.id, as_json(event)))
            self._taken_live.append(event.id)
        elif self._backlog:
            self._backlog.rewind()
        else:
            self._left_out += 1
            message = f"Over {MOST_HELD} events wait, and newer ones are lost. Enable the log to keep them."
            self._faults.report("mqtt backlog", message, lasts_seconds=600)

    def deliver(self) -> None:
        self._check_progress()
        if not self._client.is_connected():
            return
        if self._refused:
            if self._in_flight or time.monotonic() < (self._retry_at or 0):
                return
            self._held.extendleft(reversed(self._refused))
            self._refused.clear()
        if self._backlog and not self._held and not self._in_flight:
            self._load(self._backlog)
        while self._held and len(self._in_flight) < (self._most_in_flight if self._retry_at is None else 1):
            message = self._held.popleft()
            self._in_flight[self._client.publish(self._topic, message.payload, qos=1).mid] = message

    def close(self) -> Loss | None:
        was_connected = self.is_connected
        self._client.disconnect()
        waiting = [message.payload for message in (*self._refused, *self._in_flight.values(), *self._held)]
        if self._backlog and (waiting or (self._has_backlog() and was_connected)):
            log.warning("Not every event has reached the broker. The rest wait in the log for the next run.")
        if self._backlog or not (count := len(waiting) + self._left_out):
            return None
        cause = f"{counted(count, 'event')} did not reach the broker"
        return Loss(cause, "Enable the log, which keeps them for the next run", waiting)

    def _has_backlog(self) -> bool:
        return self._backlog is not None and not self._backlog.is_read

    def _connect(self, protocol: MQTTProtocolVersion) -> Client:
        client = make_client(
            self._settings,
            Faults(),  # the main connection reports an outage, and `_check_progress` anything else
            on_connect=lambda limit: self._schedule(partial(self._set_limit, limit)),
            id_suffix=".events",
            protocol=protocol,
            on_older_broker=lambda: self._schedule(self._fall_back),
        )
        client.on_publish = lambda client, data, mid, reason, _: self._schedule(partial(self._answered, mid, reason))
        client.loop_start()
        return client

    def _set_limit(self, receive_maximum: int) -> None:
        self._most_in_flight = min(_MOST_IN_FLIGHT, receive_maximum)

    def _fall_back(self) -> None:
        if self._client.protocol == MQTTProtocolVersion.MQTTv5:
            self._client.disconnect()
            self._client.loop_stop()
            self._held.extendleft(reversed(self._in_flight.values()))
            self._in_flight.clear()
            self._client = self._connect(MQTTProtocolVersion.MQTTv311)

    def _check_progress(self) -> None:
        is_waiting = self._held or self._in_flight or (self._has_backlog() and not self._client.is_connected())
        if not is_waiting or self._retry_at is not None or "mqtt" in self._faults.current():
            self._last_progress = time.monotonic()
            if self._retry_at is None:
                self._faults.clear(_PART)
        elif time.monotonic() - self._last_progress > _STALL_SECONDS:
            client_id = f"twinear-{self._settings.name}.events"
            self._faults.report(_PART, f"The broker takes no events. Look for the client {client_id} in its log.")

    def _load(self, backlog: Backlog) -> None:
        page = backlog.next_page(MOST_HELD)
        taken = set(self._taken_live) if page else set()
        for name, event in page:
            if event.id not in taken:
                origin = {} if name == self._settings.name else {"recorded_as": name}
                self._held.append(_Message(event.id, json_line(json_fields(event) | origin)))

    def _answered(self, mid: int, reason: ReasonCode) -> None:
        if (message := self._in_flight.pop(mid, None)) is None:
            return
        self._last_progress = time.monotonic()
        if reason.is_failure:
            self._refused.append(message)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._faults.report(_PART, f"The broker refuses {self._topic}: {reason}. Allow that topic in its ACL.")
            return
        self._retry_at = None
        self._faults.clear(_PART)
        if self._backlog:
            self._backlog.confirm(message.event_id)

"""Events, state and health to an MQTT broker.

Finished events go through `EventSender`. Everything else is only true for now: it is sent while there is a connection,
and the latest state again on each new one.
"""

import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from paho.mqtt.client import MQTTMessage

from twinear.common.formatting import json_line
from twinear.history.records import EventRecord, LevelRecord
from twinear.monitor.faults import Faults
from twinear.monitor.messages import Loss, Record, as_json, json_fields
from twinear.monitor.outputs.backlog import Backlog
from twinear.monitor.outputs.broker import make_client
from twinear.monitor.outputs.event_log import EventLog
from twinear.monitor.outputs.home_assistant import NO_VALUE, class_key, discovery, topic, with_removals
from twinear.monitor.outputs.mqtt_events import EventSender, Task
from twinear.monitor.settings import Settings

_CLOSING_SECONDS = 3


class MqttOutput:
    """One thread owns all the state. The monitor and paho's callbacks hand it tasks."""

    def __init__(
        self, settings: Settings, labels: Iterable[str], faults: Faults, log: EventLog | None, id_prefix: str
    ) -> None:
        self._settings, self._faults = settings.mqtt, faults
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._deadline: float | None = None

        self._retained = {self._topic("level_dba"): NO_VALUE}  # the last run's may have had another calibration
        self._retained |= {self._topic(f"class/{class_key(label)}"): "OFF" for label in labels}
        self._retained[self._topic("availability")] = "online"
        calibrated = settings.input.calibration_db != 0
        self._discovery_topic, self._discovery = discovery(settings.mqtt, labels, calibrated=calibrated)
        self._earlier_runs: dict[str, bytes] | None = None  # what they left on the broker, by topic
        self._announced = False

        schedule = self._tasks.put
        self._client = make_client(settings.mqtt, faults, on_connect=lambda _: schedule(self._connected))
        self._client.will_set(self._topic("availability"), "offline", qos=1, retain=True)
        self._client.on_message = lambda client, data, message: schedule(partial(self._note_retained, message))
        self._client.on_subscribe = lambda *_: schedule(self._unsubscribe)
        self._client.on_unsubscribe = lambda *_: schedule(self._announce)
        backlog = Backlog(log, settings.mqtt.name, id_prefix) if log else None
        self._events = EventSender(settings.mqtt, faults, backlog, schedule)
        self._client.loop_start()
        self._thread = Thread(target=self._run, name="mqtt", daemon=True)
        self._thread.start()

    def send(self, record: Record) -> None:
        self._tasks.put(partial(self._take, record))

    def close(self) -> Loss | None:
        self._tasks.put(self._begin_closing)
        self._thread.join(_CLOSING_SECONDS + 2)
        return self._events.close()

    def _topic(self, leaf: str) -> str:
        return topic(self._settings, leaf)

    def _run(self) -> None:
        while not self._is_done():
            with suppress(Empty):
                self._tasks.get(timeout=2 if self._deadline is None else 0.1)()
            self._events.deliver()
        if self._client.is_connected():  # a clean goodbye cancels the will
            with suppress(RuntimeError):
                self._client.publish(self._topic("availability"), "offline", qos=1, retain=True).wait_for_publish(1)
        self._client.disconnect()

    def _begin_closing(self) -> None:
        self._deadline = time.monotonic() + _CLOSING_SECONDS

    def _is_done(self) -> bool:
        if self._deadline is None:
            return False
        if time.monotonic() > self._deadline:
            return True
        if "mqtt" in self._faults.current():
            return self._events.is_settled or not self._events.is_connected
        return self._events.is_settled and self._announced

    def _connected(self) -> None:
        if self._earlier_runs is None:  # only once, since some brokers hang up on a subscription that they deny
            # A broker sends what it retains on subscribing, so all of that has come once we have unsubscribed.
            self._earlier_runs = {}
            self._client.subscribe([(where, 0) for where in self._own_topics()])
        else:
            self._announce()
        for where, payload in self._retained.items():
            self._client.publish(where, payload, retain=True)

    def _own_topics(self) -> list[str]:
        return [self._topic("class/+"), *([self._discovery_topic] if self._settings.discovery else [])]

    def _unsubscribe(self) -> None:
        self._client.unsubscribe(self._own_topics())

    def _note_retained(self, message: MQTTMessage) -> None:
        if message.retain and self._earlier_runs is not None:
            self._earlier_runs[message.topic] = bytes(message.payload)

    def _announce(self) -> None:
        """Sends the discovery message, and withdraws the classes that only earlier runs had."""
        earlier = self._earlier_runs or {}
        if self._settings.discovery:
            payload = json_line(with_removals(self._discovery, earlier.get(self._discovery_topic, b"")))
            self._client.publish(self._discovery_topic, payload, retain=True)
        for where in earlier.keys() - self._retained.keys() - {self._discovery_topic}:
            self._client.publish(where, retain=True)
            del earlier[where]
        self._announced = True

    def _retain(self, leaf: str, payload: str) -> None:
        self._retained[self._topic(leaf)] = payload
        if self._client.is_connected():
            self._client.publish(self._topic(leaf), payload, retain=True)

    def _take(self, record: Record) -> None:
        if not isinstance(record, EventRecord):
            self._retain(record.type, as_json(record))
            if isinstance(record, LevelRecord):
                self._retain("level_dba", str(record.level_dba))
        elif record.type == "start":
            self._retain(f"class/{class_key(record.label)}", "ON")
            if self._client.is_connected():  # late news of a start would set off automations
                payload = json_line({"event_type": record.label, **json_fields(record)})
                self._client.publish(self._topic("start"), payload)
        else:
            self._retain(f"class/{class_key(record.label)}", "OFF")
            self._events.add(record)

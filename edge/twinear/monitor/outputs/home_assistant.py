"""The monitor's MQTT topics, and the message with which Home Assistant discovers them."""

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any

from twinear.monitor.settings import MqttSettings

NO_VALUE = "None"  # the payload that makes a sensor unknown


def topic(settings: MqttSettings, leaf: str) -> str:
    return f"{settings.topic_prefix}/{settings.name}/{leaf}"


def class_key(label: str) -> str:
    """A class name may hold `/`, `+` or `#`. The checksum keeps names apart that differ only in those."""
    plain = re.sub(r"[^\w-]", "_", label, flags=re.ASCII)[:64]
    return plain if plain == label else f"{plain}_{zlib.crc32(label.encode(errors='replace')):08x}"


def discovery(settings: MqttSettings, labels: Iterable[str], *, calibrated: bool) -> tuple[str, dict[str, Any]]:
    """The topic and payload of a device discovery message: https://www.home-assistant.io/integrations/mqtt/"""
    device_id, labels = f"twinear_{settings.name}", list(labels)
    online = {"topic": topic(settings, "availability")}

    def status_is(status: str) -> dict[str, str]:
        template = f"{{{{ 'online' if value_json.status == '{status}' else 'offline' }}}}"
        return {"topic": topic(settings, "health"), "value_template": template}

    # A deaf monitor shows its sounds as unavailable, because "clear" may be untrue.
    sound = {"availability": [online, status_is("listening")], "availability_mode": "all"}
    health = {"availability": [online], "state_topic": topic(settings, "health"), "entity_category": "diagnostic"}

    def problem(name: str, template: str) -> dict[str, Any]:
        return health | {
            "platform": "binary_sensor",
            "name": name,
            "device_class": "problem",
            "value_template": template,
        }

    def duration(name: str, key: str, state_class: str) -> dict[str, Any]:
        value = {"value_template": f"{{{{ value_json.{key} }}}}", "unit_of_measurement": "s"}
        return (
            health
            | value
            | {"platform": "sensor", "name": name, "device_class": "duration", "state_class": state_class}
        )

    unit = (
        {"device_class": "sound_pressure", "unit_of_measurement": "dBA"}
        if calibrated
        else {"unit_of_measurement": "dBFS"}
    )
    components: dict[str, dict[str, Any]] = {
        # Its state is the time of the last sound. Were it ever unavailable, coming back would look like a new one.
        "sound": {
            "platform": "event",
            "name": "Sound",
            "state_topic": topic(settings, "start"),
            "event_types": labels,
        },
        "level": {
            "platform": "sensor",
            "name": "Level",
            "state_topic": topic(settings, "level_dba"),
            "state_class": "measurement",
            **unit,
            **sound,
        },
        # A deaf monitor stays deaf while the watchdog restarts it, so that an alert does not fire again each time.
        "deaf": problem("Deaf", "{{ {'deaf': 'ON', 'listening': 'OFF'}.get(value_json.status, '') }}")
        | {"availability": [online, status_is("deaf")], "availability_mode": "any"},
        "fault": problem("Fault", "{{ 'ON' if value_json.faults else 'OFF' }}")
        | {
            "json_attributes_topic": topic(settings, "health"),
            "json_attributes_template": "{{ value_json.faults | tojson }}",
        },
        "audio_age": duration("Audio age", "audio_age_seconds", "measurement"),
        "dropped": duration("Dropped audio", "dropped_seconds", "total_increasing"),
        "latency": duration("Latency", "latency_seconds", "measurement"),
    }
    for label in labels:
        components[f"class_{class_key(label)}"] = {
            "platform": "binary_sensor",
            "name": label.replace("_", " "),
            "device_class": "sound",
            "state_topic": topic(settings, f"class/{class_key(label)}"),
            **sound,
        }
    return f"{settings.discovery_prefix}/device/{device_id}/config", {
        "device": {"identifiers": [device_id], "name": f"twinear {settings.name}", "model": "Sound monitor"},
        "origin": {"name": "twinear"},
        "components": {key: fields | {"unique_id": f"{device_id}_{key}"} for key, fields in components.items()},
    }


def with_removals(message: dict[str, Any], earlier: bytes) -> dict[str, Any]:
    """Adds the order to remove each entity that only the `earlier` message has: its platform with nothing else."""
    try:
        removals = {key: {"platform": str(each["platform"])} for key, each in json.loads(earlier)["components"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):  # none, or not ours
        return message
    return message | {"components": removals | message["components"]}

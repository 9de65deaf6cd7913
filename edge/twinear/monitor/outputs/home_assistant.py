"""The monitor's MQTT topics, and the message with which Home Assistant discovers them."""

import re
import zlib
from collections.abc import Iterable
from typing import Any

from twinear.monitor.settings import MqttSettings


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
    listening = {
        "topic": topic(settings, "health"),
        "value_template": "{{ 'online' if value_json.status == 'listening' else 'offline' }}",
    }
    # A deaf monitor shows its sounds as unavailable, because "clear" may be untrue.
    sound = {"availability": [online, listening], "availability_mode": "all"}
    health = {"availability": [online], "state_topic": topic(settings, "health"), "entity_category": "diagnostic"}

    def problem(name: str, condition: str) -> dict[str, Any]:
        template = f"{{{{ 'ON' if {condition} else 'OFF' }}}}"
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
        "sound": {
            "platform": "event",
            "name": "Sound",
            "state_topic": topic(settings, "start"),
            "event_types": labels,
            **sound,
        },
        "level": {
            "platform": "sensor",
            "name": "Level",
            "state_topic": topic(settings, "level"),
            "value_template": "{{ value_json.level_dba }}",
            "state_class": "measurement",
            **unit,
            **sound,
        },
        "deaf": problem("Deaf", "value_json.status == 'deaf'"),
        "fault": problem("Fault", "value_json.faults")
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

"""Readiness, status and the watchdog, by the protocol of sd_notify(3)."""

import os
import socket
import time
from contextlib import suppress

from twinear.monitor.messages import HealthRecord, describe_health

_LONGEST_PAUSE_SECONDS = 5


class Systemd:
    """Does nothing outside a service."""

    def __init__(self, deaf_seconds: float) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog_seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
        self._pause = min(watchdog_seconds / 3 or _LONGEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._deaf_seconds = deaf_seconds
        self._next_report = 0.0
        self._status = ""

    def report(self, health: HealthRecord) -> None:
        """Called by the loop that classifies, so that a hang there trips the watchdog."""
        if time.monotonic() < self._next_report and health.status == self._status:
            return
        self._next_report, self._status = time.monotonic() + self._pause, health.status
        alive = ["WATCHDOG=1"] if health.audio_age_seconds < self._deaf_seconds else []
        self.notify(f"STATUS={describe_health(health)}", *alive)

    def notify(self, *assignments: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
                manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, self._address)

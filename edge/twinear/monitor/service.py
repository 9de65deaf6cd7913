"""The monitor's main loop: audio from the capture thread in, records to the outputs out."""

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing
from threading import Event
from typing import Literal

from twinear.classifier import Classifier
from twinear.errors import printable
from twinear.monitor.clock import WallClock
from twinear.monitor.faults import Faults
from twinear.monitor.messages import HealthRecord, Output, Record, Status, as_json, describe, timestamp
from twinear.monitor.outputs.clips import ClipSaver
from twinear.monitor.outputs.event_log import EventLog
from twinear.monitor.outputs.standard_output import LinePrinter, StandardOutput
from twinear.monitor.outputs.systemd import Systemd
from twinear.monitor.outputs.view import LiveView
from twinear.monitor.pipeline import Pipeline
from twinear.monitor.settings import STANDARD_INPUT, Settings
from twinear.monitor.sources.capture import Block, Capture, opener
from twinear.monitor.sources.source import SourceError, is_dead

log = logging.getLogger(__name__)

Style = Literal["view", "text", "json"]
DEAD_SECONDS = 5
_TICK_SECONDS = 0.25
_HEALTH_SECONDS = 30
_PROGRESS_SECONDS = 30
_STUCK_SECONDS = 20  # past every source's own deadline: a process stuck in the kernel cannot even be killed
_STUCK = "The input's driver is stuck. Unplug the microphone, or reboot."
_DEAD = "The input delivers only zeros. Check that it is plugged in and not muted."


class Monitor:
    def __init__(self, classifier: Classifier, settings: Settings, stop: Event) -> None:
        self._settings, self._stop = settings, stop
        self._model_rate = classifier.manifest.front_end.sample_rate
        self._faults = Faults()
        self._clock = WallClock(self._faults)
        self._pipeline = Pipeline(classifier, settings, self._clock.at)
        self._systemd = Systemd(settings.input.watchdog_deaf_seconds)
        self._outputs: list[Output] = []
        self._log: EventLog | None = None
        self._clips: ClipSaver | None = None
        self._view: LiveView | None = None
        self._source_name: str | None = None
        self._status: Status = "starting"
        self._dead_seconds = self._latency = 0.0
        self._next_tick = self._next_health = 0.0
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS
        self._last_state: object = None
        self._idle = False  # waiting for audio, as opposed to being behind with it

    def run(self, style: Style, *, with_status: bool = False) -> None:
        """Returns at the end of the input, or once `stop` is set."""
        with ExitStack() as stack:
            stack.callback(self._faults.log_changes)
            self._open_outputs(stack, style, with_status)
            stop_capture = Event()
            stack.callback(stop_capture.set)
            open_source = opener(self._settings.input, self._model_rate, stop_capture)
            lossless = self._settings.input.source == STANDARD_INPUT
            self._capture = Capture(open_source, self._faults, stop_capture, lossless=lossless)
            self._systemd.notify("READY=1")
            while not isinstance(delivery := self._capture.take(_TICK_SECONDS), EOFError):
                self._idle = delivery is None
                if isinstance(delivery, Block):
                    self._process(delivery)
                elif isinstance(delivery, SourceError):
                    self._go_deaf(delivery)
                    self._emit(self._pipeline.interrupt("source_lost"))
                if self._stop.is_set():
                    stop_capture.set()
                    if self._is_stuck():
                        break
                if time.monotonic() >= self._next_tick:
                    self._tick()
            self._systemd.notify("STOPPING=1")
            self._emit(self._pipeline.interrupt("stopped" if self._stop.is_set() else "end_of_input"))

    def _open_outputs(self, stack: ExitStack, style: Style, with_status: bool) -> None:
        settings, faults, outputs = self._settings, self._faults, self._outputs

        def add(output: Output) -> None:
            outputs.append(stack.enter_context(closing(output)))

        if settings.log.enabled:
            self._log = EventLog(settings.log, faults, settings.mqtt.name if settings.mqtt.host else None)
            add(self._log)
        if settings.mqtt.host:
            from twinear.monitor.outputs.mqtt import MqttOutput  # needs the `mqtt` extra

            add(MqttOutput(settings, self._pipeline.thresholds, faults, self._log, self._pipeline.id_prefix))
        if settings.clips.folder:
            self._clips = ClipSaver(settings.clips, settings.events.min_seconds, faults)
            add(self._clips)
        out = StandardOutput(faults, on_gone=None if outputs else self._stop.set)
        if style == "view":
            self._view = LiveView(out, self._pipeline.thresholds, settings.input.calibration_db)
            add(self._view)
        else:
            wait_until = self._stop if settings.input.source == STANDARD_INPUT else None
            as_line = as_json if style == "json" else describe
            add(LinePrinter(out, as_line, with_status=with_status, wait_until=wait_until))

    def _process(self, block: Block) -> None:
        source = block.source
        if (name := f"{source.name}, {source.sample_rate} Hz, {source.channels} ch") != self._source_name:
            self._source_name = name
            log.info("Listening to %s", printable(name))
        self._check_signal(block)
        if self._clips:
            self._clips.feed(block)
        self._emit(self._pipeline.feed(block))
        self._latency = max(self._latency, time.monotonic() - block.arrived)

    def _check_signal(self, block: Block) -> None:
        if not is_dead(block.samples):
            self._dead_seconds = 0
            if self._status != "listening":
                self._status = "listening"
                self._faults.clear("input")
            return
        self._dead_seconds += block.end - block.start
        if self._dead_seconds >= DEAD_SECONDS:
            self._dead_seconds = 0
            self._go_deaf(_DEAD)
            if self._settings.input.is_microphone:  # a sound server may have moved us to a silent device
                self._capture.reopen()

    def _go_deaf(self, reason: object) -> None:
        self._status = "deaf"
        self._faults.report("input", reason)
        self._faults.log_changes()

    def _emit(self, records: Iterable[Record]) -> None:
        for record in records:
            for output in self._outputs:
                output.send(record)

    def _audio_age(self) -> float:
        return time.monotonic() - self._capture.last_arrival

    def _is_stuck(self) -> bool:
        return self._idle and self._audio_age() > _STUCK_SECONDS

    def _tick(self) -> None:
        now = time.monotonic()
        self._next_tick = now + _TICK_SECONDS
        if self._status != "deaf" and self._is_stuck():
            self._go_deaf(_STUCK)
            self._emit(self._pipeline.interrupt("source_lost"))
        faults = self._faults.current()
        health = HealthRecord(
            time=timestamp(self._clock.at(now)),
            status=self._status,
            source=self._source_name,
            audio_age_seconds=round(self._audio_age(), 1),
            dropped_seconds=round(self._capture.dropped_seconds, 1),
            latency_seconds=round(self._latency, 3),
            faults=faults,
        )
        self._faults.log_changes()
        self._systemd.report(health)
        if self._view:
            self._view.draw(self._pipeline.latest, health)
        if now >= self._next_health or (self._status, set(faults)) != self._last_state:
            self._next_health, self._last_state, self._latency = now + _HEALTH_SECONDS, (self._status, set(faults)), 0
            self._emit([health])
        if self._log and now >= self._next_progress:
            self._next_progress = now + _PROGRESS_SECONDS
            for event in self._pipeline.unfinished_events():
                self._log.send(event)

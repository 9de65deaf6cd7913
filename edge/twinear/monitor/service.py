"""The monitor's main loop: audio from the capture thread in, records to the outputs out."""

import logging
import time
from collections.abc import Iterable
from threading import Event
from typing import Literal

from twinear.classifier import Classifier
from twinear.errors import TwinearError, printable
from twinear.events.levels import DEAD_SECONDS
from twinear.history.records import DeafRecord, timestamp
from twinear.monitor.clock import WallClock
from twinear.monitor.faults import Faults
from twinear.monitor.messages import HealthRecord, Loss, Output, Record, Status, as_json, describe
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
_TICK_SECONDS = 0.25
_HEALTH_SECONDS = 30
_PROGRESS_SECONDS = 30
_STUCK_SECONDS = 20  # past every source's own deadline: a process stuck in the kernel cannot even be killed
_STUCK = "The input's driver is stuck. Unplug the microphone, or reboot."
_DEAD = "The input delivers only zeros. Check that it is plugged in and not muted."


class Monitor:
    def __init__(self, classifier: Classifier, settings: Settings, stop: Event) -> None:
        self._settings, self._stop = settings, stop
        self._is_piped = settings.input.source == STANDARD_INPUT
        self._model_rate = classifier.manifest.front_end.sample_rate
        self._faults = Faults()
        self._clock = WallClock(self._faults)
        self._pipeline = Pipeline(classifier, settings, self._clock.at)
        self._systemd = Systemd(settings.input.watchdog_deaf_seconds)
        self._outputs: list[Output] = []
        self._log: EventLog | None = None
        self._clips: ClipSaver | None = None
        self._printer: LinePrinter | None = None
        self._view: LiveView | None = None
        self._source_name: str | None = None
        self._status: Status = "starting"
        self._deaf_since: float | None = None  # monotonic
        self._dead_seconds = self._latency = 0.0
        self._next_tick = self._next_health = 0.0
        self._next_progress = time.monotonic() + _PROGRESS_SECONDS
        self._last_state: object = None
        self._idle = False  # waiting for audio, as opposed to being behind with it

    def run(self, style: Style, *, with_status: bool = False) -> None:
        """Returns at the end of the input, or once `stop` is set. Raises if an output could not deliver everything."""
        stop_capture = Event()
        try:
            self._open_outputs(style, with_status)
            open_source = opener(self._settings.input, self._model_rate, stop_capture)
            self._capture = Capture(open_source, self._faults, stop_capture, lossless=self._is_piped)
            self._systemd.notify("READY=1")
            self._loop(stop_capture)
            self._systemd.notify("STOPPING=1")
            self._emit(self._pipeline.interrupt("stopped" if self._stop.is_set() else "end_of_input"))
            self._log_deafness(time.monotonic())
        finally:
            stop_capture.set()
            losses = self._close_outputs()
        if losses:
            raise TwinearError(". ".join(loss.cause for loss in losses), ". ".join(loss.remedy for loss in losses))

    def _loop(self, stop_capture: Event) -> None:
        while True:
            if self._must_wait_for_reader():
                self._idle = False
            elif isinstance(delivery := self._capture.take(_TICK_SECONDS), EOFError):
                return
            else:
                self._idle = delivery is None
                if isinstance(delivery, Block):
                    self._process(delivery)
                elif isinstance(delivery, SourceError):
                    self._go_deaf(delivery, self._capture.last_arrival)
                    self._emit(self._pipeline.interrupt("source_lost"))
            if self._stop.is_set():
                stop_capture.set()
                if self._is_stuck():
                    return
            if time.monotonic() >= self._next_tick:
                self._tick()

    def _must_wait_for_reader(self) -> bool:
        """A piped recording can wait for a slow reader of standard output. Live audio goes on to the other outputs."""
        if self._printer is None or not self._is_piped or self._stop.is_set():
            return False
        can_wait = self._outputs == [self._printer] or self._pipeline.is_ahead_of(time.monotonic())
        return can_wait and not self._printer.wait_for_room(_TICK_SECONDS)

    def _open_outputs(self, style: Style, with_status: bool) -> None:
        settings, faults, outputs = self._settings, self._faults, self._outputs
        if settings.log.enabled:
            mqtt_name = settings.mqtt.name if settings.mqtt.host else None
            self._log = EventLog(settings.log, faults, mqtt_name, clips_folder=settings.clips.folder)
            outputs.append(self._log)
        if settings.mqtt.host:
            from twinear.monitor.outputs.mqtt import MqttOutput  # needs the `mqtt` extra

            outputs.append(MqttOutput(settings, self._pipeline.thresholds, faults, self._log, self._pipeline.id_prefix))
        if settings.clips.folder:
            self._clips = ClipSaver(settings, faults)
            outputs.append(self._clips)
        out = StandardOutput(faults, on_gone=None if outputs else self._stop.set)
        if style == "view":
            self._view = LiveView(out, self._pipeline.thresholds, settings.input.calibration_db)
            outputs.append(self._view)
        else:
            as_line, wait_until = as_json if style == "json" else describe, self._stop if self._is_piped else None
            self._printer = LinePrinter(out, as_line, with_status=with_status, wait_until=wait_until)
            outputs.append(self._printer)

    def _close_outputs(self) -> list[Loss]:
        """The log follows MQTT, whose receipts it keeps. The printer is last, since it may wait long for its reader."""
        outputs = sorted(self._outputs, key=lambda output: (output is self._printer, output is self._log))
        losses = [loss for output in outputs if (loss := output.close())]
        self._faults.log_changes()
        for line in dict.fromkeys(line for loss in losses if loss.of_log or not self._log for line in loss.lines):
            log.error("%s", line)
        return losses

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
                self._log_deafness(block.arrived - self._real_seconds(block, block.end - block.start))
                self._status, self._deaf_since = "listening", None
                self._faults.clear("input")
            return
        self._dead_seconds += block.end - block.start
        if self._dead_seconds >= DEAD_SECONDS:
            self._dead_seconds = 0
            self._go_deaf(_DEAD, block.arrived - self._real_seconds(block, DEAD_SECONDS))
            if self._settings.input.is_microphone:  # a sound server may have moved us to a silent device
                self._capture.reopen()

    def _real_seconds(self, block: Block, audio_seconds: float) -> float:
        """How long that much audio took to come. A recording that is piped in takes no time."""
        return 0 if self._pipeline.is_ahead_of(block.arrived) else audio_seconds

    def _log_deafness(self, until: float) -> None:
        if self._log and (since := self._deaf_since) is not None and until > since:
            name, began = f"{self._pipeline.id_prefix}{since:.3f}", timestamp(self._clock.at(since))
            self._log.note_deafness(DeafRecord(name, began, round(until - since, 2)))

    def _go_deaf(self, reason: object, since: float) -> None:
        if self._deaf_since is None:
            self._deaf_since = since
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
            self._go_deaf(_STUCK, self._capture.last_arrival)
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
            self._log_deafness(now)
            for event in self._pipeline.unfinished_events():
                self._log.send(event)

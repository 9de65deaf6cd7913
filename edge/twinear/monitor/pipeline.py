"""From blocks of live audio, with gaps and changes of format, to records of events and levels."""

import os
import time
from collections.abc import Callable
from dataclasses import replace

from twinear.classifier import Classifier, Stream
from twinear.events.levels import LevelMeter, Minute
from twinear.events.tracker import EndedBy, Event, EventTracker, class_thresholds
from twinear.history.records import EventRecord, LevelRecord, event_record, level_record
from twinear.monitor.messages import Record
from twinear.monitor.settings import Settings
from twinear.monitor.sources.capture import Block
from twinear.results import Decision

_HEAD_START_SECONDS = 5  # of live audio that may have waited in a pipe


class Pipeline:
    def __init__(self, classifier: Classifier, settings: Settings, wall_time: Callable[[float], float]) -> None:
        self._classifier, self._wall_time = classifier, wall_time
        self._calibration_db, front_end = settings.input.calibration_db, classifier.manifest.front_end
        self._hop_seconds = front_end.hop_seconds
        self.id_prefix = os.urandom(6).hex() + "-"  # random, since the clock may repeat itself
        self.thresholds = class_thresholds(classifier.manifest, settings.events)
        self._tracker = EventTracker(
            front_end, self.thresholds, settings.events, calibration_db=self._calibration_db, id_prefix=self.id_prefix
        )
        self._stream: Stream | None = None
        self._stream_start = 0.0
        self._minute_began: float | None = None  # monotonic
        self._block: Block | None = None
        self._created = time.monotonic()
        self._meter = LevelMeter(self._hop_seconds, self._calibration_db)
        self._began: dict[str, float] = {}  # the monotonic time of each open event's start
        self.latest: Decision | None = None

    def feed(self, block: Block) -> list[Record]:
        records: list[Record] = []
        before = self._block
        if self._stream is None or before is None or block.source is not before.source or block.start != before.end:
            records = self._finish_stream()  # no window or minute may span a gap
            self._stream = self._classifier.stream(sample_rate=block.source.sample_rate, channels=block.source.channels)
            self._stream_start, self._minute_began = block.start, None
        self._block = block
        return records + self._track(self._stream.feed(block.samples))

    def interrupt(self, ended_by: EndedBy) -> list[Record]:
        """Ends the open events and the minute."""
        records = self._finish_stream() + [self._record(event) for event in self._tracker.close(ended_by)]
        self.latest = None
        return sorted(records, key=lambda record: isinstance(record, LevelRecord))

    def unfinished_events(self) -> list[EventRecord]:
        """The open events so far, for the log to keep in case the process is killed."""
        events = (replace(event, ended_by="unfinished") for event in self._tracker.open_events())
        return [self._timed(event, self._began[event.id]) for event in events]

    def is_ahead_of(self, moment: float) -> bool:
        """Whether more audio has come than a live source could give by this monotonic time: a recording is piped in."""
        return self._block is not None and self._block.end > 1.1 * (moment - self._created) + _HEAD_START_SECONDS

    def _finish_stream(self) -> list[Record]:
        stream, self._stream = self._stream, None
        if stream is None:
            return []
        records = [*self._track(stream.finish()), *map(self._level, self._meter.finish())]
        self._meter = LevelMeter(self._hop_seconds, self._calibration_db)
        return records

    def _track(self, decisions: list[Decision]) -> list[Record]:
        records: list[Record] = []
        for decision in decisions:
            self.latest = decision
            records += map(self._record, self._tracker.update(decision, self._stream_start))
            if self._minute_began is None:
                self._minute_began = self._arrival(self._stream_start)
            records += map(self._level, self._meter.add(decision))
        return records

    def _level(self, minute: Minute) -> LevelRecord:
        assert self._minute_began is not None
        began, self._minute_began = (
            self._minute_began,
            self._arrival(self._stream_start + minute.start + minute.seconds),
        )
        return level_record(minute, self._wall_time(began))

    def _record(self, event: Event) -> EventRecord:
        if event.ended_by:
            return self._timed(event, self._began.pop(event.id))
        self._began[event.id] = self._arrival(event.start)
        return self._timed(event, self._began[event.id])

    def _timed(self, event: Event, began: float) -> EventRecord:
        return event_record(event, self._wall_time(began), self._calibration_db)

    def _arrival(self, position: float) -> float:
        """Counted back from the latest block, so that a sound card's crystal cannot make the times drift."""
        assert self._block is not None
        if self.is_ahead_of(self._block.arrived):
            return self._block.arrived
        return self._block.arrived - (self._block.end - position)

"""From blocks of live audio, with gaps and changes of format, to records of events and levels."""

import os
import time
from collections.abc import Callable
from dataclasses import replace

from twinear.classifier import Classifier, Stream
from twinear.events.levels import Energy
from twinear.events.tracker import EndedBy, Event, EventTracker, class_thresholds
from twinear.monitor.messages import EventRecord, LevelRecord, Record, event_record, timestamp
from twinear.monitor.settings import Settings
from twinear.monitor.sources.capture import Block
from twinear.results import Decision

LEVEL_SECONDS = 60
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
        self._frames_metered = 0  # of this stream
        self._block: Block | None = None
        self._created = time.monotonic()
        self._minute, self._minute_began = Energy(), 0.0
        self._began: dict[str, float] = {}  # the monotonic time of each open event's start
        self.latest: Decision | None = None

    def feed(self, block: Block) -> list[Record]:
        records: list[Record] = []
        before = self._block
        if self._stream is None or before is None or block.source is not before.source or block.start != before.end:
            records = self._finish_stream()  # no window may span a gap
            self._stream = self._classifier.stream(sample_rate=block.source.sample_rate, channels=block.source.channels)
            self._stream_start, self._frames_metered = block.start, 0
        self._block = block
        return records + self._track(self._stream.feed(block.samples))

    def interrupt(self, ended_by: EndedBy) -> list[Record]:
        """Ends the open events and the minute."""
        records = self._finish_stream() + [self._record(event) for event in self._tracker.close(ended_by)]
        self.latest = None
        return [*records, self._level()] if self._minute.frames else records

    def unfinished_events(self) -> list[EventRecord]:
        """The open events so far, for the log to keep in case the process is killed."""
        return [
            event_record(replace(event, ended_by="unfinished"), self._wall_time(self._began[event.id]))
            for event in self._tracker.open_events()
        ]

    def is_ahead_of(self, moment: float) -> bool:
        """Whether more audio has come than a live source could give by this monotonic time: a recording is piped in."""
        return self._block is not None and self._block.end > 1.1 * (moment - self._created) + _HEAD_START_SECONDS

    def _finish_stream(self) -> list[Record]:
        stream, self._stream = self._stream, None
        return [] if stream is None else self._track(stream.finish())

    def _track(self, decisions: list[Decision]) -> list[Record]:
        records: list[Record] = []
        for decision in decisions:
            self.latest = decision
            records += map(self._record, self._tracker.update(decision, self._stream_start))
            records += self._meter(decision)
        return records

    def _meter(self, decision: Decision) -> list[Record]:
        """Windows overlap, so each adds only its new frames."""
        first = round(decision.start / self._hop_seconds)
        fresh = decision.frame_power[max(0, self._frames_metered - first) :]
        room = round(LEVEL_SECONDS / self._hop_seconds) - self._minute.frames
        records: list[Record] = []
        for part in (fresh[:room], fresh[room:]) if len(fresh) >= room else (fresh,):
            if not self._minute.frames:
                self._minute_began = self._arrival(self._stream_start + self._frames_metered * self._hop_seconds)
            self._minute.add(part)
            self._frames_metered += len(part)
            if self._minute.frames == round(LEVEL_SECONDS / self._hop_seconds):
                records.append(self._level())
        return records

    def _level(self) -> LevelRecord:
        minute, self._minute = self._minute, Energy()
        level, peak = minute.levels(self._calibration_db)
        began, seconds = timestamp(self._wall_time(self._minute_began)), round(minute.frames * self._hop_seconds, 2)
        return LevelRecord(began, seconds, level, peak)

    def _record(self, event: Event) -> EventRecord:
        if event.ended_by:
            return event_record(event, self._wall_time(self._began.pop(event.id)))
        self._began[event.id] = self._arrival(event.start)
        return event_record(event, self._wall_time(self._began[event.id]))

    def _arrival(self, position: float) -> float:
        """Counted back from the latest block, so that a sound card's crystal cannot make the times drift."""
        assert self._block is not None
        if self.is_ahead_of(self._block.arrived):
            return self._block.arrived
        return self._block.arrived - (self._block.end - position)

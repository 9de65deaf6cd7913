"""From a score for each window to events with a start and an end."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from twinear.frontend import FrontEndSettings
from twinear.manifest import Manifest
from twinear.monitor.levels import Energy
from twinear.monitor.settings import EventSettings
from twinear.results import Decision

DEFAULT_THRESHOLD = 0.9
_EDGE_RANGE = 1e-3  # a frame 30 dB under the window's loudest is never part of the sound


@dataclass(frozen=True)
class Event:
    id: str
    label: str
    start: float  # seconds into the audio
    end: float  # so far, while the event is open
    confidence: float  # the highest score
    level_dba: float  # equivalent continuous level from start to end
    peak_dba: float  # of the loudest frame
    ended_by: str | None  # None while it is open


@dataclass
class _Run:
    """A class that is being heard. Places are counted in frames."""

    first: int
    stop: int  # one past the last frame of the sound
    confidence: float = 0
    id: str | None = None  # given once it has lasted long enough
    energy: Energy = field(default_factory=Energy)
    after: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # power of the frames from `stop` on


def class_thresholds(manifest: Manifest, settings: EventSettings) -> dict[str, float]:
    """For the classes to report. The settings overrule the model, and the model the default."""
    general = manifest.thresholds if settings.threshold is None else dict.fromkeys(manifest.classes, settings.threshold)
    chosen = general | settings.thresholds
    return {label: chosen.get(label, DEFAULT_THRESHOLD) for label in settings.classes or manifest.classes}


class EventTracker:
    """Gives each event twice: open, as soon as it is certain, and again when it has ended."""

    def __init__(
        self,
        front_end: FrontEndSettings,
        thresholds: dict[str, float],
        settings: EventSettings,
        *,
        calibration_db: float = 0,
        id_prefix: str = "",
    ) -> None:
        self._thresholds, self._settings, self._calibration_db = thresholds, settings, calibration_db
        self._hop_seconds, self._window_hop = front_end.hop_seconds, front_end.window_hop_frames
        self._overhang_seconds = (front_end.frame_samples - front_end.hop_samples) / front_end.sample_rate / 2
        self._gap_frames = settings.gap_seconds / front_end.hop_seconds
        self._ids = (f"{id_prefix}{number}" for number in itertools.count(1))
        self._runs: dict[str, _Run] = {}

    def update(self, decision: Decision, offset: float = 0) -> list[Event]:
        """`offset` is the time at which the decision's stream began."""
        scores, runs = decision.scores, self._runs
        news: list[Event] = []
        for label, threshold in self._thresholds.items():
            if scores[label] > threshold or label in runs:
                first = round((offset + decision.start) / self._hop_seconds)
                news += self._follow(label, scores[label], first, decision.frame_power)
        return news

    def close(self, ended_by: str) -> list[Event]:
        return [event for label in list(self._runs) for event in self._end(label, ended_by)]

    def open_events(self) -> list[Event]:
        return [self._event(label, run, None) for label, run in self._runs.items() if run.id]

    def _follow(self, label: str, score: float, first: int, power: np.ndarray) -> Iterator[Event]:
        threshold, run = self._thresholds[label], self._runs.get(label)
        heard = score > threshold * self._settings.release
        onset, stop = _edges(power) if heard else (self._window_hop, 0)  # unheard: the soonest it could resume
        if run is not None and first + onset - run.stop > self._gap_frames:
            yield from self._end(label, "quiet")
            run = None
        if run is None:
            if score <= threshold:
                return
            run = self._runs[label] = _Run(first + onset, first + onset)

        seen = run.stop + len(run.after) - first  # of this window's frames; negative after dropped audio
        run.after = np.concatenate([run.after, np.full(max(0, -seen), power[0]), power[max(0, seen) :]])
        if not heard:
            return
        gained = max(0, first + stop - run.stop)
        run.energy.add(run.after[:gained])
        run.after, run.stop, run.confidence = run.after[gained:], run.stop + gained, max(run.confidence, score)
        if run.id is None and (run.stop - run.first) * self._hop_seconds >= self._settings.min_seconds:
            run.id = next(self._ids)
            yield self._event(label, run, None)

    def _end(self, label: str, ended_by: str) -> list[Event]:
        run = self._runs.pop(label)
        return [self._event(label, run, ended_by)] if run.id else []

    def _event(self, label: str, run: _Run, ended_by: str | None) -> Event:
        assert run.id is not None
        start, end = (round(frame * self._hop_seconds + self._overhang_seconds, 3) for frame in (run.first, run.stop))
        level, peak = run.energy.levels(self._calibration_db)
        return Event(run.id, label, start, end, round(run.confidence, 4), level, peak, ended_by)


def _edges(power: np.ndarray) -> tuple[int, int]:
    """The frames that hold the sound: from the first to the last that is over the middle of the range, in decibels."""
    powers = power.tolist()
    loudest = max(powers)
    line = min(loudest, max(math.sqrt(loudest * min(powers)), loudest * _EDGE_RANGE))
    loud = [each >= line for each in powers]
    return loud.index(True), len(loud) - loud[::-1].index(True)


def finished_events(tracker: EventTracker, decisions: Iterable[Decision]) -> list[Event]:
    """All the events of one recording, by their start."""
    events = [event for decision in decisions for event in tracker.update(decision) if event.ended_by]
    return sorted([*events, *tracker.close("end_of_input")], key=lambda event: event.start)

"""From a score for each window to events with a start and an end."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from twinear.events.levels import Energy
from twinear.events.settings import EventSettings
from twinear.features.settings import FrontEndSettings
from twinear.model.manifest import Manifest
from twinear.results import Decision

_EDGE_RANGE = 1e-3  # a frame 30 dB under the window's loudest is never part of the sound

# `unfinished` appears only in the event log: the event is still going on, or the monitor was killed during it.
EndedBy = Literal["quiet", "source_lost", "end_of_input", "stopped", "unfinished"]


@dataclass(frozen=True)
class Event:
    """One sound of one class, with its place in the audio and its level."""

    id: str
    label: str
    start: float  # seconds into the audio
    end: float  # so far, while the event is open
    confidence: float  # the highest score
    level_dba: float  # equivalent continuous level from start to end
    peak_dba: float  # of the loudest frame
    ended_by: EndedBy | None  # None while it is open


@dataclass
class _Candidate:
    """A sound in progress, which becomes an event once it has lasted long enough. Positions are in frames."""

    first: int
    stop: int  # one past the last frame of the sound
    confidence: float = 0
    id: str | None = None  # given once it has lasted long enough
    energy: Energy = field(default_factory=Energy)
    after: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # power of the frames from `stop` on


def class_thresholds(manifest: Manifest, settings: EventSettings) -> dict[str, float]:
    """For the classes to report. The settings overrule the model, and the model the default."""
    return {
        label: settings.thresholds.get(
            label, manifest.threshold(label) if settings.threshold is None else settings.threshold
        )
        for label in settings.classes or manifest.classes
    }


class EventTracker:
    """Returns each event twice: as soon as it has begun, with `ended_by` None, and again when it has ended.

    One window over the threshold starts an event. Asking for two in a row only added delay, at equal false alarms.
    """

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
        self._candidates: dict[str, _Candidate] = {}
        self._free_from: dict[str, int] = {}  # by class: the first window that is in no earlier event
        self._recent: deque[tuple[int, Decision]] = deque(maxlen=3)  # each with its first frame

    def update(self, decision: Decision, offset: float = 0) -> list[Event]:
        """`offset` is the time at which the decision's stream began."""
        self._recent.append((round((offset + decision.start) / self._hop_seconds), decision))
        scores, candidates = decision.scores, self._candidates
        events: list[Event] = []
        for label, threshold in self._thresholds.items():
            if scores[label] > threshold or label in candidates:
                events += self._update_class(label)
        return events

    def close(self, ended_by: EndedBy) -> list[Event]:
        self._recent.clear()
        return [event for label in list(self._candidates) for event in self._end(label, ended_by)]

    def open_events(self) -> list[Event]:
        return [self._event(label, sound, None) for label, sound in self._candidates.items() if sound.id]

    def _update_class(self, label: str) -> Iterator[Event]:
        first, decision = self._recent[-1]
        if sound := self._candidates.get(label):
            # If the sound is absent from this window, it can resume in the next one at the earliest.
            resumes = _edges(decision.frame_power)[0] if self._is_over_release(label, decision) else self._window_hop
            if first + resumes - sound.stop <= self._gap_frames:
                self._extend(label, sound, first, decision)
            else:
                yield from self._end(label, "quiet")
                sound, self._free_from[label] = None, first
        if sound is None and decision.scores[label] > self._thresholds[label]:
            sound = self._begin(label)
        if sound and sound.id is None and (sound.stop - sound.first) * self._hop_seconds >= self._settings.min_seconds:
            sound.id = next(self._ids)
            yield self._event(label, sound, None)

    def _is_over_release(self, label: str, decision: Decision) -> bool:
        return decision.scores[label] > self._thresholds[label] * self._settings.release

    def _begin(self, label: str) -> _Candidate:
        """The score may have needed a window or two to rise, and the sound began in the first of them."""
        windows = [self._recent[-1]]
        for first, decision in list(self._recent)[-2::-1]:
            adjoins = first >= max(windows[0][0] - self._window_hop, self._free_from.get(label, 0))
            if not (adjoins and self._is_over_release(label, decision)):
                break
            windows.insert(0, (first, decision))
        onset = windows[0][0] + _edges(windows[0][1].frame_power)[0]
        sound = self._candidates[label] = _Candidate(onset, onset)
        for first, decision in windows:
            self._extend(label, sound, first, decision)
        return sound

    def _extend(self, label: str, sound: _Candidate, first: int, decision: Decision) -> None:
        power = decision.frame_power
        seen = sound.stop + len(sound.after) - first  # of this window's frames; negative after dropped audio
        sound.after = np.concatenate([sound.after, np.full(max(0, -seen), power[0]), power[max(0, seen) :]])
        if self._is_over_release(label, decision):
            gained = max(0, first + _edges(power)[1] - sound.stop)
            sound.energy.add(sound.after[:gained])
            sound.after, sound.stop = sound.after[gained:], sound.stop + gained
            sound.confidence = max(sound.confidence, decision.scores[label])

    def _end(self, label: str, ended_by: EndedBy) -> list[Event]:
        sound = self._candidates.pop(label)
        return [self._event(label, sound, ended_by)] if sound.id else []

    def _event(self, label: str, sound: _Candidate, ended_by: EndedBy | None) -> Event:
        assert sound.id is not None
        start, end = (
            round(frame * self._hop_seconds + self._overhang_seconds, 3) for frame in (sound.first, sound.stop)
        )
        level, peak = sound.energy.levels(self._calibration_db)
        return Event(sound.id, label, start, end, round(sound.confidence, 4), level, peak, ended_by)


def _edges(power: np.ndarray) -> tuple[int, int]:
    """The frames that hold the sound: from the first to the last that is over the middle of the range, in decibels."""
    powers = power.tolist()
    loudest = max(powers)
    cutoff = min(loudest, max(math.sqrt(loudest * min(powers)), loudest * _EDGE_RANGE))
    loud = [each >= cutoff for each in powers]
    return loud.index(True), len(loud) - loud[::-1].index(True)


def finished_events(tracker: EventTracker, decisions: Iterable[Decision]) -> list[Event]:
    """All the events of one recording, by their start."""
    events = [event for decision in decisions for event in tracker.update(decision) if event.ended_by]
    return sorted([*events, *tracker.close("end_of_input")], key=lambda event: event.start)

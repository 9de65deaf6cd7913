"""Scores any detector's events against the sounds that were really there.

An event finds a sound if it has the sound's class and overlaps it. Events and sounds are paired one to one, in as many
pairs as possible. Every other sound is missed, and every other event is false.
"""

import bisect
import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from twinear.events.tracker import EventTracker
from twinear.results import Decision


@dataclass(frozen=True)
class Span:
    label: str
    start: float  # seconds
    end: float


@dataclass(frozen=True)
class Detection(Span):
    announced: float  # the time in the audio at which the detector first reported it


_S = TypeVar("_S", bound=Span)


@dataclass(frozen=True)
class Tally:
    """The counts of one class, or of several added up."""

    missed: int = 0
    repeated: int = 0  # false events: a further one for a sound of their own class
    wrong: int = 0  # during a sound of another class
    stray: int = 0  # where there is only background
    delays: tuple[float, ...] = ()  # from the start of each sound that was found to its announcement

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def found(self) -> int:
        return len(self.delays)

    @property
    def false(self) -> int:
        return self.repeated + self.wrong + self.stray

    @property
    def precision(self) -> float:
        return self.found / max(1, self.found + self.false)

    @property
    def recall(self) -> float:
        return self.found / max(1, self.found + self.missed)

    @property
    def f1(self) -> float:
        return 2 * self.found / max(1, 2 * self.found + self.missed + self.false)

    def announced_within(self, seconds: float) -> float:
        """As a share of the sounds that were found."""
        return sum(delay <= seconds for delay in self.delays) / max(1, self.found)


@dataclass(frozen=True)
class Score:
    """What a detector made of some audio. Scores of different audio add up, starting from `Score({})`."""

    classes: Mapping[str, Tally]
    seconds: float = 0
    strangers: int = 0  # sounds of none of the classes
    strangers_with_events: int = 0

    def __add__(self, other: "Score") -> "Score":
        return Score(
            {
                label: self.classes.get(label, Tally()) + other.classes.get(label, Tally())
                for label in {**self.classes, **other.classes}
            },
            self.seconds + other.seconds,
            self.strangers + other.strangers,
            self.strangers_with_events + other.strangers_with_events,
        )

    @property
    def total(self) -> Tally:
        return sum(self.classes.values(), Tally())

    def per_hour(self, count: int) -> float:
        return count * 3600 / self.seconds


def detections(tracker: EventTracker, decisions: Iterable[Decision]) -> list[Detection]:
    """The events of one recording, each with the end of the window that announced it."""
    announced, finished = {}, []
    for decision in decisions:
        for event in tracker.update(decision):
            if event.ended_by:
                finished.append(event)
            else:
                announced[event.id] = decision.end
    finished += tracker.close("end_of_input")
    return [Detection(event.label, event.start, event.end, announced[event.id]) for event in finished]


def score_events(events: Sequence[Detection], sounds: Sequence[Span], classes: Sequence[str], seconds: float) -> Score:
    """For one recording that lasts `seconds`. A sound whose label is not in `classes` is a stranger."""
    events_of, sounds_of, during_any = _by_label(events), _by_label(sounds), overlap_test(sounds)
    tallies, false = {}, []
    for label in classes:
        own_events, own_sounds = events_of[label], sounds_of[label]
        pairs, during_own = _pairs(own_events, own_sounds), overlap_test(own_sounds)
        spare = [event for index, event in enumerate(own_events) if index not in pairs]
        others = [event for event in spare if not during_own(event)]
        wrong = sum(map(during_any, others))
        delays = tuple(own_events[event].announced - own_sounds[sound].start for event, sound in pairs.items())
        tallies[label] = Tally(
            len(own_sounds) - len(pairs), len(spare) - len(others), wrong, len(others) - wrong, delays
        )
        false += others
    strangers = [sound for sound in sounds if sound.label not in tallies]
    return Score(tallies, seconds, len(strangers), sum(map(overlap_test(false), strangers)))


def joined(spans: Iterable[Span], gap_seconds: float = 0) -> list[Span]:
    """Spans of one label become one where no more than the gap parts them, as the monitor's events do."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.label, span.start)):
        if result and result[-1].label == span.label and span.start - result[-1].end <= gap_seconds:
            result[-1] = replace(result[-1], end=max(result[-1].end, span.end))
        else:
            result.append(span)
    return sorted(result, key=lambda span: span.start)


def overlap_test(spans: Iterable[Span]) -> Callable[[Span], bool]:
    """A quick test of whether a span overlaps any of these, whatever their labels."""
    covered = joined(Span("", span.start, span.end) for span in spans)
    ends = [span.end for span in covered]

    def overlaps(span: Span) -> bool:
        index = bisect.bisect_right(ends, span.start)
        return index < len(covered) and covered[index].start < span.end

    return overlaps


def _by_label(spans: Iterable[_S]) -> dict[str, list[_S]]:
    groups = defaultdict(list)
    for span in spans:
        groups[span.label].append(span)
    return groups


def _pairs(events: Sequence[Span], sounds: Sequence[Span]) -> dict[int, int]:
    """The index of each paired event's sound.

    Whatever ends first takes the overlapping partner that ends first, which leaves the most choice for the rest.
    """
    spans = [
        (span.start, span.end, side, i) for side, each in enumerate((events, sounds)) for i, span in enumerate(each)
    ]
    waiting = sorted(spans, reverse=True)
    begun: tuple[list[tuple[float, int]], ...] = ([], [])
    pairs, done = {}, set()
    for _, end, side, index in sorted(spans, key=lambda span: span[1]):
        while waiting and waiting[-1][0] < end:
            _, its_end, its_side, its_index = waiting.pop()
            heapq.heappush(begun[its_side], (its_end, its_index))
        partners = begun[1 - side]
        while partners and (side, index) not in done:
            if (1 - side, partner := heapq.heappop(partners)[1]) not in done:
                done |= {(side, index), (1 - side, partner)}
                pairs[partner if side else index] = index if side else partner
        done.add((side, index))
    return pairs

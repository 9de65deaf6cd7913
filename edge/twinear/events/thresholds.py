"""Per-class thresholds that miss the fewest clips within a budget of false alarms."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinear.events.scoring import Span
from twinear.events.settings import EventSettings
from twinear.events.tracker import Event, EventTracker
from twinear.features.settings import FrontEndSettings
from twinear.model.manifest import DEFAULT_THRESHOLD
from twinear.results import Decision

# Under a half, two classes could start on one sound. No score is over 1, so the last switches a class off.
CANDIDATES = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999, 0.9999, 1.0)
_SECONDS_AN_ALARM = 60  # a long event counts as several alarms, or one that lasts all night would count as one


@dataclass(frozen=True, eq=False)
class Trial:
    """What one recording sets off."""

    seconds: float
    events: np.ndarray  # (classes, candidates) counts


@dataclass(frozen=True)
class Choice:
    label: str
    threshold: float
    false_alarms: int  # in the background audio
    clips: int
    missed: int
    missed_at_lowest: int  # what no threshold would catch
    confused: int  # clips of other classes that set this one off


def events_by_candidate(
    decisions: Iterable[Decision], front_end: FrontEndSettings, labels: Sequence[str], settings: EventSettings
) -> tuple[list[list[Span]], float]:
    """The events of one recording at each candidate threshold, and its length."""
    trackers = [EventTracker(front_end, dict.fromkeys(labels, threshold), settings) for threshold in CANDIDATES]
    found: list[list[Event]] = [[] for _ in CANDIDATES]
    for decision in decisions:
        for events, tracker in zip(found, trackers, strict=True):
            events += (event for event in tracker.update(decision) if event.ended_by)
    for events, tracker in zip(found, trackers, strict=True):
        events += tracker.close("end_of_input")
    return [[Span(event.label, event.start, event.end) for event in events] for events in found], decision.end


def trial_of(by_candidate: Iterable[Iterable[Span]], labels: Sequence[str], seconds: float) -> Trial:
    counts = np.zeros((len(labels), len(CANDIDATES)), int)
    for column, events in enumerate(by_candidate):
        for event in events:
            counts[labels.index(event.label), column] += math.ceil((event.end - event.start) / _SECONDS_AN_ALARM)
    return Trial(seconds, counts)


def choose_thresholds(
    labels: Sequence[str],
    background: Sequence[Trial],
    clips: Mapping[str, Sequence[Trial]],
    allowed: int,
    own: Mapping[str, float] | None = None,
) -> list[Choice]:
    """`allowed` is the number of false alarms for all classes together. `own` holds the model's thresholds."""
    alarms = np.sum([trial.events for trial in background], axis=0)
    # A low threshold can merge many alarms into one endless event, which must not count as an improvement.
    costs = np.maximum.accumulate(alarms[:, ::-1], axis=1)[:, ::-1]
    nothing = np.zeros_like(alarms)
    fired = {label: sum((trial.events > 0 for trial in trials), nothing) for label, trials in clips.items()}
    caught = [fired.get(label, nothing)[row] for row, label in enumerate(labels)]
    confused = [sum(fired.values(), nothing)[row] - caught[row] for row in range(len(labels))]

    # A knapsack. For each number of alarms spent: the best (clips caught, nearness to `own`), and its columns.
    plans: dict[int, tuple[float, float, tuple[int, ...]]] = {0: (0, 0, ())}
    for row, label in enumerate(labels):
        usual = (own or {}).get(label, DEFAULT_THRESHOLD)
        usual = DEFAULT_THRESHOLD if usual == 1 else usual  # a class that was switched off may come back
        grown: dict[int, tuple[float, float, tuple[int, ...]]] = {}
        for spent, (share, nearness, columns) in plans.items():
            for column, threshold in enumerate(CANDIDATES):
                if (total := spent + int(costs[row, column])) <= allowed:
                    # Calling another class's clip by this name is as bad as missing one.
                    gain = int(caught[row][column] - confused[row][column]) if clips.get(label) else 0
                    plan = share + gain, nearness - abs(threshold - usual), (*columns, column)
                    grown[total] = max(plan, grown.get(total, plan))
        plans = grown
    *_, columns = max(plans.values())
    counts = [len(clips.get(label, ())) for label in labels]
    return [
        Choice(
            labels[row],
            CANDIDATES[column],
            int(alarms[row, column]),
            counts[row],
            counts[row] - int(caught[row][column]),
            counts[row] - int(caught[row][0]),
            int(confused[row][column]),
        )
        for row, column in enumerate(columns)
    ]


def poisson_upper_bound(count: int, confidence: float = 0.95) -> float:
    """The largest mean that would still give `count` or fewer with probability 1 - confidence."""
    low, high = float(count), count + 10 * math.sqrt(count) + 10
    while high - low > 1e-4:
        mean = (low + high) / 2
        chance = sum(math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in range(count + 1))
        low, high = (mean, high) if chance > 1 - confidence else (low, mean)
    return high

"""Finds the events in a whole recording."""

from collections.abc import Iterable, Iterator

from twinear.classifier import Classifier
from twinear.errors import printable
from twinear.events.settings import EventSettings
from twinear.events.tracker import Event, EventTracker, class_thresholds, finished_events
from twinear.model.fusion import Evidence
from twinear.results import Decision


def decisions_of(classifier: Classifier, evidence: Iterable[Evidence]) -> Iterator[Decision]:
    for batch in evidence:
        yield from classifier.decisions(batch)


def detect_events(
    classifier: Classifier, settings: EventSettings, evidence: Iterable[Evidence], *, calibration_db: float = 0
) -> list[Event]:
    thresholds = class_thresholds(classifier.manifest, settings)
    tracker = EventTracker(classifier.manifest.front_end, thresholds, settings, calibration_db=calibration_db)
    return finished_events(tracker, decisions_of(classifier, evidence))


def audacity_labels(events: Iterable[Event]) -> str:
    return "".join(f"{event.start:.6f}\t{event.end:.6f}\t{printable(event.label)}\n" for event in events)

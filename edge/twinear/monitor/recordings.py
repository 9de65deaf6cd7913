"""The monitor's events, found in files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from twinear.classifier import Classifier
from twinear.errors import printable
from twinear.monitor.events import Event, EventTracker, class_thresholds, finished_events
from twinear.monitor.settings import Settings
from twinear.results import Decision


def file_decisions(classifier: Classifier, path: Path) -> Iterator[Decision]:
    for evidence in classifier.listen_to(path):
        yield from classifier.decisions(evidence)


def detect_events(classifier: Classifier, settings: Settings, path: Path) -> list[Event]:
    manifest = classifier.manifest
    thresholds = class_thresholds(manifest, settings.events)
    tracker = EventTracker(
        manifest.front_end, thresholds, settings.events, calibration_db=settings.input.calibration_db
    )
    return finished_events(tracker, file_decisions(classifier, path))


def audacity_labels(events: Iterable[Event]) -> str:
    return "".join(f"{event.start:.6f}\t{event.end:.6f}\t{printable(event.label)}\n" for event in events)

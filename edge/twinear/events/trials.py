"""Runs labelled clips and background audio past every candidate threshold."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from twinear.audio.batch import each_file
from twinear.classifier import Classifier
from twinear.errors import AudioError
from twinear.events.detection import decisions_of
from twinear.events.settings import EventSettings
from twinear.events.thresholds import Trial, try_thresholds
from twinear.model.manifest import UNKNOWN


def run_trials(
    classifier: Classifier, labels: Sequence[str], settings: EventSettings, files: Mapping[str, Sequence[Path]]
) -> tuple[list[Trial], dict[str, list[Trial]]]:
    """The trials of the background, and those of each class's clips. `files` is by class, with `unknown`."""

    def trial(path: Path) -> Trial:
        decisions = decisions_of(classifier, classifier.score_windows(path))
        return try_thresholds(decisions, classifier.manifest.front_end, labels, settings)

    trials: dict[str, list[Trial]] = {}
    for label, paths in files.items():
        for outcome in each_file(trial, paths):
            if isinstance(outcome, AudioError):
                raise outcome
            trials.setdefault(label, []).append(outcome)
    return trials.pop(UNKNOWN), trials

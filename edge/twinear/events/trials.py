"""Runs labelled clips and background audio past every candidate threshold."""

from collections.abc import Sequence
from pathlib import Path

from twinear.audio.batch import each_file
from twinear.audio.finding import expand_paths, find_audio, is_hidden
from twinear.classifier import Classifier
from twinear.errors import AudioError, TwinearError, suggest
from twinear.events.detection import decisions_of
from twinear.events.settings import EventSettings
from twinear.events.thresholds import Trial, try_thresholds
from twinear.model.class_names import BACKGROUND_LABELS, label_key
from twinear.model.manifest import UNKNOWN


def run_trials(
    classifier: Classifier, labels: Sequence[str], settings: EventSettings, data: Path, background: Sequence[Path]
) -> tuple[list[Trial], dict[str, list[Trial]]]:
    """The trials of the background, and those of each class's clips."""
    files = _files_by_label(data, classifier.classes)
    files[UNKNOWN] = [*files.get(UNKNOWN, []), *expand_paths(background)]
    if not files[UNKNOWN]:
        raise TwinearError("There is no background audio", "Give --background, or run `twinear record background`")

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


def _files_by_label(data: Path, classes: Sequence[str]) -> dict[str, list[Path]]:
    if not data.is_dir():
        raise TwinearError(f"{data} is not a folder", "Give a folder with a folder of clips for each class")
    known = dict.fromkeys(BACKGROUND_LABELS, UNKNOWN) | {label_key(label): label for label in classes}
    files: dict[str, list[Path]] = {}
    for folder in sorted(path for path in data.iterdir() if path.is_dir() and not is_hidden(path.name)):
        if label_key(folder.name) not in known:
            raise TwinearError(f"{folder} names no class of the model", suggest(folder.name, [*classes, "background"]))
        files.setdefault(known[label_key(folder.name)], []).extend(find_audio(folder))
    if not any(paths for label, paths in files.items() if label != UNKNOWN):
        raise TwinearError(f"{data} has no clips of the model's classes", "Put each class's in a folder of its name")
    return files

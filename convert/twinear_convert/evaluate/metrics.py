"""The results of an evaluation, computed from scored clips."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from twinear.learn.dataset import Clip
from twinear.model.fusion import answers
from twinear.model.manifest import UNKNOWN
from twinear_train.fit.intervals import Proportion, proportion
from twinear_train.fit.job import Epoch
from twinear_train.fit.scoring import AVERAGE, FUSED, best_class

FORMAT, VERSION = "twinear-evaluation", 1
_CALIBRATION_BINS = 10
_WORST_MISTAKES = 12

Accuracies = dict[str, dict[str, Proportion | None]]  # by "float" or "int8", then by system
Curves = dict[str, dict[str, tuple[Epoch, ...]]]  # by run, then by stream


@dataclass(frozen=True, eq=False)
class Scored:
    title: str
    classes: tuple[str, ...]
    clips: Sequence[Clip]
    labels: np.ndarray  # (clips,) a clip of none of the classes has the number after the last
    scores: dict[str, dict[str, np.ndarray]]  # by "float" or "int8", then by system: (clips, classes + 1)
    curves: Curves = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CalibrationBin:
    confidence: float
    accuracy: float
    clips: int


@dataclass(frozen=True)
class Calibration:
    bins: list[CalibrationBin]
    expected_error: float  # the mean gap between confidence and accuracy


@dataclass(frozen=True)
class Mistake:
    file: str
    label: str
    answer: str
    confidence: float


@dataclass(frozen=True)
class Summary:
    """The fields are the keys of report.json. A share of no clips is None."""

    title: str
    notes: tuple[str, ...]
    classes: tuple[str, ...]
    clips: int
    recordings: int
    details_of: str  # "int8" or "float": the fused scores that the fields after `per_class` describe
    accuracy: Accuracies
    per_class: dict[str, Accuracies]
    fusion_gain: float  # over the better stream
    same_label: float | None  # share of clips that float and int8 answer alike
    right_answers_lost_to_unknown: Proportion | None
    unfamiliar_answered_unknown: Proportion | None
    confusion: list[list[int]]  # labels by given, with `unknown` last
    calibration: Calibration
    curves: Curves
    mistakes: list[Mistake]

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=indent, allow_nan=False)


def summarise(scored: Scored) -> Summary:
    """The details are of the fused int8 scores where there are any."""
    labels, names = scored.labels, [*scored.classes, UNKNOWN]
    recordings, known = np.array([clip.recording for clip in scored.clips]), labels < len(scored.classes)
    precision = list(scored.scores)[-1]
    fused = scored.scores[precision][FUSED]
    given, right = answers(fused), best_class(fused) == labels

    def share(hits: np.ndarray, among: np.ndarray) -> Proportion | None:
        return proportion(hits[among], recordings[among])

    def accuracies(among: np.ndarray) -> Accuracies:
        return {
            kind: {system: share(best_class(values) == labels, among) for system, values in systems.items()}
            for kind, systems in scored.scores.items()
        }

    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, given), 1)
    streams = [values for system, values in scored.scores[precision].items() if system not in (AVERAGE, FUSED)]
    best_stream = max(np.mean((best_class(values) == labels)[known]) for values in streams)
    both = len(scored.scores) == 2
    return Summary(
        title=scored.title,
        notes=scored.notes,
        classes=scored.classes,
        clips=len(labels),
        recordings=len(set(recordings)),
        details_of=precision,
        accuracy=accuracies(known),
        per_class={name: accuracies(labels == number) for number, name in enumerate(scored.classes)},
        fusion_gain=float(right[known].mean() - best_stream),
        same_label=float(np.mean(answers(scored.scores["float"][FUSED]) == given)) if both else None,
        right_answers_lost_to_unknown=share(given != labels, right),
        unfamiliar_answered_unknown=share(given == labels, ~known),
        confusion=confusion.tolist(),
        calibration=_calibration(fused[known], labels[known]),
        curves=scored.curves,
        mistakes=_worst_mistakes(scored, fused, names),
    )


def _calibration(scores: np.ndarray, labels: np.ndarray) -> Calibration:
    """Of the confidence that users see, over the clips that were given a class."""
    named = answers(scores) < scores.shape[1] - 1
    confidence, right = scores[named].max(axis=1), (answers(scores) == labels)[named]
    places = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = [
        CalibrationBin(float(confidence[inside].mean()), float(right[inside].mean()), int(size))
        for inside in (places == place for place in range(_CALIBRATION_BINS))
        if (size := inside.sum())
    ]
    error = sum(abs(each.confidence - each.accuracy) * each.clips for each in bins) / max(1, len(right))
    return Calibration(bins, error)


def _worst_mistakes(scored: Scored, scores: np.ndarray, names: Sequence[str]) -> list[Mistake]:
    """The most confident wrong given, one from each recording, with wrong classes before `unknown`."""
    given, confidence = answers(scores), scores.max(axis=1)
    worst: dict[str, Mistake] = {}
    for index in np.lexsort((-confidence, given == len(scored.classes))):
        clip = scored.clips[index]
        if given[index] != scored.labels[index] and len(worst) < _WORST_MISTAKES:
            mistake = Mistake(clip.file, clip.label, names[given[index]], float(confidence[index]))
            worst.setdefault(clip.recording, mistake)
    return list(worst.values())

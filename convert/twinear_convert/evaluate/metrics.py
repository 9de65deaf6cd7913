"""The results of an evaluation, computed from scored clips."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np

from twinear.common.formatting import counted, csv_line
from twinear.errors import TwinearError
from twinear.learn.dataset import Clip
from twinear.model.class_names import label_key
from twinear.model.fusion import answers
from twinear.model.manifest import UNKNOWN
from twinear_convert.evaluate.doubts import doubts
from twinear_convert.evaluate.events import Events, HeldOut
from twinear_train.fit.intervals import Proportion, proportion
from twinear_train.fit.job import Epoch
from twinear_train.fit.scoring import AVERAGE, FUSED, best_class

FORMAT, VERSION = "twinear-evaluation", 1
_CALIBRATION_BINS = 10
_WORST_MISTAKES, _MOST_DOUBTFUL = 12, 50

Accuracies = dict[str, dict[str, Proportion | None]]  # by "float" or "int8", then by system
Curves = dict[str, dict[str, tuple[Epoch, ...]]]  # by run, then by stream


@dataclass(frozen=True, eq=False)
class Scored:
    title: str
    classes: tuple[str, ...]
    clips: Sequence[Clip]
    scores: dict[str, dict[str, np.ndarray]]  # by "float" or "int8", then by system: (clips, classes + 1)
    curves: Curves = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    held_out: tuple[HeldOut, ...] = ()  # the int8 models, with the clips that each scored

    @cached_property
    def labelled(self) -> np.ndarray:
        """(clips, classes + 1) true for each label. A clip of none of the classes has the last column."""
        columns = {label_key(name): number for number, name in enumerate(self.classes)}
        labelled = np.zeros((len(self.clips), len(columns) + 1), bool)
        for row, clip in zip(labelled, self.clips, strict=True):
            row[[columns[key] for key in map(label_key, clip.labels) if key in columns] or -1] = True
        return labelled

    @property
    def labels(self) -> np.ndarray:
        """(clips,) the first column of each."""
        return self.labelled.argmax(axis=1)

    @property
    def precision(self) -> str:
        return list(self.scores)[-1]

    @property
    def fused(self) -> np.ndarray:
        """In int8, where there is such a model."""
        return self.scores[self.precision][FUSED]

    @cached_property
    def doubts(self) -> tuple[np.ndarray, np.ndarray]:
        """As `doubts.doubts`. A label that the model lacks cannot be judged, and gets the least doubt."""
        rivals, doubt = doubts(self.fused, self.labelled)
        foreign = self.labelled[:, -1] & [clip.label != UNKNOWN for clip in self.clips]
        return rivals, np.where(foreign, -1, doubt)

    def only(self, kept: np.ndarray) -> "Scored":
        scores = {kind: {name: each[kept] for name, each in systems.items()} for kind, systems in self.scores.items()}
        return replace(self, clips=list(compress(self.clips, kept)), scores=scores)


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
    start: float | None  # of a span, in seconds
    end: float | None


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
    answered: Accuracies  # as `accuracy`, but `unknown` is a miss, as in `confusion`
    answered_per_class: dict[str, Accuracies]
    doubtful_labels: list[Mistake]
    events: Events | None

    def to_json(self, indent: int | None = None) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=indent, allow_nan=False)


def summarise(every_clip: Scored, events: Events | None = None) -> Summary:
    """The details are of the fused int8 scores where there are any."""
    scored = every_clip.only(every_clip.labelled.sum(axis=1) == 1)
    if not np.any(scored.labels < len(scored.classes)):
        raise TwinearError(
            "No clip has just one of the model's classes", f"Label some with: {', '.join(scored.classes)}"
        )
    several = len(every_clip.clips) - len(scored.clips)
    notes = (f"Accuracy leaves out {counted(several, 'clip')} with several classes.",) * bool(several)
    labels, names = scored.labels, [*scored.classes, UNKNOWN]
    recordings, known = np.array([clip.recording for clip in scored.clips]), labels < len(scored.classes)
    precision, fused = scored.precision, scored.fused
    given, right = answers(fused), best_class(fused) == labels

    def share(hits: np.ndarray, among: np.ndarray) -> Proportion | None:
        return proportion(hits[among], recordings[among])

    def accuracies(among: np.ndarray, answer: Callable[[np.ndarray], np.ndarray] = best_class) -> Accuracies:
        return {
            kind: {system: share(answer(values) == labels, among) for system, values in systems.items()}
            for kind, systems in scored.scores.items()
        }

    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, given), 1)
    streams = [values for system, values in scored.scores[precision].items() if system not in (AVERAGE, FUSED)]
    best_stream = max(np.mean((best_class(values) == labels)[known]) for values in streams)
    both = len(scored.scores) == 2
    return Summary(
        title=scored.title,
        notes=scored.notes + notes,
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
        answered=accuracies(known, answers),
        answered_per_class={name: accuracies(labels == number, answers) for number, name in enumerate(scored.classes)},
        doubtful_labels=_doubtful_labels(every_clip),
        events=events,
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
    """The most confident wrong answers, one from each recording, with wrong classes before `unknown`."""
    given, confidence = answers(scores), scores.max(axis=1)
    worst: dict[str, Mistake] = {}
    for index in np.lexsort((-confidence, given == len(scored.classes))):
        clip = scored.clips[index]
        if not scored.labelled[index, given[index]] and len(worst) < _WORST_MISTAKES:
            worst.setdefault(clip.recording, _mistake(clip, names[given[index]], confidence[index]))
    return list(worst.values())


def _mistake(clip: Clip, answer: str, confidence: float) -> Mistake:
    return Mistake(clip.file, " + ".join(clip.labels), answer, float(confidence), *_times(clip))


def _times(clip: Clip) -> tuple[float | None, float | None]:
    return clip.start if clip.is_span else None, clip.end


def _doubtful_labels(scored: Scored) -> list[Mistake]:
    """Those whose rival is the model's answer, the likeliest first."""
    fused, names = scored.fused, [*scored.classes, UNKNOWN]
    rivals, doubt = scored.doubts
    listed = (rivals == answers(fused)) & (doubt > 0)
    order = [index for index in np.argsort(-doubt, kind="stable") if listed[index]][:_MOST_DOUBTFUL]
    return [_mistake(scored.clips[index], names[rivals[index]], fused[index, rivals[index]]) for index in order]


def answers_csv(scored: Scored) -> str:
    """Every clip's answer and scores, the most doubtful label first."""
    fused, names = scored.fused, [*scored.classes, UNKNOWN]
    doubt, given = scored.doubts[1], answers(fused)
    header = ["file", "start", "end", "label", "answer", "confidence", "right", "doubt", "recording", "fold"]
    rows: list[list[object]] = [[*header, *(f"score_{name}" for name in names)]]
    for index in np.argsort(-doubt, kind="stable"):
        clip, answer, scores = scored.clips[index], given[index], fused[index].tolist()
        verdict = names[answer], scores[answer], int(scored.labelled[index, answer]), float(doubt[index])
        rows.append([clip.file, *_times(clip), " + ".join(clip.labels), *verdict, clip.recording, clip.fold, *scores])
    return "".join(f"{csv_line(row)}\n" for row in rows)

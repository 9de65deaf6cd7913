"""What `twinear evaluate` reports about scored clips."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twinear.learn.dataset import Clip
from twinear.model.manifest import UNKNOWN
from twinear_train.fit.intervals import proportion
from twinear_train.fit.scoring import AVERAGE, FUSED, answer, best_class

FORMAT, VERSION = "twinear-evaluation", 1
_CALIBRATION_BINS = 10
_WORST_MISTAKES = 12


@dataclass(frozen=True, eq=False)
class Scored:
    title: str
    classes: tuple[str, ...]
    clips: Sequence[Clip]
    labels: np.ndarray  # (clips,) a clip of none of the classes has the number after the last
    scores: dict[str, dict[str, np.ndarray]]  # by "float" or "int8", then by system: (clips, classes + 1)
    curves: dict[str, dict[str, list[dict[str, float]]]] = field(default_factory=dict)  # by run, stream and epoch
    notes: tuple[str, ...] = ()


def summarise(scored: Scored) -> dict[str, Any]:
    """Plain data, for JSON. The details are of the fused int8 scores where there are any."""
    labels, names = scored.labels, [*scored.classes, UNKNOWN]
    recordings, known = np.array([clip.recording for clip in scored.clips]), labels < len(scored.classes)
    precision = list(scored.scores)[-1]
    fused = scored.scores[precision][FUSED]
    answers, right = answer(fused), best_class(fused) == labels

    def share(hits: np.ndarray, among: np.ndarray) -> dict[str, Any] | None:
        return proportion(hits[among], recordings[among])

    def accuracies(among: np.ndarray) -> dict[str, Any]:
        return {
            kind: {system: share(best_class(values) == labels, among) for system, values in systems.items()}
            for kind, systems in scored.scores.items()
        }

    confusion = np.zeros((len(names), len(names)), int)
    np.add.at(confusion, (labels, answers), 1)
    streams = [values for system, values in scored.scores[precision].items() if system not in (AVERAGE, FUSED)]
    best_stream = max(np.mean((best_class(values) == labels)[known]) for values in streams)
    both = len(scored.scores) == 2
    return {
        "format": FORMAT,
        "version": VERSION,
        "title": scored.title,
        "notes": list(scored.notes),
        "classes": list(scored.classes),
        "clips": len(labels),
        "recordings": len(set(recordings)),
        "details_of": precision,
        "accuracy": accuracies(known),
        "per_class": {name: accuracies(labels == number) for number, name in enumerate(scored.classes)},
        "fusion_gain": float(right[known].mean() - best_stream),
        "same_label": float(np.mean(answer(scored.scores["float"][FUSED]) == answers)) if both else None,
        "right_answers_lost_to_unknown": share(answers != labels, right),
        "unfamiliar_answered_unknown": share(answers == labels, ~known),
        "confusion": confusion.tolist(),
        "calibration": _calibration(fused[known], labels[known]),
        "curves": scored.curves,
        "mistakes": _worst_mistakes(scored, fused, names),
    }


def _calibration(scores: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Of the confidence that users see, over the clips that were given a class."""
    named = answer(scores) < scores.shape[1] - 1
    confidence, right = scores[named].max(axis=1), (answer(scores) == labels)[named]
    places = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    bins = [
        {"confidence": float(confidence[inside].mean()), "accuracy": float(right[inside].mean()), "clips": int(size)}
        for inside in (places == place for place in range(_CALIBRATION_BINS))
        if (size := inside.sum())
    ]
    error = sum(abs(each["confidence"] - each["accuracy"]) * each["clips"] for each in bins) / max(1, len(right))
    return {"bins": bins, "expected_error": error}


def _worst_mistakes(scored: Scored, scores: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    """The most confident wrong answers, one from each recording, with wrong classes before `unknown`."""
    answers, confidence = answer(scores), scores.max(axis=1)
    worst: dict[str, dict[str, Any]] = {}
    for index in np.lexsort((-confidence, answers == len(scored.classes))):
        clip = scored.clips[index]
        if answers[index] != scored.labels[index] and len(worst) < _WORST_MISTAKES:
            mistake = {"label": clip.label, "answer": names[answers[index]], "confidence": float(confidence[index])}
            worst.setdefault(clip.recording, {"file": clip.file, **mistake})
    return list(worst.values())


def percent(share: dict[str, Any] | None) -> str:
    return "-" if share is None else f"{share['value']:.1%} ({100 * share['low']:.0f}-{100 * share['high']:.0f})"


def accuracy_rows(summary: dict[str, Any]) -> list[list[str]]:
    """A header, then each system in float and int8."""
    accuracy = summary["accuracy"]
    systems = accuracy[summary["details_of"]]
    rows = [[name, *(percent(accuracy.get(kind, {}).get(name)) for kind in ("float", "int8"))] for name in systems]
    return [["system", "float", "int8"], *rows]


def class_rows(summary: dict[str, Any]) -> list[list[str]]:
    """A header, then each class in each system, with the fusion in both precisions."""
    precision = summary["details_of"]
    columns = [(precision, system) for system in summary["accuracy"][precision]]
    columns += [("float", FUSED)] * (len(summary["accuracy"]) == 2)
    rows = [
        [name, str(sum(counts)), *(percent(accuracy[kind][system]) for kind, system in columns)]
        for (name, accuracy), counts in zip(summary["per_class"].items(), summary["confusion"], strict=False)
    ]
    return [["class", "clips", *(f"{system}, {kind}" for kind, system in columns)], *rows]


def findings(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"{summary['clips']} clips from {summary['recordings']} recordings. Accuracy counts the best class, with "
        "95% intervals that allow for clips sharing a recording.",
        f"Fusion against the better stream: {100 * summary['fusion_gain']:+.1f} points.",
        f"Right answers that became unknown: {percent(summary['right_answers_lost_to_unknown'])}.",
    ]
    if summary["unfamiliar_answered_unknown"]:
        lines.append(f"Clips of other sounds answered unknown: {percent(summary['unfamiliar_answered_unknown'])}.")
    if summary["same_label"] is not None:
        lines.append(f"int8 and float give the same label on {summary['same_label']:.1%} of clips.")
    return lines + summary["notes"]

"""The answers that the Python API gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twinear.model.manifest import UNKNOWN

QUIETEST_DB = -120.0  # digital silence reads as this


@dataclass(frozen=True)
class Result:
    """`scores`, `other` and `ignorance` sum to 1."""

    label: str  # a class, or "unknown"
    confidence: float  # the belief in `label`
    scores: dict[str, float]  # the belief in each class
    other: float  # the belief that the sound is none of them
    ignorance: float  # belief that the streams left uncommitted
    conflict: float  # how far the streams contradict each other, from 0 to 1


@dataclass(frozen=True)
class Decision(Result):
    """The result for one window of a stream."""

    start: float  # seconds into the audio
    end: float
    frame_power: np.ndarray = field(compare=False, repr=False)  # A-weighted mean square of each frame

    @property
    def level_dba(self) -> float:
        """Relative to full scale: a full-scale 1 kHz sine reads -3."""
        return decibels(float(self.frame_power.mean()))


def decibels(mean_square: float) -> float:
    return max(10 * math.log10(mean_square), QUIETEST_DB) if mean_square > 0 else QUIETEST_DB


def result_fields(classes: Sequence[str], masses: list[float], ignorance: float, conflict: float) -> dict[str, Any]:
    *scores, other = masses
    best = max(scores)
    label, confidence = (classes[scores.index(best)], best) if best > other else (UNKNOWN, other)
    return {
        "label": label,
        "confidence": confidence,
        "scores": dict(zip(classes, scores, strict=True)),
        "other": other,
        "ignorance": ignorance,
        "conflict": conflict,
    }

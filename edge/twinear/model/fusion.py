"""From the streams' logits to a belief for each window, and from windows to a belief for a clip.

A belief has a mass for each class and a last one, `other`, for "none of the classes".
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twinear.features.extraction import SILENCE_POWER
from twinear.model.dempster import Belief, Dempster, log_softmax
from twinear.model.manifest import StreamInfo


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that is known about a batch of windows."""

    first_frames: np.ndarray  # (windows,)
    frame_power: np.ndarray  # (windows, window_frames) A-weighted mean square
    logits: np.ndarray  # (windows, streams, logits) as the networks gave them
    log_probabilities: np.ndarray  # (windows, streams, classes + 1) calibrated
    belief: Belief


class Fuser:
    def __init__(self, streams: Sequence[StreamInfo], class_count: int) -> None:
        self._class_count = class_count
        self._inverse_temperatures = np.array([[1 / stream.temperature] for stream in streams])
        self._biases = np.zeros((len(streams), class_count + 1))
        self._biases[:, -1] = [stream.other_bias for stream in streams]
        self._dempster = Dempster([stream.discount for stream in streams])

    def __call__(self, first_frames: np.ndarray, frame_power: np.ndarray, logits: np.ndarray) -> Evidence:
        scaled = logits * self._inverse_temperatures
        if scaled.shape[-1] == self._class_count:  # these networks cannot say `other`
            scaled = np.concatenate([scaled, np.full((*scaled.shape[:-1], 1), -np.inf)], axis=-1)
        log_probabilities = log_softmax(scaled + self._biases)
        belief = self._dempster(log_probabilities)
        loudest = np.maximum.reduce(frame_power, axis=1)
        if loudest.min() < SILENCE_POWER:  # no network's opinion of silence counts
            silent = loudest < SILENCE_POWER
            log_probabilities[silent], belief.masses[silent] = -np.inf, 0
            log_probabilities[silent, :, -1], belief.masses[silent, -1] = 0, 1
            belief.ignorance[silent] = belief.conflict[silent] = 0
        return Evidence(first_frames, frame_power, logits, log_probabilities, belief)


def vote_weights(frame_power: np.ndarray) -> np.ndarray:
    """A window votes with the amplitude of its loudest frame, so that pauses do not outvote the sound."""
    loudest = frame_power.max(axis=1).astype(np.float64)
    return np.where(loudest < SILENCE_POWER, 1e-20, np.sqrt(loudest))


class ClipTally:
    """The weighted mean of a clip's windows, in constant memory."""

    def __init__(self) -> None:
        self._weight = 0.0
        self._sums: np.ndarray | float = 0.0

    def add(self, evidence: Evidence) -> None:
        weights, belief = vote_weights(evidence.frame_power), evidence.belief
        self._weight += weights.sum()
        self._sums += (weights[:, None] * np.column_stack([belief.masses, belief.ignorance, belief.conflict])).sum(0)

    def belief(self) -> Belief:
        mean = np.asarray(self._sums / self._weight)
        return Belief(mean[:-2], mean[-2], mean[-1])

"""Clip scores from window logits, for each stream, their average and their fusion, by the device's own rules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from twinear.learn.dataset import Clip
from twinear.model.fusion import Fuser, vote_weights
from twinear.model.manifest import UNKNOWN, StreamInfo

FUSED, AVERAGE = "fused", "average"


@dataclass(frozen=True, eq=False)
class WindowLogits:
    logits: np.ndarray  # (windows, streams, logits)
    loudest: np.ndarray  # (windows, 1) power of the loudest frame
    clip: np.ndarray  # (windows,) the clips' numbers, which need not be consecutive

    @property
    def clips(self) -> np.ndarray:
        """The clip of each row of `scores`."""
        return np.unique(self.clip)

    def of_clips(self, clips: np.ndarray) -> "WindowLogits":
        kept = np.isin(self.clip, clips)
        return WindowLogits(self.logits[kept], self.loudest[kept], self.clip[kept])

    def scores(self, streams: Sequence[StreamInfo], class_count: int) -> dict[str, np.ndarray]:
        """(clips, classes + 1) by system. The last column is `other`; a fused row's shortfall is ignorance."""
        evidence = Fuser(streams, class_count)(np.zeros(len(self.clip)), self.loudest, self.logits)
        rows, weights = np.unique(self.clip, return_inverse=True)[1], vote_weights(self.loudest)
        pool = csr_array((weights / np.bincount(rows, weights)[rows], (rows, np.arange(len(rows)))))
        scores = {
            stream.name: pool @ np.exp(evidence.log_probabilities[:, index]) for index, stream in enumerate(streams)
        }
        return {
            **scores,
            AVERAGE: np.mean(list(scores.values()), axis=0),
            FUSED: pool @ evidence.belief.masses,
        }


def label_numbers(clips: Sequence[Clip], classes: Sequence[str]) -> np.ndarray:
    """Background is the class after the last."""
    numbers = {label: number for number, label in enumerate([*classes, UNKNOWN])}
    return np.array([numbers[clip.label] for clip in clips], int)


def best_class(scores: np.ndarray) -> np.ndarray:
    """The answer when `unknown` is not allowed, which is what published accuracies count."""
    return scores[:, :-1].argmax(axis=1)


def answer(scores: np.ndarray) -> np.ndarray:
    """The answer that the device gives; `unknown` is the class after the last."""
    return np.where(scores[:, :-1].max(axis=1) > scores[:, -1], best_class(scores), scores.shape[1] - 1)


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(best_class(scores) == labels))


def log_loss(scores: np.ndarray, labels: np.ndarray) -> float:
    """Among the classes, with ignorance shared equally between them."""
    shared = scores[:, :-1] + (1 - scores.sum(axis=1, keepdims=True)).clip(0) / scores.shape[1] + 1e-9
    return float(-np.log(shared[np.arange(len(labels)), labels] / shared.sum(axis=1) + 1e-4).mean())

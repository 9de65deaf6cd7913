"""How far two machines may differ at each stage. docs/parity.md gives what was measured under these limits."""

from dataclasses import dataclass

import numpy as np

from twinear.classifier import Classifier

# Rounding differs between CPUs, and the interpreters round int8 products in different ways.
FEATURE_SPREADS, LOGIT_STEPS, MASS = 0.05, 8, 1e-4
NEAR_TIE = 0.1  # two masses this close may change places within those limits


@dataclass(frozen=True)
class Difference:
    stage: str
    largest: float
    limit: float
    unit: str

    @property
    def ok(self) -> bool:
        return self.largest <= self.limit  # and not NaN


def largest_gap(ours: np.ndarray, theirs: np.ndarray, unit: np.ndarray | float = 1) -> float:
    return float((np.abs(ours - theirs) / unit).max()) if ours.shape == theirs.shape else float("inf")


def feature_difference(ours: np.ndarray, theirs: np.ndarray, spreads: np.ndarray | float = 1) -> Difference:
    return Difference("features", largest_gap(ours, theirs, spreads), FEATURE_SPREADS, "standard deviations")


def logit_difference(classifier: Classifier, ours: np.ndarray, theirs: np.ndarray) -> Difference:
    steps = classifier.networks.logit_steps
    return Difference("logits", round(largest_gap(ours, theirs, steps), 2), LOGIT_STEPS, "int8 steps")


def mass_difference(
    classifier: Classifier, logits: np.ndarray, masses: np.ndarray, frame_power: np.ndarray
) -> Difference:
    """Fuses the other machine's logits here, so that this stage answers for the fusion alone."""
    ours = classifier.fusion(logits, frame_power).masses
    return Difference("masses", largest_gap(ours, masses), MASS, "of belief")


def is_near_tie(masses: np.ndarray) -> np.ndarray:
    """For each row of (rows, classes + 1)."""
    ordered = np.sort(masses, axis=-1)
    return ordered[:, -1] - ordered[:, -2] < NEAR_TIE


def label_difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """From rows of masses. Only theirs can make a row a near-tie."""
    changed = (ours.argmax(axis=-1) != theirs.argmax(axis=-1)) & ~is_near_tie(theirs)
    return Difference("labels", int(changed.sum()), 0, "changed")

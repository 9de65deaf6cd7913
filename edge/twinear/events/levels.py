"""A-weighted levels from the power of frames."""

from dataclasses import dataclass

import numpy as np

from twinear.results import QUIETEST_DB, decibels


@dataclass
class Energy:
    """A running sum over frames."""

    frames: int = 0
    total: float = 0
    peak: float = 0

    def add(self, frame_power: np.ndarray) -> None:
        if powers := frame_power.tolist():  # for so few, Python is faster than numpy
            self.frames += len(powers)
            self.total += sum(powers)
            self.peak = max(self.peak, max(powers))

    def levels(self, calibration_db: float) -> tuple[float, float]:
        """The equivalent continuous level, and that of the loudest frame."""
        return calibrated(self.total / max(self.frames, 1), calibration_db), calibrated(self.peak, calibration_db)


def calibrated(mean_square: float, calibration_db: float) -> float:
    """Digital silence keeps its floor, where an offset would make it a plausible level."""
    level = decibels(mean_square)
    return round(level + calibration_db, 1) if level > QUIETEST_DB else QUIETEST_DB

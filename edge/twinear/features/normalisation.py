"""Brings every feature column to about unit size, so that one int8 scale suits decibels and chroma alike."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np

from twinear.features.extraction import Windows
from twinear.features.settings import Group

LIMIT = 4.0  # normalised values are clipped here, so that outliers do not stretch the int8 range


@dataclass(frozen=True, eq=False)
class Normalisation:
    moments: dict[Group, np.ndarray]  # each (2, width): the mean and the spread

    def affine(self, groups: Iterable[Group]) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset for each column of `Windows.stack(groups)`."""
        mean, spread = np.hstack([self.moments[group] for group in groups])
        return 1 / spread, -mean / spread

    def apply(self, windows: Windows, groups: Iterable[Group]) -> np.ndarray:
        factor, offset = self.affine(groups)
        return np.clip(windows.stack(groups) * factor + offset, -LIMIT, LIMIT)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {f"moments_{group}": moments for group, moments in self.moments.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Normalisation":
        return cls({group: arrays[f"moments_{group}"] for group in get_args(Group) if f"moments_{group}" in arrays})

"""Confidence intervals for a measured share, such as an accuracy."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Proportion:
    value: float
    low: float
    high: float
    clips: int


def proportion(hits: np.ndarray, recordings: np.ndarray, z: float = 1.96) -> Proportion | None:
    """A share with its Wilson interval, widened because clips of one recording succeed and fail together."""
    if len(hits) == 0:
        return None
    share, members = float(hits.mean()), np.unique(recordings, return_inverse=True)[1]
    clusters = members.max() + 1
    variance = np.square(np.bincount(members, hits - share)).sum() / len(hits) ** 2 * clusters / max(1, clusters - 1)
    size = float(np.clip(share * (1 - share) / variance, 1, len(hits)) if variance > 1e-12 else clusters)
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * (share * (1 - share) / size + z**2 / (4 * size**2)) ** 0.5 / (1 + z**2 / size)
    return Proportion(share, max(0, centre - half), min(1, centre + half), len(hits))

"""Leq, percentile levels and the maximum, from the log's minutes."""

import sqlite3
from dataclasses import dataclass
from typing import Literal

import numpy as np

from twinear.events.levels import BIN_COUNT, BIN_DB
from twinear.history.columns import LevelColumns, distributions
from twinear.history.local_hours import LocalHours
from twinear.results import QUIETEST_DB

Scale = Literal["calibrated", "uncalibrated", "unknown"]


@dataclass(frozen=True)
class Statistics:
    """In dBA. None where nothing was heard, or where the log does not have it."""

    seconds: float
    leq: float | None = None
    l10: float | None = None
    l50: float | None = None
    l90: float | None = None
    fast_max: float | None = None


@dataclass(frozen=True, eq=False)
class Levels:
    """The minutes that share a scale. Levels on different scales are never pooled."""

    scale: Scale
    calibrations: list[float]
    time: np.ndarray  # each of these four is (minutes,), and this is the middle of each
    seconds: np.ndarray  # without the deaf ones
    energy: np.ndarray  # mean square times seconds
    fast_max: np.ndarray
    by_group: tuple[np.ndarray, np.ndarray, np.ndarray]  # the last three again, for each group of `LocalHours`
    histograms: np.ndarray  # (groups, bins)

    def statistics(self, groups: slice) -> Statistics:
        seconds, energy, fast_max = (each[groups] for each in self.by_group)
        if not (total := float(seconds.sum())):
            return Statistics(0)
        leq, histogram = round(float(10 * np.log10(energy.sum() / total)), 1), self.histograms[groups].sum(axis=0)
        if not histogram.any():
            return Statistics(total, leq)
        highest = round(float(np.nanmax(fast_max)), 1)
        l10, l50, l90 = (min(_exceeded(histogram, share), highest) for share in (0.1, 0.5, 0.9))
        return Statistics(total, leq, l10, l50, l90, highest)

    def between(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The seconds, Leq and maximum from each edge to the next. NaN where there is none."""
        index = np.searchsorted(edges[1:-1], self.time, side="right")
        seconds, energy, fast_max = _totals(index, len(edges) - 1, self.seconds, self.energy, self.fast_max)
        return seconds, 10 * np.log10(np.where(seconds > 0, energy, np.nan) / np.maximum(seconds, 1e-9)), fast_max


def levels_by_scale(
    log: sqlite3.Connection, minutes: LevelColumns, heard: np.ndarray, hours: LocalHours
) -> list[Levels]:
    """`heard` is each minute's seconds without the deaf ones. A minute counts where its middle lies."""
    middle, found = minutes.time + minutes.seconds / 2, []
    inside = (heard > 0) & (middle >= hours.start) & (middle < hours.end)
    scales: dict[Scale, np.ndarray] = {
        "calibrated": minutes.calibration > 0,
        "uncalibrated": minutes.calibration == 0,
        "unknown": np.isnan(minutes.calibration),
    }
    for scale, chosen in scales.items():
        if not (chosen := chosen & inside).any():
            continue
        time, seconds, whole, fast_max = (each[chosen] for each in (middle, heard, minutes.seconds, minutes.fast_max))
        energy, group = 10 ** (minutes.level[chosen].astype(float) / 10) * whole, hours.group[hours.index(time)]
        histograms = _histograms(log, minutes.row[chosen], group, whole - seconds, hours.group_count)
        calibrations = [round(each, 2) for each in np.unique(minutes.calibration[chosen]).tolist() if each > 0]
        by_group = _totals(group, hours.group_count, seconds, energy, fast_max)
        found.append(Levels(scale, calibrations, time, seconds, energy, fast_max, by_group, histograms))
    return found


def _totals(
    index: np.ndarray, count: int, seconds: np.ndarray, energy: np.ndarray, fast_max: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    highest = np.full(count, -np.inf, np.float32)
    np.maximum.at(highest, index, np.nan_to_num(fast_max, nan=-np.inf))
    highest[np.isinf(highest)] = np.nan
    return np.bincount(index, seconds, count), np.bincount(index, energy, count), highest


def _histograms(
    log: sqlite3.Connection, rows: np.ndarray, group: np.ndarray, deaf: np.ndarray, count: int
) -> np.ndarray:
    totals = np.zeros(count * BIN_COUNT)
    for chunk, blobs in distributions(log, rows):
        values = np.frombuffer(b"".join(blobs), "<u2").astype(float)
        lengths = np.fromiter(map(len, blobs), np.intp, len(blobs)) // 2
        heads = np.cumsum(lengths) - lengths
        lowest, values[heads] = values[heads].astype(np.intp), 0
        for index in np.flatnonzero(deaf[chunk]):  # the deaf part of a minute is its quietest
            own = values[heads[index] : heads[index] + lengths[index]]
            own[:] = np.diff(np.maximum(own.cumsum() - 100 * deaf[chunk][index], 0), prepend=0)
        places = group[chunk] * BIN_COUNT + lowest
        first = places.min()
        # A head falls one place before its first bin, with no weight.
        sums = np.bincount(np.repeat(places - first - heads, lengths) + np.arange(len(values)), values)[1:]
        totals[first : first + len(sums)] += sums
    return totals.reshape(count, BIN_COUNT)


def _exceeded(histogram: np.ndarray, share: float) -> float:
    """The level that was exceeded for this share of the time, taken as evenly spread within its bin."""
    below = np.cumsum(histogram)
    wanted = below[-1] * (1 - share)
    index = int(np.searchsorted(below, wanted))
    within = 0.5 - (below[index] - wanted) / histogram[index] if index else 0
    return round(float(QUIETEST_DB + (index + within) * BIN_DB), 1)

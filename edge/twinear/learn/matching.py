"""Finds the fingerprints that hold the same audio, in time near linear in their total length.

Sorting short keys proposes pairs and their offsets. Each pair is then checked frame by frame.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from twinear.learn.fingerprint import BAND_BINS, SILENT

_KEY_BANDS = (slice(0, 6), slice(3, 9), slice(6, 12), slice(0, 12, 2), slice(1, 12, 2))
_LONG_FRAMES, _LONG_KEY_STEP = 1000, 4  # a long recording keeps one key in four
_NEIGHBOURS = 4  # each key is paired with at most this many equal keys, which bounds the number of pairs
# A pair needs one equal key, and one more for each of these sizes that its smaller side exceeds, in peaks.
_PEAKS_FOR_ANOTHER_KEY = (1000, 12_000)

_LEAST_COVERED = 0.8  # of the shorter recording's sound
_CHANCE_SHIFT = 5  # frames this far apart share no samples
_LEAST_AGREEMENT, _MARGIN = 0.2, 1.5  # the margin shrinks with the square root of the number of peaks
_PART_FRAMES, _PART_PEAKS = 8, 24
_WEAK_PARTS, _LEAST_PART_AGREEMENT = 0.2, 0.18


def find_matches(fingerprints: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Index pairs, the lower first, in which one recording is a copy or an excerpt of the other.

    Among many copies of one sound, not every pair is listed, but enough to connect them.
    """
    if len(fingerprints) < 2:
        return []
    sizes = np.array([_count_peaks(fingerprint) for fingerprint in fingerprints])
    matches = []
    for first, second, offset in _candidates(fingerprints, sizes):
        one, other = fingerprints[first][max(offset, 0) :], fingerprints[second][max(-offset, 0) :]
        one, other = one[: len(other)], other[: len(one)]
        covered = max(_count_peaks(one) / sizes[first], _count_peaks(other) / sizes[second])
        if covered >= _LEAST_COVERED and _agree(one, other):
            matches.append((first, second))
    return matches


def _count_peaks(fingerprint: np.ndarray) -> int:
    return int(np.count_nonzero(fingerprint != SILENT))


def _keys(fingerprint: np.ndarray, start: int) -> np.ndarray:
    """One uint64 for each distinct set of six peaks: the peaks above, and `start` plus its first frame below."""
    keys, frames = [], []
    for number, bands in enumerate(_KEY_BANDS):
        frames.append(np.flatnonzero((fingerprint[:, bands] != SILENT).all(axis=1)))
        peaks = fingerprint[frames[-1], bands] @ BAND_BINS ** np.arange(6, dtype=np.int64)
        keys.append((peaks * len(_KEY_BANDS) + number) % (1 << 32))
    distinct, places = np.unique(np.concatenate(keys), return_index=True)
    # Thinned by value, not by position, so that two copies keep the same keys.
    kept = (distinct % 251 % _LONG_KEY_STEP == 0) | (len(fingerprint) < _LONG_FRAMES)
    positions = np.concatenate(frames)[places[kept]] + start
    return distinct[kept].astype(np.uint64) << np.uint64(32) | positions.astype(np.uint64)


def _candidates(fingerprints: Sequence[np.ndarray], sizes: np.ndarray) -> Iterator[tuple[int, int, int]]:
    """Pairs that share enough keys, each with the offset in frames that most of those keys give."""
    starts = np.cumsum([0, *map(len, fingerprints)])
    entries = np.concatenate(list(map(_keys, fingerprints, starts)))
    entries.sort()
    positions, keys = entries.astype("<u8", copy=False).view("<u4").reshape(-1, 2).T
    equal = [(np.flatnonzero(keys[:-step] == keys[step:]), step) for step in range(1, _NEIGHBOURS + 1)]
    hits = np.hstack([[positions[places], positions[places + step]] for places, step in equal]).astype(np.int64)
    owners = np.searchsorted(starts, hits, side="right") - 1  # (2, hits), like `hits`
    frames = hits - starts[owners]
    rows, votes = np.unique(np.vstack([owners, frames[0] - frames[1]]).T, axis=0, return_counts=True)
    # An offset between two frames splits its votes.
    adjacent = (np.diff(rows, axis=0) == (0, 0, 1)).all(axis=1)
    support = votes.copy()
    support[:-1] += votes[1:] * adjacent
    support[1:] += votes[:-1] * adjacent
    enough = support > np.searchsorted(_PEAKS_FOR_ANOTHER_KEY, sizes[rows[:, :2]].min(axis=1))
    rows, votes = rows[enough], votes[enough]
    best_offsets: dict[tuple[int, int], int] = {}
    for first, second, offset in rows[np.lexsort((np.abs(rows[:, 2]), -votes))].tolist():
        best_offsets.setdefault((first, second), offset)
    return ((first, second, offset) for (first, second), offset in sorted(best_offsets.items()))


def _agree(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two aligned fingerprints share more peaks than chance explains, from start to end."""
    audible = (one != SILENT) & (other != SILENT)

    def shared(shift: int) -> np.ndarray:
        return np.count_nonzero(audible & (one == np.roll(other, shift, axis=0)), axis=1)

    # Steady tones agree at any offset, and say nothing about being a copy. They count as chance.
    chance = (shared(-_CHANCE_SHIFT) + shared(_CHANCE_SHIFT)) / 2
    parts = np.arange(0, len(one), _PART_FRAMES)
    found, possible = (np.add.reduceat(count - chance, parts) for count in (shared(0), audible.sum(axis=1)))
    if found.sum() <= _LEAST_AGREEMENT * possible.sum() + _MARGIN * np.sqrt(possible.sum()):
        return False
    # Two takes of one doorbell agree while it rings. Only a copy also agrees in the pauses.
    agreements = found[possible >= _PART_PEAKS] / possible[possible >= _PART_PEAKS]
    return len(agreements) == 0 or bool(np.quantile(agreements, _WEAK_PARTS) >= _LEAST_PART_AGREEMENT)

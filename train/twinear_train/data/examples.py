"""The windows of a data set as one table, whose features stay on disk until a batch needs them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from twinear.features.extraction import SILENCE_POWER, Windows
from twinear.learn.dataset import Clip
from twinear.model.fusion import vote_weights
from twinear.model.manifest import UNKNOWN
from twinear_train.data.feature_cache import Cached, FeatureCache

_USUAL_CLASS_CLIPS = 200  # classes of about this size get a recipe's `augmented_copies`


@dataclass(frozen=True, eq=False)
class Examples:
    cache: FeatureCache
    files: Sequence[Cached]
    file: np.ndarray  # (windows,) index into `files`
    place: np.ndarray  # (windows,) record within the file
    clip: np.ndarray  # (windows,) index of the clip that it came from
    loudest: np.ndarray  # (windows, 1) power of the loudest frame

    @classmethod
    def gather(cls, cache: FeatureCache, files: Sequence[Cached], clips: Sequence[int] | np.ndarray) -> "Examples":
        counts = [cached.count for cached in files]
        loudest = np.vstack([cache.loudest(cached) for cached in files])
        places = np.concatenate([np.arange(count) for count in counts])
        return cls(cache, files, np.arange(len(files)).repeat(counts), places, np.repeat(clips, counts), loudest)

    def __len__(self) -> int:
        return len(self.file)

    def take(self, chosen: np.ndarray) -> "Examples":
        columns = {name: getattr(self, name)[chosen] for name in ("file", "place", "clip", "loudest")}
        return replace(self, **columns)

    def sample(self, count: int, seed: int) -> "Examples":
        """Up to `count` windows at random, leaving out silence."""
        audible = np.flatnonzero(self.loudest[:, 0] >= SILENCE_POWER)
        return self.take(np.sort(np.random.default_rng(seed).permutation(audible)[:count]))

    def read(self) -> Windows:
        records = np.empty(len(self), self.cache.record)
        raw = records.view(np.uint8).reshape(len(self), records.itemsize)
        for row, file, place in zip(raw, self.file.tolist(), self.place.tolist(), strict=True):
            with self.files[file].file.open("rb", buffering=0) as source:
                source.seek(place * records.itemsize)
                source.readinto(row.data)
        return self.cache.windows(records)

    def batches(self, size: int = 128) -> Iterator[Windows]:
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self)))).read()

    def shares(self) -> np.ndarray:
        """Each window's part in its file's vote."""
        weights = vote_weights(self.loudest)
        return weights / np.bincount(self.file, weights)[self.file]


def augmented_files(cache: FeatureCache, clips: Sequence[Clip], copies: int, seed: int) -> list[Cached]:
    """Small classes get up to eight times the copies and large ones fewer, which evens out their variety."""
    sizes = Counter(clip.label for clip in clips)
    factors = {label: min(8, 4.0 ** round(np.log2(_USUAL_CLASS_CLIPS / size) / 2)) for label, size in sizes.items()}
    counts = [max(1, round(copies * factors[clip.label])) for clip in clips]
    # Noise goes under every fold's clips, so it must not come from a recording that is validated.
    labelled = {clip.recording for clip in clips if clip.label != UNKNOWN}
    noise = [clip for clip in clips if clip.recording not in labelled]
    return cache.augmented(clips, counts, seed, noise)


def balanced_weights(examples: Examples, labels: np.ndarray, worth: np.ndarray | None = None) -> np.ndarray:
    """Training weights that sum to 1 for each class. `labels` and `worth` are by clip.

    Quiet windows count for little, and a file by the root of its length, so one long recording cannot dominate.
    """
    weights = examples.shares() * np.sqrt(np.bincount(examples.file))[examples.file]
    if worth is not None:
        weights *= worth[examples.clip]
    weights *= examples.loudest[:, 0] >= SILENCE_POWER
    return weights / np.maximum(np.bincount(labels[examples.clip], weights), 1e-30)[labels[examples.clip]]

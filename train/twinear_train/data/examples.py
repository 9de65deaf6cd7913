"""The windows of a data set as one table, whose features stay on disk until a batch needs them."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from twinear.errors import AudioError, TwinearError, printable
from twinear.features.extraction import SILENCE_POWER, Windows
from twinear.learn.dataset import Clip
from twinear.model.fusion import vote_weights
from twinear.model.manifest import UNKNOWN
from twinear_train.data.feature_cache import Cached, FeatureCache

log = logging.getLogger(__name__)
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
        loudest = np.vstack([_loudest(cached, cache.record) for cached in files])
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


def _loudest(cached: Cached, record: np.dtype) -> np.ndarray:
    step = 1000  # mapping a piece at a time keeps an hour's features out of memory
    pieces = [
        np.array(np.memmap(cached.file, record, "r")["loudest"][at : at + step]) for at in range(0, cached.count, step)
    ]
    return np.vstack(pieces)


def usable_clips(cache: FeatureCache, clips: Sequence[Clip]) -> dict[Clip, Cached]:
    """The clips that can be read, each sound once, and their features. All that is left out is named."""
    readable: list[tuple[Clip, Cached]] = []
    for clip, cached in zip(clips, cache.clean([clip.path for clip in clips]), strict=True):
        if isinstance(cached, AudioError):
            log.warning("Unreadable: %s", printable(cached.cause))
        elif cached.count == 0 or (clip.label != UNKNOWN and _loudest(cached, cache.record).max() < SILENCE_POWER):
            log.warning("Unreadable: %s: it holds only silence", printable(clip.file))
        else:
            readable.append((clip, cached))
    if not readable:
        raise TwinearError("None of the files can be used", "Mend the faults named above")
    if len(readable) < len(clips):
        log.warning("Going on without those %d of %d files", len(clips) - len(readable), len(clips))
    return _without_copies(readable)


def _without_copies(pairs: list[tuple[Clip, Cached]]) -> dict[Clip, Cached]:
    """Also joins the recordings that shared a copy, since they are one recording."""
    originals: dict[str, tuple[Clip, Cached]] = {}
    names = list(dict.fromkeys(clip.recording for clip, _ in pairs))
    numbers, links, disputed = {name: number for number, name in enumerate(names)}, [(0, 0)], set()
    for clip, cached in pairs:
        original, _ = originals.setdefault(cached.digest, (clip, cached))
        if original is not clip:
            links.append((numbers[original.recording], numbers[clip.recording]))
            action = "using it once" if original.label == clip.label else "leaving both out, as their labels differ"
            log.warning("%s is the same sound as %s; %s", printable(clip.file), printable(original.file), action)
            if original.label != clip.label:
                disputed.add(cached.digest)
    _, group = connected_components(coo_array((np.ones(len(links)), tuple(np.transpose(links))), (len(names),) * 2))
    first = dict(zip(group[::-1], names[::-1], strict=True))
    return {
        replace(clip, recording=first[group[numbers[clip.recording]]]): cached
        for digest, (clip, cached) in originals.items()
        if digest not in disputed
    }


def augmented_files(cache: FeatureCache, clips: Sequence[Clip], copies: int, seed: int) -> list[Cached]:
    """Small classes get up to eight times the copies and large ones fewer, which evens out their variety."""
    sizes = Counter(clip.label for clip in clips)
    factors = {label: min(8, 4.0 ** round(np.log2(_USUAL_CLASS_CLIPS / size) / 2)) for label, size in sizes.items()}
    counts = [max(1, round(copies * factors[clip.label])) for clip in clips]
    noise = [clip.path for clip in clips if clip.label == UNKNOWN]
    return cache.augmented([clip.path for clip in clips], counts, seed, noise)


def balanced_weights(examples: Examples, labels: np.ndarray, worth: np.ndarray | None = None) -> np.ndarray:
    """Training weights that sum to 1 for each class. `labels` and `worth` are by clip.

    Quiet windows count for little, and a file by the root of its length, so one long recording cannot rule.
    """
    weights = examples.shares() * np.sqrt(np.bincount(examples.file))[examples.file]
    if worth is not None:
        weights *= worth[examples.clip]
    weights *= examples.loudest[:, 0] >= SILENCE_POWER
    return weights / np.maximum(np.bincount(labels[examples.clip], weights), 1e-30)[labels[examples.clip]]

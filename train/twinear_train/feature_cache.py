"""Each clip's windows, computed once, in parallel, by the device's own code, and kept on disk.

A cache file is an array of records: the loudest frame's power, then the recipe's groups in half precision.
"""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, get_args

import joblib
import numpy as np
from tqdm import tqdm

from twinear.audio import mono_blocks
from twinear.errors import AudioError
from twinear.features import Features, Windows
from twinear.files import atomic_path, write_text
from twinear.frontend import FrontEnd, Group
from twinear.windowing import Windower, clip_windows
from twinear_train import augment

T = TypeVar("T")
_VERSION = 2  # raise it when features or augmentation change
_AUGMENT_SECONDS = 30  # a long recording is altered in parts of this length
_MAX_BACKGROUNDS = 32
_CLIPS_PER_TASK = 50


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "twinear" / "features"
    return Path(os.environ.get("TWINEAR_CACHE") or usual)


@dataclass(frozen=True)
class Cached:
    file: Path
    count: int
    digest: str = ""  # of the decoded samples, which tells copies apart from other clips


@dataclass(frozen=True, eq=False)
class FeatureCache:
    front_end: FrontEnd
    groups: tuple[Group, ...]
    folder: Path

    @classmethod
    def open(cls, front_end: FrontEnd, groups: tuple[Group, ...]) -> "FeatureCache":
        groups = tuple(group for group in get_args(Group) if group in groups)
        banks = [array.tobytes() for array in vars(front_end.banks).values()]
        return cls(front_end, groups, cache_folder() / _key(_VERSION, front_end.settings, groups, banks))

    @property
    def record(self) -> np.dtype:
        frames = self.front_end.settings.window_frames
        groups = [(group, np.float16, (frames, self.front_end.width(group))) for group in self.groups]
        return np.dtype([("loudest", np.float32, (1,)), *groups])

    def windows(self, records: np.ndarray) -> Windows:
        groups = {group: records[group].astype(np.float32) for group in self.groups}
        return Windows(np.zeros(len(records), int), groups, records["loudest"])

    def clean(self, paths: Sequence[Path]) -> list[Cached | AudioError]:
        return _in_parallel(self._clean, [(path,) for path in paths], "Features")

    def augmented(self, paths: Sequence[Path], copies: Sequence[int], seed: int, noise: Sequence[Path]) -> list[Cached]:
        """`copies` altered excerpts for each clip, or for each half minute of a long one."""
        backgrounds = tuple((path, _file_key(path)) for path in noise[:_MAX_BACKGROUNDS])
        jobs = [(path, count, seed, backgrounds) for path, count in zip(paths, copies, strict=True)]
        return _in_parallel(self._augmented, jobs, "Augmenting")

    def _clean(self, path: Path) -> Cached | AudioError:
        file = self.folder / _file_key(path)
        digest_file, digest = file.with_suffix(".sha256"), hashlib.sha256()

        def batches() -> Iterator[Windows]:
            windower = Windower(Features(self.front_end, self.groups))
            for block in mono_blocks(path, self.front_end.settings.sample_rate):
                digest.update(block.tobytes())
                yield from windower.feed(block)
            yield from windower.finish(np.empty(0, np.float32))

        if not (file.exists() and digest_file.exists()):
            try:
                self._write(file, batches())
            except AudioError as error:
                return error
            write_text(digest_file, digest.hexdigest())
        return Cached(file, file.stat().st_size // self.record.itemsize, digest_file.read_text())

    def _augmented(self, path: Path, copies: int, seed: int, backgrounds: tuple[tuple[Path, str], ...]) -> Cached:
        settings, file = (
            self.front_end.settings,
            self.folder / _key(_file_key(path), copies, seed, backgrounds),
        )
        rate, length = (
            settings.sample_rate,
            settings.samples_for(settings.window_frames + settings.window_hop_frames),
        )

        def batches() -> Iterator[Windows]:
            features, noises = Features(self.front_end, self.groups), _background_sounds(backgrounds, rate)
            for part in _parts(path, rate):
                # Seeded by the sound, so that neither a file's name nor its neighbours change the result.
                rng = np.random.default_rng([seed, zlib.crc32(part.tobytes())])
                for _ in range(copies):
                    yield from clip_windows(features, augment.altered(rng, part, length, rate, noises))

        if not file.exists():
            self._write(file, batches())
        return Cached(file, file.stat().st_size // self.record.itemsize)

    def _write(self, file: Path, batches: Iterable[Windows]) -> None:
        with atomic_path(file) as partial, partial.open("wb") as out:
            for windows in batches:
                records = np.empty(len(windows), self.record)
                records["loudest"] = windows.frame_power.max(axis=1, keepdims=True)
                for group in self.groups:
                    records[group] = windows.groups[group]
                out.write(records.tobytes())


def _parts(path: Path, rate: int) -> Iterator[np.ndarray]:
    waiting = np.empty(0, np.float32)
    for block in mono_blocks(path, rate):
        waiting = np.concatenate([waiting, block])
        if len(waiting) >= 2 * _AUGMENT_SECONDS * rate:
            part, waiting = np.split(waiting, [_AUGMENT_SECONDS * rate])
            yield part
    yield waiting if len(waiting) else np.zeros(1, np.float32)


@cache
def _background_sounds(backgrounds: tuple[tuple[Path, str], ...], rate: int) -> list[np.ndarray]:
    return [next(_parts(path, rate)) for path, _ in backgrounds]


def _file_key(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return "missing"  # reading it will say why
    return _key(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


def _in_parallel(work: Callable[..., T], jobs: Sequence[tuple[Any, ...]], title: str) -> list[T]:
    # Starting a worker costs about as much as two tasks.
    workers = min(joblib.cpu_count(), max(1, len(jobs) // (2 * _CLIPS_PER_TASK)))
    run = joblib.Parallel(workers, batch_size=_CLIPS_PER_TASK, return_as="generator")
    return list(tqdm(run(joblib.delayed(work)(*job) for job in jobs), title, len(jobs), leave=False, disable=None))

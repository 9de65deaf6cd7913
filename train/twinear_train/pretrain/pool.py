"""The store of taught scenes in the work folder. A shard is made when it is first needed, from its own seed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twinear.common.files import atomic_path
from twinear.features.normalisation import Normalisation
from twinear_train.pretrain.corpus import Corpus
from twinear_train.pretrain.sources import SourceFile
from twinear_train.pretrain.targets import Taught, fit_scales, packed, taught_scenes
from twinear_train.pretrain.teachers import Teachers

_TRAINING_SEED, _VALIDATION_SEED = 0, 1


class Pool:
    def __init__(self, files: Sequence[SourceFile], teachers: Teachers, work: Path, shard_scenes: int) -> None:
        self.teachers, self.shard_scenes, self._work = teachers, shard_scenes, work
        self._corpus = Corpus(files, work, "training")
        if not (scales := work / "scales.npz").exists():
            with atomic_path(scales) as partial:
                np.savez(partial, allow_pickle=False, **fit_scales(self._training_scenes(0)))
        with np.load(scales) as arrays:
            self._scales = dict(arrays)
        self.normalisation = Normalisation.from_arrays(self._scales)
        if not (validation := work / "validation.npy").exists():
            unheard = Corpus(files, work, "validation")
            self._save(validation, list(taught_scenes((_VALIDATION_SEED, 0), unheard, teachers, shard_scenes // 2)))
        self.validation: np.ndarray = np.load(validation)

    def shard(self, number: int) -> np.ndarray:
        if not (path := self._path(number)).exists():
            self._save(path, self._training_scenes(number))
        return np.load(path, mmap_mode="r")

    def discard_before(self, number: int) -> None:
        for old in range(number):
            self._path(old).unlink(missing_ok=True)

    def _path(self, number: int) -> Path:
        return self._work / f"scenes-{number}.npy"

    def _training_scenes(self, number: int) -> list[Taught]:
        return list(taught_scenes((_TRAINING_SEED, number), self._corpus, self.teachers, self.shard_scenes))

    def _save(self, path: Path, scenes: Sequence[Taught]) -> None:
        with atomic_path(path) as partial:
            np.save(partial, packed(scenes, self._scales))

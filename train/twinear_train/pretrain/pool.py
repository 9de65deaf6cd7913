"""A large store of scenes as feature frames, from which lessons draw ever new windows."""

from pathlib import Path

import joblib
import numpy as np

from twinear.common.files import atomic_path
from twinear.features.extraction import Features, Windows
from twinear_train.data.synthesis import Rng
from twinear_train.pretrain import corpus
from twinear_train.recipes import load_recipe

SCENE_FRAMES = 110
SHARD_SCENES = 10_000
_GENERATED_PER_SCENE = 0.08


class Pool:
    def __init__(self, data: Path, folder: Path, scenes: int) -> None:
        size = min(scenes, SHARD_SCENES)
        paths = [folder / f"scenes-{seed}.npy" for seed in range(scenes // size)]
        missing = [(seed, path) for seed, path in enumerate(paths) if not path.exists()]
        joblib.Parallel(-1)(joblib.delayed(_write_shard)(data, seed, size, path) for seed, path in missing)
        self._shards = [np.load(path, mmap_mode="r") for path in paths]
        self._features = _features()

    def windows(self, rng: Rng, count: int, mixed_share: float = 0) -> Windows:
        """Mixing adds another scene's frames, which is right for log-mel and wrong for the tonal features."""
        rows = self._excerpts(rng, count)
        mixed = int(count * mixed_share)
        gains = np.exp(rng.uniform(-2.5, 0, (mixed, 1, 1))).astype(np.float32)
        others = self._excerpts(rng, mixed) * gains
        rows[:mixed, :, 0] += others[..., 0] * gains[..., 0]  # the first column is a power
        rows[:mixed, :, 1:] = np.hypot(rows[:mixed, :, 1:], others[..., 1:])
        return self._features.windows(rows.reshape(-1, rows.shape[-1]), np.arange(count) * rows.shape[1])

    def _excerpts(self, rng: Rng, count: int) -> np.ndarray:
        """(count, window_frames, row_width), played a little faster or slower."""
        frames = self._features.settings.window_frames
        shard = self._shards[rng.integers(len(self._shards))]
        speeds = np.where(rng.random((count, 1)) < 0.7, 1, rng.uniform(1, 1.6, (count, 1)))
        places = rng.random((count, 1)) * (SCENE_FRAMES - speeds * frames) + speeds * np.arange(frames)
        return np.asarray(shard[rng.integers(len(shard), size=(count, 1)), places.astype(int)])


def _features() -> Features:
    recipe = load_recipe()
    return Features(recipe.design(), recipe.groups)


def _write_shard(data: Path, seed: int, size: int, path: Path) -> None:
    features, rng = _features(), np.random.default_rng(seed)
    rate, length = features.settings.sample_rate, features.settings.samples_for(SCENE_FRAMES)
    sources = corpus.recorded_sources(data, rate) | corpus.generated_sources(
        rng, rate, max(5, round(size * _GENERATED_PER_SCENE))
    )
    scenes = [features.frames(corpus.scene(rng, sources, length, rate), SCENE_FRAMES) for _ in range(size)]
    with atomic_path(path) as partial:
        np.save(partial, np.stack(scenes))

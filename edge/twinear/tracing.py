"""What each stage of the runtime makes of some audio, so that two machines can be compared stage by stage."""

import os
from dataclasses import dataclass

import numpy as np

from twinear.classifier import Classifier
from twinear.evidence import Evidence
from twinear.features import Windows
from twinear.modelfile import Model
from twinear.results import Result


@dataclass(frozen=True, eq=False)
class Trace:
    features: np.ndarray  # (windows, window_frames, columns) of `manifest.groups`, side by side
    frame_power: np.ndarray  # (windows, window_frames)
    logits: np.ndarray  # (windows, streams, logits)
    masses: np.ndarray  # (windows, classes + 1)
    result: Result


class Tracer(Classifier):
    """The real classifier, keeping the windows that pass through it."""

    def __init__(self, model: Model, threads: int = 1) -> None:
        super().__init__(model, threads)
        self._seen: list[np.ndarray] = []

    def weigh(self, windows: Windows) -> Evidence:
        self._seen.append(windows.stack(self.manifest.groups))
        return super().weigh(windows)

    def trace(self, audio: os.PathLike[str] | np.ndarray, sample_rate: int | None = None) -> Trace:
        self._seen.clear()
        batches = list(self.listen_to(audio, sample_rate=sample_rate))
        return Trace(
            np.concatenate(self._seen),
            np.concatenate([batch.frame_power for batch in batches]),
            np.concatenate([batch.logits for batch in batches]),
            np.concatenate([batch.belief.masses for batch in batches]),
            self.pool(batches),
        )

"""What the device's own runtime makes of audio files, on several cores."""

import threading
from collections.abc import Sequence
from pathlib import Path

import joblib
import numpy as np
from tqdm import tqdm

from twinear.classifier import Classifier
from twinear.model.file import Model
from twinear_train.fit.scoring import WindowLogits

_MOST_THREADS = 4  # TensorFlow rules out forking, and more threads would only wait for Python's lock


def device_scores(model: Model, paths: Sequence[Path]) -> dict[str, np.ndarray]:
    """As `WindowLogits.scores`."""
    own = threading.local()

    def listen(number: int, path: Path) -> list[tuple[np.ndarray, ...]]:
        if not hasattr(own, "classifier"):
            own.classifier = Classifier(model)
        return [
            (evidence.logits, evidence.frame_power.max(axis=1, keepdims=True), np.full(len(evidence.logits), number))
            for evidence in own.classifier.score_windows(path)
        ]

    run = joblib.Parallel(min(joblib.cpu_count(), _MOST_THREADS), require="sharedmem", return_as="generator")
    files = run(joblib.delayed(listen)(*job) for job in enumerate(paths))
    batches = [batch for file in tqdm(files, "int8", len(paths), leave=False, disable=None) for batch in file]
    logits = WindowLogits(*(np.concatenate(column) for column in zip(*batches, strict=True)))
    return logits.scores(model.manifest.streams, len(model.manifest.classes), model.manifest.scoring)

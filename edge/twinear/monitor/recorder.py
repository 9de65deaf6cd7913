"""Labelled clips from the deployed microphone, in the layout that `twinear train` reads."""

import os
from collections.abc import Iterator
from datetime import datetime
from itertools import count
from pathlib import Path

import numpy as np

from twinear.audio.finding import is_hidden
from twinear.common.files import check_writable
from twinear.errors import TwinearError
from twinear.monitor.sources.source import Source

_MAX_NAME_BYTES = 200


def take_paths(data: Path, label: str) -> Iterator[Path]:
    """DATA/LABEL/SESSION__TAKE.wav. Training keeps takes with the same SESSION on one side of a split."""
    unusable = not label.strip() or is_hidden(label) or not label.isprintable() or set(label) & set("/\\")
    if unusable or len(label.encode()) > _MAX_NAME_BYTES:
        raise TwinearError(f"{label!r} cannot name a class's folder", "Use a short name with no slash or leading dot")
    check_writable(data / label, folder=True)
    session = f"{datetime.now():%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"  # a board's clock may repeat itself
    return (data / label / f"{session}__{take:03}.wav" for take in count(1))


def takes(source: Source, seconds: float) -> Iterator[np.ndarray]:
    """Consecutive stretches of (frames, channels) int16. A last part counts if it is half as long."""
    length = round(seconds * source.sample_rate)
    parts, frames = [], 0
    while True:
        try:
            parts.append(source.read().samples)
        except EOFError:
            if frames >= length / 2:
                yield np.concatenate(parts)
            return
        frames += len(parts[-1])
        while frames >= length:
            joined = np.concatenate(parts)
            parts, frames = [joined[length:]], frames - length
            yield joined[:length]


def peak_share(samples: np.ndarray) -> float:
    """Of full scale."""
    return max(int(samples.max()), -int(samples.min())) / 32767

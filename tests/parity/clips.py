"""Chooses the clips to compare on."""

import itertools
import logging
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from twinear.audio.decoding import open_audio
from twinear.errors import AudioError, TwinearError
from twinear.learn.dataset import Clip
from twinear.model.class_names import label_key


@dataclass(frozen=True)
class Sample:
    path: Path  # what every machine reads
    label: int | None  # the model's class, if it has one of that name
    heard: bool  # in training, as far as is known


def across_classes(clips: Iterable[Clip]) -> Iterator[Clip]:
    """A clip of each class in turn, in a fixed random order."""
    by_label = defaultdict(list)
    for clip in clips:
        by_label[clip.label].append(clip)
    rounds = itertools.zip_longest(*(random.Random(0).sample(each, len(each)) for each in by_label.values()))
    return (clip for clip in itertools.chain.from_iterable(rounds) if clip)


def choose(
    clips: Sequence[Clip], classes: Sequence[str], trained_on: Sequence[Clip], count: int, seconds: float, folder: Path
) -> list[Sample]:
    """Unheard clips first. One longer than `seconds` is replaced by its beginning, written into `folder`."""
    recordings = {clip.recording for clip in trained_on}
    names = {(clip.label, clip.path.name) for clip in trained_on}  # the data may have moved since
    heard = {clip: clip.recording in recordings or (clip.label, clip.path.name) in names for clip in clips}
    numbers = {label_key(name): number for number, name in enumerate(classes)}
    samples: list[Sample] = []
    for clip in itertools.chain(*(across_classes([c for c in clips if heard[c] == each]) for each in (False, True))):
        try:
            path = _at_most(clip.path, seconds, folder / f"{len(samples)}.wav")
        except AudioError as error:
            logging.warning("Left out: %s", error)
            continue
        samples.append(Sample(path, numbers.get(label_key(clip.label)), heard[clip]))
        if len(samples) == count:
            break
    if not samples:
        raise TwinearError("There is no readable clip to compare on", "Check DATA and FOLD")
    return samples


def _at_most(path: Path, seconds: float, excerpt: Path) -> Path:
    with open_audio(path) as recording:
        most, blocks = int(seconds * recording.sample_rate), []
        for block in recording.blocks:
            blocks.append(block)
            if sum(map(len, blocks)) > most:
                soundfile.write(excerpt, np.concatenate(blocks)[:most], recording.sample_rate, "FLOAT")
                return excerpt
    return path

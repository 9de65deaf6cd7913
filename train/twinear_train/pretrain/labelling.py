"""Labels the pretraining audio with the general model's classes, from ESC-50's labels, file names and the teachers.

Except for ESC-50's, these labels are model-labelled. Where the hints disagree, a clip teaches nothing about a class.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from twinear.learn.heads import UNSURE
from twinear_train.pretrain.classes import SoundClass, sound_classes
from twinear_train.pretrain.corpus import Corpus
from twinear_train.pretrain.sources import SourceFile
from twinear_train.pretrain.targets import SCENE_WINDOWS
from twinear_train.pretrain.teachers import WINDOW_SAMPLES, Teachers

_CLIP_SAMPLES = SCENE_WINDOWS * WINDOW_SAMPLES
_MOST_CLIPS_OF_A_FILE = 10
_CONFIRMED, _DOUBTFUL, _LIKELY = 0.05, 0.12, 0.5  # the teachers' scores


@dataclass(frozen=True, eq=False)
class Clip:
    file: SourceFile
    samples: np.ndarray


def clips_of(corpus: Corpus) -> Iterator[Clip]:
    for file, sound in zip(corpus.files, corpus.sounds, strict=True):
        if file.kind != "rooms":
            count = int(np.clip(len(sound) // _CLIP_SAMPLES, 1, _MOST_CLIPS_OF_A_FILE))
            for start in np.linspace(0, max(0, len(sound) - _CLIP_SAMPLES), count).astype(int):
                yield Clip(file, sound[start : start + _CLIP_SAMPLES])


def teacher_scores(clips: list[Clip], teachers: Teachers) -> np.ndarray:
    """(clips, AudioSet's classes): the highest in any window."""
    padded = (np.pad(clip.samples.astype(np.float32), (0, _CLIP_SAMPLES - len(clip.samples))) for clip in clips)
    return np.stack(
        [teachers(sound).scores.max(axis=0) for sound in tqdm(padded, "Labelling", len(clips), disable=None)]
    )


def labels_of(clips: list[Clip], scores: np.ndarray, audioset: list[str]) -> np.ndarray:
    """(clips, classes) of 1, 0 or UNSURE."""
    columns = []
    for sound in sound_classes().values():
        best = scores[:, [audioset.index(name) for name in sound.audioset]].max(axis=1, initial=0)
        columns.append([_label(sound, clip.file, score) for clip, score in zip(clips, best.tolist(), strict=True)])
    return with_related(np.array(columns, np.int8).T)


def _label(sound: SoundClass, file: SourceFile, score: float) -> int:
    if sound.is_named_by(file) or file.kind == sound.kind:
        return 1 if file.category or score >= _CONFIRMED else UNSURE
    if file.kind in sound.unsure_kinds:
        return UNSURE
    if sound.incidental:
        return 1 if score >= _LIKELY and file.kind == "ambience" else UNSURE if score >= _DOUBTFUL else 0
    # What the teachers mistake for a class is its best counter-example, where the file is known to be something else.
    return UNSURE if score >= _LIKELY and not (file.category or file.kind in ("speech", "music")) else 0


def with_related(labels: np.ndarray) -> np.ndarray:
    """Marks as unsure the classes that may come with one that is present."""
    names = list(sound_classes())
    related = np.array([[name in sound.related for name in names] for sound in sound_classes().values()])
    return np.where(((labels == 1) @ related) & (labels == 0), UNSURE, labels).astype(np.int8)

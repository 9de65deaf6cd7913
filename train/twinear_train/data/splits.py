"""Dividing clips so that no recording is on two sides."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from twinear.common.formatting import counted
from twinear.errors import TwinearError, printable
from twinear.learn.dataset import Clip, classes_of
from twinear.model.manifest import MAX_CLASSES, UNKNOWN

log = logging.getLogger(__name__)


def check_trainable(clips: Sequence[Clip]) -> None:
    classes = classes_of(clips)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise TwinearError(
            f"The data has {len(classes)} class(es) with usable audio ({', '.join(classes[:3]) or 'none'})",
            f"Give 2 to {MAX_CLASSES}; to watch for one sound, add a class of the sounds that resemble it",
        )
    recordings = Counter(label for label, _ in {(clip.label, clip.recording) for clip in clips})
    if lonely := [label for label in classes if recordings[label] < 2]:
        raise TwinearError(
            f"There is only one recording of {', '.join(map(repr, lonely))}, so none is left for validation",
            "Add one from another time or place, or better four; one session of `twinear record` is one recording",
        )


def assign_folds(clips: Sequence[Clip], count: int, seed: int) -> np.ndarray:
    """A fold for each clip, by recording, with each class spread evenly.

    Background is in no fold (-1), unless its recording also has clips of a class.
    """
    members = defaultdict(list)
    for index, clip in enumerate(clips):
        if clip.label != UNKNOWN:
            members[clip.recording].append(index)
    recordings = sorted(members.values(), key=lambda indices: clips[indices[0]].file)
    np.random.default_rng(seed).shuffle(recordings)
    folds, sizes = np.full(len(clips), -1), np.zeros(count)
    class_sizes: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(count))
    # Recordings of several classes are the hardest to place, so they go first.
    for indices in sorted(recordings, key=lambda indices: -len({clips[index].label for index in indices})):
        labels = Counter(clips[index].label for index in indices)
        crowding = np.sum([class_sizes[label] / max(1, class_sizes[label].sum()) for label in labels], axis=0)
        # Fold 0 is the validation set, so it takes a class's second recording: never its only one.
        needs_some = sum(class_sizes[label].sum() > 0 and class_sizes[label][0] == 0 for label in labels)
        is_first = any(class_sizes[label].sum() == 0 for label in labels)
        order = np.lexsort((sizes, crowding))
        fold = order[order != 0][0] if is_first else 0 if needs_some else order[0]
        folds[indices] = fold
        sizes[fold] += len(indices)
        for label, number in labels.items():
            class_sizes[label][fold] += number
    by_recording = {clip.recording: fold for clip, fold in zip(clips, folds, strict=True) if fold >= 0}
    return np.array([by_recording.get(clip.recording, -1) for clip in clips])


def split_off(clips: Sequence[Clip], fold: str) -> tuple[list[Clip], list[Clip]]:
    """The clips to train on and the clips of `fold`. A recording that is in the fold is never trained on."""
    test = [clip for clip in clips if clip.fold == fold]
    if not test:
        folds = sorted({clip.fold for clip in clips if clip.fold})
        remedy = f"Use one of: {', '.join(folds)}" if folds else "Give a CSV with a 'fold' column"
        raise TwinearError(f"The data has no fold {fold!r}", remedy)
    tested = {clip.recording for clip in test}
    return [clip for clip in clips if clip.recording not in tested], test


def log_split(fold: str, total: int, training: Sequence[Clip], test: Sequence[Clip]) -> None:
    log.info("Keeping fold %s out of training, for testing: %s", printable(fold), counted(len(test), "clip"))
    if related := total - len(training) - len(test):
        log.warning("Also kept out, for sharing a recording with that fold: %s", counted(related, "clip"))

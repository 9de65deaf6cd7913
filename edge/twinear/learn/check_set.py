"""The audio on which a model's thresholds are set."""

import os
from collections.abc import Sequence
from pathlib import Path

from twinear.errors import TwinearError, suggest
from twinear.learn.copies import distinct_files
from twinear.learn.dataset import read_dataset
from twinear.model.class_names import label_key
from twinear.model.manifest import UNKNOWN


def read_check_set(data: Path, background: Sequence[Path], classes: Sequence[str]) -> dict[str, list[Path]]:
    """Each file once, by the model's name for its class. The background is under `unknown`."""
    names = {label_key(name): name for name in (*classes, UNKNOWN)}
    files: dict[str, dict[str, Path]] = {}
    for clip in read_dataset(data, *background):
        if label_key(clip.label) not in names:
            raise TwinearError(
                f"{clip.label!r} in {data} is no class of the model", suggest(clip.label, [*classes, "background"])
            )
        files.setdefault(names[label_key(clip.label)], {}).setdefault(os.path.realpath(clip.file), clip.path)
    if not files.keys() - {UNKNOWN}:
        raise TwinearError(f"{data} has no clips of the model's classes", "Put each class's in a folder of its name")
    if UNKNOWN not in files:
        raise TwinearError("There is no background audio", "Give --background, or run `twinear record background`")
    paths = {label: list(found.values()) for label, found in files.items()}
    # Background that counted twice would halve the bound on false alarms.
    return paths | {UNKNOWN: distinct_files(paths[UNKNOWN])}

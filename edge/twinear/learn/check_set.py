"""The audio on which a model's thresholds are set."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from twinear.errors import TwinearError, printable, suggest
from twinear.events.scoring import Span
from twinear.learn.copies import distinct_files
from twinear.learn.dataset import Clip, classes_of, marked_spans, read_dataset
from twinear.model.class_names import label_key
from twinear.model.manifest import UNKNOWN

log = logging.getLogger(__name__)


def read_check_set(
    data: Path, background: Sequence[Path], classes: Sequence[str], *, partly_marked: bool = False
) -> dict[Path, list[Span]]:
    """Each file once, with its spans under the model's names for their classes, and `unknown` for background."""
    names = {label_key(name): name for name in (*classes, UNKNOWN)}
    clips = read_dataset(data, *background, partly_marked=partly_marked)
    for label in classes_of(clips):
        if label_key(label) not in names:
            cause, remedy = f"{label!r} in {data} is no class of the model", suggest(label, [*classes, "background"])
            if label in classes_of(clip for clip in clips if not clip.is_span):
                raise TwinearError(cause, remedy)
            log.warning("%s", printable(f"{cause}, so its marks count as background. {remedy}."))
    by_file: dict[str, list[Clip]] = {}
    for clip in clips:
        by_file.setdefault(os.path.realpath(clip.file), []).append(clip)
    files = {
        own[0].path: [replace(span, label=names.get(label_key(span.label), UNKNOWN)) for span in marked_spans(own)]
        for own in by_file.values()
    }
    if all(span.label == UNKNOWN for spans in files.values() for span in spans):
        raise TwinearError(f"{data} has no clips of the model's classes", "Put each class's in a folder of its name")
    if not (with_background := [path for path, spans in files.items() if UNKNOWN in {span.label for span in spans}]):
        raise TwinearError("There is no background audio", "Give --background, or run `twinear record background`")
    # Background that counted twice would halve the bound on false alarms.
    repeats = set(with_background) - set(distinct_files(with_background))
    return {
        path: kept
        for path, spans in files.items()
        if (kept := [span for span in spans if span.label != UNKNOWN or path not in repeats])
    }

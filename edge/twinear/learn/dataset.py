"""Labelled clips, from a folder per class, a CSV, UrbanSound8K or ESC-50."""

import logging
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from twinear.audio.finding import expand_paths, find_audio, is_hidden
from twinear.errors import TwinearError, printable
from twinear.learn.label_table import read_label_table
from twinear.model.class_names import BACKGROUND_LABELS, label_key, tidy_label
from twinear.model.manifest import UNKNOWN

log = logging.getLogger(__name__)

_KNOWN_TABLES = ("metadata/UrbanSound8K.csv", "meta/esc50.csv")
_ESC_NAME = re.compile(r"(?P<fold>[1-5])-(?P<recording>\d+)-[A-Z](-\d+)?")
_URBANSOUND_NAME = re.compile(r"(?P<recording>\d+)-\d-\d+-\d+")
_TAKE_NAME = re.compile(r"(?P<recording>.+)__[^_]+")


@dataclass(frozen=True)
class Clip:
    file: str
    label: str  # `unknown` for background
    recording: str  # clips cut from one recording share this, and are never split up
    fold: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.file)


def read_dataset(data: Path, background: Path | None = None) -> list[Clip]:
    if not data.exists():
        raise TwinearError(f"{data} does not exist", "Give a folder per class, or a CSV of files and labels")
    data = data.resolve()
    table = _find_table(data)
    if table is None:
        clips = _from_class_folders(data)
    else:
        root = table.parent.parent if any(table.match(name) for name in _KNOWN_TABLES) else table.parent
        rows = read_label_table(table, root)
        clips = [Clip(str(row.path), row.label, row.recording, row.fold) for row in rows]
    clips = _with_named_folds(_with_recordings(_with_tidy_labels(clips)))
    if background is not None:
        clips += [Clip(str(path), UNKNOWN, str(path)) for path in expand_paths([background.resolve()])]
    return clips


def classes_of(clips: Iterable[Clip]) -> tuple[str, ...]:
    return tuple(sorted({clip.label for clip in clips} - {UNKNOWN}))


def _find_table(data: Path) -> Path | None:
    if data.is_file():
        return data
    for name in _KNOWN_TABLES:
        if (data / name).is_file():
            return data / name
    tables = sorted(path for path in data.iterdir() if path.suffix.lower() == ".csv" and not is_hidden(path.name))
    return tables[0] if len(tables) == 1 and len(_class_folders(data)) < 2 else None


def _class_folders(data: Path) -> list[Path]:
    return sorted(path for path in data.iterdir() if path.is_dir() and not is_hidden(path.name))


def _from_class_folders(data: Path) -> list[Clip]:
    clips = []
    for path in find_audio(data):
        folder, *rest = path.relative_to(data).parts
        if not rest:
            raise TwinearError(f"{path} is in no class's folder", "Move it into one, or give a CSV of labels")
        clips.append(Clip(str(path), folder, ""))
    if not clips:
        raise TwinearError(f"There is no audio in {data}", "Put each class's files in a folder of its name")
    for name in sorted({folder.name for folder in _class_folders(data)} - {clip.label for clip in clips}):
        log.warning("There is no audio in %s, so it is not a class", printable(str(data / name)))
    return clips


def _with_recordings(clips: list[Clip]) -> list[Clip]:
    """Reads the recording from each file's name where the labels do not give it."""
    first_encodings: dict[Path, str] = {}  # bark.mp3 beside bark.wav is the same sound, though its samples differ

    def recording(path: Path) -> str:
        for scheme in _ESC_NAME, _URBANSOUND_NAME, _TAKE_NAME:
            if match := scheme.fullmatch(path.stem):
                return match["recording"]
        return first_encodings.setdefault(path.parent / path.stem, str(path))

    return [replace(clip, recording=clip.recording or recording(clip.path)) for clip in clips]


def _with_named_folds(clips: list[Clip]) -> list[Clip]:
    """ESC's folds, unless they would leave some clips never tested."""
    folds = {clip: match["fold"] for clip in clips if (match := _ESC_NAME.fullmatch(clip.path.stem))}
    if any(clip not in folds and clip.label != UNKNOWN for clip in clips):
        return clips
    return [replace(clip, fold=clip.fold or folds.get(clip)) for clip in clips]


def _with_tidy_labels(clips: list[Clip]) -> list[Clip]:
    """Each label takes its commonest spelling."""
    spellings = dict.fromkeys(BACKGROUND_LABELS, UNKNOWN)
    for label, _ in Counter(clip.label for clip in clips).most_common():
        spellings.setdefault(label_key(label), tidy_label(label))
    return [replace(clip, label=spellings[label_key(clip.label)]) for clip in clips]

"""Labelled clips, from a folder per class, a CSV, UrbanSound8K or ESC-50."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from twinear.audio.finding import expand_paths, find_audio, is_hidden
from twinear.common.formatting import counted
from twinear.errors import TwinearError, printable
from twinear.learn.file_finder import find_files
from twinear.learn.label_table import find_label_table, read_label_table
from twinear.model.class_names import BACKGROUND_LABELS, label_key, tidy_label
from twinear.model.manifest import UNKNOWN

log = logging.getLogger(__name__)

_KNOWN_TABLES = ("metadata/UrbanSound8K.csv", "meta/esc50.csv")
_ESC_NAME = re.compile(r"(?P<fold>[1-5])-(?P<recording>\d+)-[A-Z](-\d+)?")
_URBANSOUND_NAME = re.compile(r"(?P<recording>\d+)-\d-\d+-\d+")
_TAKE_NAME = re.compile(r"(?P<recording>.+)__.+")
_LIVE_NAME = re.compile(r"(?P<session>\d{8}-\d{6}-[0-9a-f]{6})__\d+")
_CLASSES_NAMED = 12


@dataclass(frozen=True)
class Clip:
    file: str
    label: str  # `unknown` for background
    recording: str  # clips cut from one recording share this, and are never split up
    fold: str | None = None

    @property
    def path(self) -> Path:
        return Path(self.file)


def read_dataset(data: Path, *background: Path | None) -> list[Clip]:
    """Logs what was read and what was not. Files under `background` are background, even if DATA holds them too."""
    if not data.exists():
        raise TwinearError(f"{data} does not exist", "Give a folder per class, or a CSV of files and labels")
    data = data.resolve()
    extra = {os.path.realpath(path): path for path in expand_paths(path.resolve() for path in background if path)}
    if data.is_dir():
        audio = list(find_audio(data))
        known = (data / name for name in _KNOWN_TABLES if (data / name).is_file())
        table = next(known, None) or find_label_table(data, audio)
        clips = _from_table(table, data, audio) if table else _from_class_folders(data, audio)
        listed = {os.path.realpath(clip.file) for clip in clips} | extra.keys()
        if unlisted := [path for path in audio if os.path.realpath(path) not in listed]:
            reason = f"not listed in {table.name}" if table else "in no class's folder"
            log.warning("%s", printable(f"Left out {counted(len(unlisted), 'file')} {reason}, such as {unlisted[0]}"))
    else:
        table, root = data, data.parent.parent if any(map(data.match, _KNOWN_TABLES)) else data.parent
        clips = _from_table(table, root, None)
    clips = _with_named_folds(_with_recordings(_with_background(_with_tidy_labels(clips), extra)))
    _report(clips, str(table) if table else f"the class folders in {data}")
    return clips


def classes_of(clips: Iterable[Clip]) -> tuple[str, ...]:
    return tuple(sorted({clip.label for clip in clips} - {UNKNOWN}))


def recording_in_name(path: Path) -> str | None:
    """The recording that a name of ESC, of UrbanSound8K or of the form RECORDING__TAKE states."""
    matches = (scheme.fullmatch(path.stem) for scheme in (_ESC_NAME, _URBANSOUND_NAME, _TAKE_NAME))
    return next((match["recording"] for match in matches if match), None)


def live_session(path: Path) -> str | None:
    """The session of a take that `twinear record` wrote."""
    return match["session"] if (match := _LIVE_NAME.fullmatch(path.stem)) else None


def _from_table(table: Path, root: Path, audio: Sequence[Path] | None) -> list[Clip]:
    rows = read_label_table(table)
    paths = find_files([row.file for row in rows], root, audio)
    return [Clip(str(path), row.label, row.recording, row.fold) for path, row in zip(paths, rows, strict=True)]


def _from_class_folders(data: Path, audio: Sequence[Path]) -> list[Clip]:
    clips = [Clip(str(path), path.relative_to(data).parts[0], "") for path in audio if path.parent != data]
    if not clips:
        cause = f"{audio[0]} is in no class's folder" if audio else f"There is no audio in {data}"
        raise TwinearError(cause, "Put each class's files in a folder of its name, or give a CSV of labels")
    folders = {path.name for path in data.iterdir() if path.is_dir() and not is_hidden(path.name)}
    for name in sorted(folders - {clip.label for clip in clips}):
        log.warning("There is no audio in %s, so it is not a class", printable(str(data / name)))
    return clips


def _with_tidy_labels(clips: list[Clip]) -> list[Clip]:
    """Each label takes its commonest spelling."""
    spellings = dict.fromkeys(BACKGROUND_LABELS, UNKNOWN)
    for label, _ in Counter(clip.label for clip in clips).most_common():
        spellings.setdefault(label_key(label), tidy_label(label))
    return [replace(clip, label=spellings[label_key(clip.label)]) for clip in clips]


def _with_background(clips: list[Clip], extra: dict[str, Path]) -> list[Clip]:
    """`extra` is by real path. Each of its files is background once, with its recording and fold if it had them."""
    real_paths = [os.path.realpath(clip.file) for clip in clips]
    listed = dict(zip(real_paths, clips, strict=True))
    kept = [clip for clip, real in zip(clips, real_paths, strict=True) if real not in extra]
    added = (listed.get(real) or Clip(str(path), UNKNOWN, "") for real, path in extra.items())
    return kept + [replace(clip, label=UNKNOWN) for clip in added]


def _with_recordings(clips: list[Clip]) -> list[Clip]:
    """Reads the recording from each file's name where the labels do not give it."""
    spellings: dict[str, str] = {}
    first_encodings: dict[Path, str] = {}  # bark.mp3 beside bark.wav is one recording

    def recording(clip: Clip) -> str:
        if name := clip.recording or recording_in_name(clip.path):
            return spellings.setdefault(label_key(name), name)
        return first_encodings.setdefault(clip.path.parent / clip.path.stem, clip.file)

    return [replace(clip, recording=recording(clip)) for clip in clips]


def _with_named_folds(clips: list[Clip]) -> list[Clip]:
    """ESC's folds, unless they would leave some clips never tested."""
    folds = {clip: match["fold"] for clip in clips if (match := _ESC_NAME.fullmatch(clip.path.stem))}
    if any(clip not in folds and clip.label != UNKNOWN for clip in clips):
        return clips
    return [replace(clip, fold=clip.fold or folds.get(clip)) for clip in clips]


def _report(clips: Sequence[Clip], source: str) -> None:
    sizes = Counter("background" if clip.label == UNKNOWN else clip.label for clip in clips)
    named = [f"{label} {size}" for label, size in sorted(sizes.items())[:_CLASSES_NAMED]]
    more = f" and {len(sizes) - len(named)} more" if len(sizes) > len(named) else ""
    recordings = counted(len({clip.recording for clip in clips}), "recording")
    log.info(
        "%s", printable(f"Read {counted(len(clips), 'clip')} of {recordings} from {source}: {', '.join(named)}{more}")
    )
    foldless = [clip for clip in clips if not clip.fold and clip.label != UNKNOWN]
    if foldless and any(clip.fold for clip in clips):
        text = f"No fold tests {counted(len(foldless), 'clip')} with an empty fold, such as {foldless[0].file}"
        log.warning("%s", printable(text))

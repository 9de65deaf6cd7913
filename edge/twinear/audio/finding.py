"""Finding the audio files in folders."""

import logging
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from twinear.errors import AudioError, printable

log = logging.getLogger(__name__)

FFMPEG_SUFFIXES = frozenset(
    {
        *(".m4a", ".m4b", ".m4r", ".aac", ".adts", ".3ga", ".amr", ".awb", ".wma", ".mka", ".weba", ".spx", ".ra"),
        *(".wv", ".ape", ".tta", ".tak", ".mpc", ".shn", ".ac3", ".eac3", ".dts", ".dsf", ".dss", ".g722", ".gsm"),
        *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".flv", ".f4v", ".wmv", ".asf", ".ogv"),
        *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".mxf", ".dav", ".dv", ".nut", ".rm"),
    }
)
AUDIO_SUFFIXES = FFMPEG_SUFFIXES | {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2", ".mpga"),
    *(".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".voc", ".sph"),
}
_KINDS_NAMED = 5


def find_audio(folder: Path, expected: Container[str] = ()) -> Iterator[Path]:
    """The audio and video files below a folder, in a stable order. A warning counts the files that are neither.

    Hidden files, such as `._name.wav`, are left out and not counted. Nor are files with the `expected` suffixes.
    """
    visited = set()
    passed_over: Counter[str] = Counter()
    for parent, folders, names in os.walk(folder, onerror=_unlistable, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for path in (Path(parent, name) for name in sorted(names) if not is_hidden(name)):
            if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
                yield path
            elif suffix not in expected:
                passed_over[suffix or "with no extension"] += 1
    if passed_over:
        log.warning("%s", printable(f"{folder}: {_describe(passed_over)}"))


def _describe(passed_over: Counter[str]) -> str:
    total, commonest = passed_over.total(), passed_over.most_common(_KINDS_NAMED)
    kinds = [f"{count} {suffix}" for suffix, count in commonest]
    if others := total - sum(count for _, count in commonest):
        kinds.append(f"{others} more")
    return f"passed over {total} {'file' if total == 1 else 'files'} in looking for audio ({', '.join(kinds)})"


def _unlistable(error: OSError) -> None:
    raise AudioError(f"{error.filename}: {error.strerror}", "Make the folder readable") from error


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def expand_paths(paths: Iterable[Path]) -> list[Path]:
    """Files as given, and folders replaced by the audio in them."""
    files = []
    for path in paths:
        found = list(find_audio(path)) if path.is_dir() else [path]
        if not found:
            raise AudioError(f"{path}: no audio files in this folder", "Give a folder of WAV, FLAC, Ogg or MP3")
        files += found
    return files

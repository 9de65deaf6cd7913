"""Finding the audio files in folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from twinear.errors import AudioError

FFMPEG_SUFFIXES = frozenset({".m4a", ".mp4", ".aac", ".3gp", ".amr", ".webm", ".wma"})
AUDIO_SUFFIXES = FFMPEG_SUFFIXES | {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
}


def find_audio(folder: Path) -> Iterator[Path]:
    """The audio files below a folder, in a stable order, without hidden files such as `._name.wav`."""
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=_unlistable, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        paths = (Path(parent, name) for name in sorted(names) if not is_hidden(name))
        yield from (path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES)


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

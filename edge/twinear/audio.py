"""Finding audio files and reading them in blocks."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from twinear.errors import AudioError, printable
from twinear.open_ended import OpenEndedWav, find_stale_length, piped, unmeasured_mp3_start
from twinear.quiet import muted_stderr
from twinear.samples import MonoConverter, check_format, make_finite

log = logging.getLogger(__name__)

_FFMPEG_SUFFIXES = frozenset({".m4a", ".mp4", ".aac", ".3gp", ".amr", ".webm", ".wma"})
AUDIO_SUFFIXES = _FFMPEG_SUFFIXES | {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3"),
    *(".aif", ".aiff", ".aifc", ".au", ".snd", ".caf"),
}
_BLOCK_SAMPLES = 1 << 18
_MP3_STREAM_BLOCK_FRAMES = 4608
_CONVERT = "Check that it plays, and save it as WAV, FLAC, Ogg or MP3"


@dataclass(frozen=True)
class Recording:
    sample_rate: int
    channels: int
    blocks: Iterator[np.ndarray]  # each (frames, channels), finite float32


class _ForwardOnly(soundfile.SoundFile):
    """soundfile seeks around each read of a seekable file, which corrupts variable-bitrate MP3."""

    def seekable(self) -> bool:
        return False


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


@contextmanager
def open_audio(path: Path) -> Iterator[Recording]:
    with ExitStack() as stack:
        try:
            sound = _open_sound(path, stack)
            check_format(sound.samplerate, sound.channels)
        except OSError as error:
            raise AudioError(f"{path}: {error.strerror}", "Check the path") from error
        except soundfile.LibsndfileError as error:
            raise AudioError(f"{path}: not audio, or its header is damaged", _CONVERT) from error
        except AudioError as error:
            raise AudioError(f"{path}: {error.cause}", error.remedy) from None
        yield Recording(sound.samplerate, sound.channels, _blocks(sound, path))


def mono_blocks(path: Path, sample_rate: int) -> Iterator[np.ndarray]:
    """A file as mono float32 at `sample_rate`, a few seconds at a time."""
    with open_audio(path) as recording:
        convert = MonoConverter(recording.sample_rate, recording.channels, sample_rate)
        yield from map(convert, recording.blocks)
        yield convert(np.empty((0, recording.channels), np.float32), last=True)


def read_mono(path: Path, sample_rate: int) -> np.ndarray:
    return np.concatenate(list(mono_blocks(path, sample_rate)))


def _open_sound(path: Path, stack: ExitStack) -> soundfile.SoundFile:
    file = stack.enter_context(path.open("rb", buffering=0))
    source: int | OpenEndedWav = file.fileno()
    if file.seekable():
        head = file.read(12)
        if not head:
            raise AudioError("the file is empty", "Record or copy it again")
        stale_at, mp3_start = find_stale_length(file), unmeasured_mp3_start(file)
        file.seek(0)
        if stale_at is not None:
            log.warning("%s: the WAV header has the wrong length; reading all that is there", printable(str(path)))
            source = stack.enter_context(OpenEndedWav(path, stale_at))
        elif mp3_start is not None:
            source = stack.enter_context(piped(path, mp3_start))
        elif head[4:8] == b"ftyp" or path.suffix.lower() in _FFMPEG_SUFFIXES:
            source = stack.enter_context(_decoded_by_ffmpeg(path))
    with muted_stderr():
        # libsndfile closes a descriptor that it cannot read, whatever it was told, so it gets its own.
        return stack.enter_context(_ForwardOnly(os.dup(source) if isinstance(source, int) else source))


@contextmanager
def _decoded_by_ffmpeg(path: Path) -> Iterator[int]:
    import subprocess

    if not shutil.which("ffmpeg"):
        raise AudioError("this format needs ffmpeg", "Install ffmpeg, or save the file as WAV or FLAC")
    # The lists keep a playlist under an audio name from opening other files or the network.
    command = ["ffmpeg", "-nostdin", "-v", "quiet", "-protocol_whitelist", "file"]
    command += ["-format_whitelist", "mov,aac,amr,matroska,asf,wav,mp3,flac,ogg", "-i", f"file:{path}"]
    command += ["-vn", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as ffmpeg:
        assert ffmpeg.stdout is not None
        try:
            yield ffmpeg.stdout.fileno()
        finally:
            ffmpeg.kill()


def _blocks(sound: soundfile.SoundFile, path: Path) -> Iterator[np.ndarray]:
    frames_read, repaired = 0, False
    holds_floats = sound.subtype in ("FLOAT", "DOUBLE")
    # A saved MP3 stream usually ends inside a frame, and the decoder then drops the block that it was filling.
    is_mp3_stream = sound.format == "MP3" and sound.frames > 1 << 60
    block_frames = _MP3_STREAM_BLOCK_FRAMES if is_mp3_stream else _BLOCK_SAMPLES // sound.channels
    while True:
        try:
            block = sound.read(block_frames, "float32", always_2d=True)
        except soundfile.LibsndfileError as error:
            if is_mp3_stream and not os.read(sound.name, 1):
                break
            raise AudioError(f"{path}: damaged or cut short ({error.error_string})", _CONVERT) from error
        if len(block) == 0:
            break
        if holds_floats and make_finite(block) and not repaired:
            log.warning("%s: some samples are not numbers; reading them as silence", printable(str(path)))
            repaired = True
        frames_read += len(block)
        yield block
    if frames_read == 0:
        raise AudioError(f"{path}: the file holds no samples", "Record or copy it again")

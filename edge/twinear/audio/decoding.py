"""Reading an audio file in blocks."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from twinear.audio import headers
from twinear.audio.finding import FFMPEG_SUFFIXES
from twinear.audio.repaired_file import Reheaded, piped
from twinear.audio.samples import BLOCK_SAMPLES, MonoConverter, check_format, make_finite, to_float
from twinear.common.quiet import muted_stderr
from twinear.errors import AudioError, printable

log = logging.getLogger(__name__)

_MP3_STREAM_BLOCK_FRAMES = 4608
_UNKNOWN_FRAMES = 1 << 40  # libsndfile states more than this when it cannot know
_SLACK_SECONDS = 0.1  # codecs pad and trim about this much
_CONVERT = "Check that it plays, and save it as WAV, FLAC, Ogg or MP3"


@dataclass(frozen=True)
class Recording:
    sample_rate: int
    channels: int
    blocks: Iterator[np.ndarray]  # each (frames, channels), finite float32


class _ForwardOnly(soundfile.SoundFile):
    """soundfile seeks around each read of a seekable file, which corrupts variable-bitrate MP3."""

    def __init__(self, source: int | Reheaded) -> None:
        with muted_stderr():
            # libsndfile closes a descriptor that it cannot read, whatever it was told, so it gets its own.
            super().__init__(os.dup(source) if isinstance(source, int) else source)

    def seekable(self) -> bool:
        return False


@contextmanager
def open_audio(path: Path) -> Iterator[Recording]:
    with ExitStack() as stack:
        try:
            sound = stack.enter_context(_open_sound(path, stack))
            check_format(sound.samplerate, sound.channels)
        except OSError as error:
            raise AudioError(f"{path}: {error.strerror}", "Check the path") from error
        except soundfile.LibsndfileError as error:
            raise AudioError(f"{path}: not audio, or its header is damaged", _CONVERT) from error
        except AudioError as error:
            raise AudioError(f"{path}: {error.cause}", error.remedy) from None
        yield Recording(sound.samplerate, sound.channels, _blocks(sound, path))


def mono_blocks(path: Path, sample_rate: int) -> Iterator[np.ndarray]:
    """A file as mono float32 at `sample_rate`, a block at a time."""
    with open_audio(path) as recording:
        convert = MonoConverter(recording.sample_rate, recording.channels, sample_rate)
        yield from map(convert, recording.blocks)
        yield convert.finish()


def read_mono(path: Path, sample_rate: int) -> np.ndarray:
    return np.concatenate(list(mono_blocks(path, sample_rate)))


def _open_sound(path: Path, stack: ExitStack) -> soundfile.SoundFile:
    """By the file's content, since names lie: browsers save WebM as .wav, and phones AAC as .mp3."""
    file = stack.enter_context(path.open("rb", buffering=0))
    if not file.seekable():
        return _ForwardOnly(file.fileno())
    if not (head := file.read(12)):
        raise AudioError("the file is empty", "Record or copy it again")
    if headers.has_chunks(head):
        if repair := headers.repair(file, head):
            log.warning("%s: the header has the wrong length; reading all that is there", printable(str(path)))
            return _ForwardOnly(stack.enter_context(Reheaded(path, *repair)))
        file.seek(0)
        return _ForwardOnly(file.fileno())

    mp3 = headers.find_mp3(file)
    if mp3 and mp3.stop is None:
        return _ForwardOnly(stack.enter_context(piped(path, mp3.start)))
    if not (joined := headers.is_joined(file, head, mp3)):
        file.seek(0)
        with suppress(soundfile.LibsndfileError):
            if (sound := _ForwardOnly(file.fileno())).frames:
                return sound
            sound.close()

    from twinear.audio import ffmpeg

    if ffmpeg.is_installed():
        return _ForwardOnly(stack.enter_context(ffmpeg.decoded(path)))
    if joined or head[4:8] == b"ftyp" or path.suffix.lower() in FFMPEG_SUFFIXES:
        cause = "a file of several recordings joined" if joined else "this format"
        raise AudioError(f"{cause} needs ffmpeg", "Install ffmpeg, or save the file as WAV or FLAC")
    raise AudioError("not audio, or in a format that needs ffmpeg", _CONVERT)


def _blocks(sound: soundfile.SoundFile, path: Path) -> Iterator[np.ndarray]:
    frames_read, repaired = 0, False
    holds_floats = sound.subtype in ("FLOAT", "DOUBLE")
    for decoded in _decoded(sound, path):
        block = decoded if decoded.dtype == np.float32 else to_float(decoded)
        if holds_floats and make_finite(block) and not repaired:
            log.warning("%s: some samples are not numbers; reading them as silence", printable(str(path)))
            repaired = True
        frames_read += len(block)
        yield block
    if frames_read == 0:
        raise AudioError(f"{path}: the file holds no samples", "Record or copy it again")
    if frames_read + _SLACK_SECONDS * sound.samplerate < sound.frames < _UNKNOWN_FRAMES:
        seconds = frames_read / sound.samplerate, sound.frames / sound.samplerate
        log.warning(
            "%s: the file is incomplete; reading the %.1f s of %.1f s that are there", printable(str(path)), *seconds
        )


def _decoded(sound: soundfile.SoundFile, path: Path) -> Iterator[np.ndarray]:
    """A file that ends inside a frame gives all that came before it. Damage elsewhere is an error."""
    # A saved MP3 stream usually ends so, and its decoder then drops the block that it was filling.
    is_mp3_stream = sound.format == "MP3" and sound.frames > _UNKNOWN_FRAMES
    block_frames = _MP3_STREAM_BLOCK_FRAMES if is_mp3_stream else BLOCK_SAMPLES // sound.channels
    dtype = np.int16 if sound.subtype == "PCM_16" else np.float32  # numpy converts these far quicker than libsndfile
    position = 0
    while True:
        space = np.empty((block_frames, sound.channels), dtype)
        try:
            block = sound.read(out=space)
        except soundfile.LibsndfileError as error:
            if not (is_mp3_stream or sound.format == "FLAC") or os.read(sound.name, 1):
                raise AudioError(f"{path}: damaged after {position / sound.samplerate:.0f} s", _CONVERT) from error
            if not is_mp3_stream and (count := sound.tell() - position):
                yield space[:count]
            return
        if len(block) == 0:
            return
        position += len(block)
        yield block

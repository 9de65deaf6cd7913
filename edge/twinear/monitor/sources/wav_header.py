"""The header of a WAV or RF64 that arrives through a pipe."""

import struct
from typing import NamedTuple

from twinear.audio.samples import check_format
from twinear.errors import AudioError
from twinear.monitor.sources.source import SAMPLE_BYTES, PipeReader

CHUNK_HEADER = struct.Struct("<4sI")
WAV_STARTS = b"RIFF", b"RF64", b"BW64"
CONVERT = "Give the file to `twinear detect`, or pipe it through `ffmpeg -i FILE -f wav -`"
_FORMAT = struct.Struct("<HHI6xH")  # encoding, channels, rate, bits
_PCM, _EXTENSIBLE = 1, 0xFFFE
_MAX_HEADER_BYTES = 16 << 20
_MAX_CHUNKS = 1000


class WavHeader(NamedTuple):
    sample_rate: int
    channels: int
    data_bytes: int  # a program that writes to a pipe cannot know, and makes a number up


def is_wav(head: bytes) -> bool:
    return head.startswith(WAV_STARTS) and head[8:12] == b"WAVE"


def read_wav_header(pipe: PipeReader, timeout: float) -> WavHeader:
    """Takes nothing from the pipe until it has the whole header, so it can be called again after a stall."""
    place, formats, long_length = 12, b"", None
    for _ in range(_MAX_CHUNKS):
        pipe.fill(start := place + CHUNK_HEADER.size, timeout)
        name, length = CHUNK_HEADER.unpack_from(pipe.unread, place)
        if name == b"data":
            sample_rate, channels = _pcm_format(formats)
            pipe.take(start, 0)
            return WavHeader(sample_rate, channels, length if long_length is None else long_length)
        if (place := start + length + length % 2) > _MAX_HEADER_BYTES:
            break
        pipe.fill(place, timeout)
        if name == b"fmt ":
            formats = pipe.unread[start:place]
        elif name == b"ds64":
            long_length = int.from_bytes(pipe.unread[start + 8 : start + 16], "little")
    raise AudioError("The WAV's header is damaged, or over 16 MB", CONVERT)


def _pcm_format(formats: bytes) -> tuple[int, int]:
    encoding, channels, sample_rate, bits = _FORMAT.unpack_from(formats.ljust(_FORMAT.size, b"\0"))
    if encoding == _EXTENSIBLE:  # as ffmpeg writes over 48 kHz or two channels
        encoding = int.from_bytes(formats[24:26], "little")
    if (encoding, bits) != (_PCM, 8 * SAMPLE_BYTES):
        raise AudioError("The WAV on standard input is not plain 16-bit", CONVERT)
    check_format(sample_rate, channels)
    return sample_rate, channels

"""Signed 16-bit little-endian PCM on standard input, bare or behind a WAV header."""

from contextlib import suppress
from threading import Event

import numpy as np

from twinear.audio.downmix import Downmixer
from twinear.audio.headers import is_metadata
from twinear.audio.samples import BLOCK_SAMPLES
from twinear.audio.signatures import HEAD_BYTES, is_encoded
from twinear.errors import AudioError
from twinear.monitor.sources.source import CHUNKS_PER_SECOND, SAMPLE_BYTES, Chunk, PipeReader, Source, pcm_samples
from twinear.monitor.sources.wav_header import CHUNK_HEADER, CONVERT, WAV_STARTS, WavHeader, is_wav, read_wav_header

DEFAULT_RATE = 16_000
_STALL_SECONDS = 5
_ENDLESS = 1 << 62
# The monitor queues 30 s of audio, which at this many samples a second is 46 MB. More is mixed down as it is read.
_MAX_UNMIXED_SAMPLES = 768_000


class StandardInput:
    """Outlives a stall, so that no byte is lost and the channels stay in step."""

    def __init__(self, rate: int | None, channels: int | None, stop: Event, descriptor: int = 0) -> None:
        self._pipe = PipeReader(descriptor, ("No audio comes on standard input", "Check the program before it"), stop)
        self._rate, self._channels = rate or DEFAULT_RATE, channels or 1
        self._bytes_left = _ENDLESS  # until the end that a header states
        self._source: Source | None = None
        self._downmix: Downmixer | None = None

    def open(self) -> Source:
        if self._source is None:
            self._find_format()
            name, channels = "standard input", self._channels
            if self._rate * channels > _MAX_UNMIXED_SAMPLES:
                self._downmix = Downmixer(self._rate, channels)
                name, channels = f"standard input ({channels} channels mixed down)", 1
            self._source = Source(name, self._rate, channels, self._read)
        return self._source

    def _find_format(self) -> None:
        with suppress(EOFError):
            self._pipe.fill(HEAD_BYTES, _STALL_SECONDS)
        head = self._pipe.unread[:HEAD_BYTES]
        if not head:
            raise AudioError("Standard input is empty", "Check the program before it")
        if is_wav(head):
            self._rate, self._channels, self._bytes_left = self._header()
        elif is_encoded(head):
            raise AudioError("Standard input holds an audio file, not PCM", CONVERT)
        elif _is_text(head):
            raise AudioError("Standard input holds text, not PCM", "Check the program before it")

    def _header(self) -> WavHeader:
        try:
            return read_wav_header(self._pipe, _STALL_SECONDS)
        except EOFError:
            raise AudioError("Standard input ends inside a WAV header", "Check the program before it") from None

    def _read(self) -> Chunk:
        frame = self._channels * SAMPLE_BYTES
        while self._bytes_left < frame:
            self._pass_stated_end()
        most = min(self._bytes_left // frame, self._rate, BLOCK_SAMPLES // self._channels) * frame
        try:
            self._pipe.fill(min(most, self._rate // CHUNKS_PER_SECOND * frame), _STALL_SECONDS, up_to=most)
        except EOFError:
            if len(self._pipe.unread) < frame:
                raise
        pcm = self._pipe.take(min(most, len(self._pipe.unread) // frame * frame), 0)
        self._bytes_left -= len(pcm)
        samples = pcm_samples(pcm, self._channels)
        if self._downmix:
            mono = self._downmix(samples.astype(np.float32))
            samples = mono.round().clip(-32768, 32767).astype(np.int16)[:, None]
        return Chunk(samples)

    def _pass_stated_end(self) -> None:
        """What follows is metadata, the next file, or more samples from a writer that could not know the length."""
        pipe = self._pipe
        pipe.fill(CHUNK_HEADER.size, _STALL_SECONDS)
        name, length = CHUNK_HEADER.unpack_from(pipe.unread)
        if name in WAV_STARTS:
            rate, channels, self._bytes_left = self._header()
            if (rate, channels) != (self._rate, self._channels):
                raise AudioError("A WAV of another format follows on standard input", "Give the files to `detect`")
        elif is_metadata(name, length):
            pipe.take(CHUNK_HEADER.size + length + length % 2, _STALL_SECONDS)
        else:
            self._bytes_left = _ENDLESS


def _is_text(head: bytes) -> bool:
    """Such as a file's name, or an error page. One value repeated is a stuck input instead."""
    return len(set(head)) > 2 and head.isascii() and b"".join(head.split()).decode().isprintable()

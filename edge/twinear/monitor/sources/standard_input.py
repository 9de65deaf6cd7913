"""Signed 16-bit little-endian PCM on standard input, bare or behind a WAV header."""

import io
import wave
from contextlib import suppress
from threading import Event

from twinear.audio.samples import check_format
from twinear.errors import AudioError
from twinear.monitor.sources.source import SAMPLE_BYTES, PipeReader, Source

DEFAULT_RATE = 16_000
_STALL_SECONDS = 5
_HEADER_BYTES = 4096
_SEND_PCM = "Send raw signed 16-bit PCM, or give the file to `twinear detect`"


class StandardInput:
    """Outlives a stall, so that no byte is lost and the channels stay in step."""

    def __init__(self, rate: int | None, channels: int | None, stop: Event, descriptor: int = 0) -> None:
        self._pipe = PipeReader(descriptor, ("No audio comes on standard input", "Check the program before it"), stop)
        self._asked = rate, channels
        self._source: Source | None = None

    def open(self) -> Source:
        if self._source is None:
            rate, channels = self._format()
            self._source = Source(
                "standard input", rate, channels, lambda: self._pipe.chunk(rate, channels, _STALL_SECONDS)
            )
        return self._source

    def _format(self) -> tuple[int, int]:
        with suppress(EOFError):
            self._pipe.fill(_HEADER_BYTES, _STALL_SECONDS)
        head = self._pipe.unread
        if not head:
            raise AudioError("Standard input is empty", "Check the program before it")
        if head.startswith((b"fLaC", b"OggS", b"ID3\x03", b"ID3\x04", b"FORM", b".snd")):
            raise AudioError("Standard input holds an audio file", _SEND_PCM)
        if not head.startswith(b"RIFF"):
            return self._asked[0] or DEFAULT_RATE, self._asked[1] or 1
        header = io.BytesIO(head)
        try:
            with wave.open(header) as wav:
                channels, width, rate, *_ = wav.getparams()
        except (wave.Error, EOFError, RuntimeError):
            width = 0
        if width != SAMPLE_BYTES:
            raise AudioError("The WAV on standard input is not plain 16-bit", _SEND_PCM)
        check_format(rate, channels)
        self._pipe.take(header.tell(), 0)
        return rate, channels

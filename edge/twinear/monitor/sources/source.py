"""What every source of live audio has in common."""

import os
import select
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

import numpy as np

from twinear.errors import TwinearError

SAMPLE_BYTES = 2
CHUNKS_PER_SECOND = 10
_STOP_CHECK_SECONDS = 0.25


class SourceError(TwinearError):
    """A microphone or stream that gives no audio now, but may later."""


@dataclass(frozen=True, eq=False)
class Chunk:
    samples: np.ndarray  # (frames, channels) int16
    lost_seconds: float = 0  # audio that the driver dropped just before


@dataclass(frozen=True)
class Source:
    name: str  # safe to log
    sample_rate: int
    channels: int
    read: Callable[[], Chunk]  # raises SourceError, or EOFError at a proper end


class PipeReader:
    """Reads a pipe with a deadline, which a buffered file cannot. Raises `stalled` at the deadline or on `stop`."""

    def __init__(self, descriptor: int, stalled: tuple[str, str], stop: Event | None) -> None:
        if sys.platform == "win32":  # its select() takes only sockets
            raise TwinearError("Live audio does not work on Windows", "Use WSL 2, or give a recording to `detect`")
        self._descriptor, self._stalled, self._stop = descriptor, stalled, stop or Event()
        self.unread = b""

    def fill(self, size: int, timeout: float, *, up_to: int = 0) -> None:
        """Waits until `size` bytes are unread."""
        deadline = time.monotonic() + timeout
        while len(self.unread) < size:
            if select.select([self._descriptor], [], [], _STOP_CHECK_SECONDS)[0]:
                if not (more := os.read(self._descriptor, max(size, up_to) - len(self.unread))):
                    raise EOFError
                self.unread += more
            elif self._stop.is_set() or time.monotonic() > deadline:
                raise SourceError(*self._stalled)

    def take(self, size: int, timeout: float) -> bytes:
        self.fill(size, timeout)
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken

    def line(self, timeout: float) -> bytes:
        return b"".join(iter(lambda: self.take(1, timeout), b"\n"))

    def chunk(self, sample_rate: int, channels: int, timeout: float) -> Chunk:
        """A tenth of a second of PCM, or up to a second if that much is waiting."""
        frame = channels * SAMPLE_BYTES
        try:
            self.fill(sample_rate // CHUNKS_PER_SECOND * frame, timeout, up_to=sample_rate * frame)
        except EOFError:
            if len(self.unread) < frame:
                raise
        return Chunk(pcm_samples(self.take(len(self.unread) // frame * frame, 0), channels))


def pcm_samples(pcm: bytes, channels: int) -> np.ndarray:
    return np.frombuffer(pcm, "<i2").reshape(-1, channels)


def is_dead(samples: np.ndarray) -> bool:
    """A muted or unwired input repeats one value, usually zero. The quietest real one has noise."""
    pcm, frame = samples.tobytes(), samples[0].nbytes
    return pcm[frame:] == pcm[:-frame]

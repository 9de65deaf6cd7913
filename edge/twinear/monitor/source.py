"""What every source of live audio has in common."""

import os
import select
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from twinear.errors import TwinearError

STALL_SECONDS = 3
SAMPLE_BYTES = 2


class SourceError(TwinearError):
    """A microphone or stream that gives no audio now, but may later."""


class SourceStalled(SourceError):
    pass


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
    """Reads a pipe with a deadline, which a buffered file cannot."""

    def __init__(self, descriptor: int, name: str, remedy: str) -> None:
        self._descriptor, self._name, self._remedy = descriptor, name, remedy
        self._unread = b""

    def take(self, size: int, timeout: float, *, up_to: int = 0) -> bytes:
        """`size` bytes, or as many multiples of it as have arrived and fit in `up_to`."""
        deadline = time.monotonic() + timeout
        while len(self._unread) < size:
            if not select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
                raise SourceStalled(f"{self._name} has stopped answering", self._remedy)
            if not (more := os.read(self._descriptor, max(size, up_to) - len(self._unread))):
                raise EOFError
            self._unread += more
        size = len(self._unread) - len(self._unread) % size
        taken, self._unread = self._unread[:size], self._unread[size:]
        return taken

    def line(self, timeout: float) -> bytes:
        return b"".join(iter(lambda: self.take(1, timeout), b"\n"))


def pcm_samples(pcm: bytes, channels: int) -> np.ndarray:
    return np.frombuffer(pcm, "<i2").reshape(-1, channels)


def is_dead(samples: np.ndarray) -> bool:
    """A muted or unwired input repeats one value, usually zero. The quietest real one has noise."""
    return bool(np.array_equal(samples[0], samples[-1]) and (samples == samples[0]).all())

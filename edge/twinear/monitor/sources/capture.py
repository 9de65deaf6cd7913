"""The thread that keeps a source open, and hands its audio over without waiting for anything."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import Condition, Event, Thread

import numpy as np

from twinear.monitor.faults import Faults
from twinear.monitor.settings import InputSettings
from twinear.monitor.sources.camera import open_stream
from twinear.monitor.sources.microphone import open_microphone
from twinear.monitor.sources.source import Source, SourceError
from twinear.monitor.sources.standard_input import StandardInput

Opener = Callable[[], AbstractContextManager[Source]]

BUFFER_SECONDS = 30
_RETRY_SECONDS = 1


@dataclass(frozen=True, eq=False)
class Block:
    samples: np.ndarray  # (frames, channels) int16
    source: Source
    start: float  # seconds into the audio, dropped audio included
    end: float
    arrived: float  # time.monotonic()


Delivery = Block | SourceError | EOFError


def opener(settings: InputSettings, model_rate: int, stop: Event) -> Opener:
    if settings.is_microphone:
        return lambda: open_microphone(settings.source, settings.rate, settings.channels, stop=stop)
    if settings.is_stream:
        return lambda: open_stream(settings.source, settings.rate or model_rate, settings.fingerprint, stop=stop)
    standard_input = StandardInput(settings.rate, settings.channels, stop)
    return lambda: nullcontext(standard_input.open())


class Capture:
    """With `lossless`, a full buffer holds the source back. That suits a pipe, which may be faster than real time."""

    def __init__(self, open_source: Opener, faults: Faults, stop: Event, *, lossless: bool) -> None:
        self._open_source, self._faults, self._stop, self._lossless = open_source, faults, stop, lossless
        self._changed = Condition()
        self._waiting: deque[Block | Exception] = deque()
        self._waiting_seconds = 0.0
        self._position = 0.0
        self._reopen = False
        self.dropped_seconds = 0.0
        self.last_arrival = time.monotonic()
        Thread(target=self._run, name="capture", daemon=True).start()

    def take(self, timeout: float) -> Delivery | None:
        """The next audio, or the reason for a break in it. The last delivery is an EOFError."""
        with self._changed:
            if not (self._waiting or self._changed.wait(timeout)):
                return None
            delivery = self._waiting.popleft()
            if isinstance(delivery, Block):
                self._waiting_seconds -= delivery.end - delivery.start
                if self._waiting_seconds < BUFFER_SECONDS / 2:
                    self._changed.notify()
        if isinstance(delivery, Block | SourceError | EOFError):
            return delivery
        raise delivery

    def reopen(self) -> None:
        self._reopen = True

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                opened = time.monotonic()
                try:
                    with self._open_source() as source:
                        self._read(source)
                except SourceError as error:
                    if not self._stop.is_set():
                        self._deliver(error)
                except OSError as error:  # such as no memory for a new process
                    self._deliver(SourceError(f"Cannot open the input: {error.strerror}", "Check the system's load"))
                self._stop.wait(_RETRY_SECONDS if time.monotonic() - opened < 3 * _RETRY_SECONDS else 0)
            self._deliver(EOFError())
        except Exception as error:  # the main thread ends the program with it
            self._deliver(error)

    def _read(self, source: Source) -> None:
        self._reopen = False
        origin, frames = self._position, 0  # whole frames are counted, so that rounding cannot add up
        while not (self._stop.is_set() or self._reopen):
            chunk = source.read()
            self.last_arrival = time.monotonic()
            if chunk.lost_seconds:
                origin += chunk.lost_seconds
                self._count_drop(chunk.lost_seconds)
            start, frames = origin + frames / source.sample_rate, frames + len(chunk.samples)
            self._position = origin + frames / source.sample_rate
            self._deliver(Block(chunk.samples, source, start, self._position, self.last_arrival))

    def _deliver(self, delivery: Block | Exception) -> None:
        with self._changed:
            if isinstance(delivery, Block):
                if self._waiting_seconds > BUFFER_SECONDS:
                    self._make_room()
                self._waiting_seconds += delivery.end - delivery.start
            self._waiting.append(delivery)
            self._changed.notify()

    def _make_room(self) -> None:
        if self._lossless:
            self._changed.wait_for(lambda: self._waiting_seconds < BUFFER_SECONDS / 2)
            return
        # All of it goes: many small gaps would leave no whole window to classify.
        self._count_drop(self._waiting_seconds)
        self._waiting = deque(each for each in self._waiting if not isinstance(each, Block))
        self._waiting_seconds = 0

    def _count_drop(self, seconds: float) -> None:
        self.dropped_seconds += seconds
        message = f"{self.dropped_seconds:.1f} s of audio dropped since the start. Lighten the load on this machine."
        self._faults.report("drops", message, lasts_seconds=60)

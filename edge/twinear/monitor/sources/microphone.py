"""Microphones, found by name and opened in a format that they have. No call here can hang."""

import ast
import importlib.util
import logging
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import IO, Any

import numpy as np

from twinear.errors import suggest
from twinear.monitor.sources.source import CHUNKS_PER_SECOND, Chunk, PipeReader, Source, SourceError, is_dead

log = logging.getLogger(__name__)

WAKE_CHUNKS = 15  # a second and a half; some microphones start with silence
_LIVE_CHUNKS = 3  # a dead input may click once as it opens
_STALL_SECONDS = 3
_START_SECONDS = 8  # a busy Pi Zero needs several to start Python and probe its devices
_PIPE_BYTES = 1 << 18  # over half a second of 48 kHz stereo, for when this process is slow to read
_RATES = (48_000, 44_100, 32_000, 16_000, 8_000)
_CHECK = "Check its cable, and that no other program holds it"
_STALLED = ("The microphone has stopped answering", _CHECK)


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    max_channels: int
    default_rate: int
    is_default: bool


@dataclass(frozen=True)
class _PortAudio:
    """A running portaudio_child.py. It can open one device."""

    requests: IO[bytes]
    replies: PipeReader
    devices: list[Device]


def list_devices() -> list[Device]:
    with _portaudio(None) as portaudio:
        return portaudio.devices


def find_device(devices: Sequence[Device], name: str) -> Device:
    """The device whose name is or holds `name`, in any case; the default one for an empty name."""
    if not devices:
        raise SourceError("There is no microphone", "Plug one in, and check that no other program holds it")
    if not name:
        return max(devices, key=lambda device: device.is_default)
    partial = [device for device in devices if name.casefold() in device.name.casefold()]
    matches = [device for device in partial if len(device.name) == len(name)] or partial
    if not matches:
        # The name is not quoted, since it may be a mistyped camera address with its password.
        raise SourceError("No free microphone has the input's name", suggest(name, (each.name for each in devices)))
    if len(matches) > 1:
        names = ", ".join(repr(device.name) for device in matches)
        raise SourceError(f"Several microphones match {name!r}", f"Choose one of {names}")
    return matches[0]


@contextmanager
def open_microphone(
    name: str = "", rate: int | None = None, channels: int | None = None, *, stop: Event | None = None
) -> Iterator[Source]:
    """Each `read()` gives a tenth of a second, or raises SourceError within a few seconds.

    With no name, a dead default gives way to a live sound card: a Jetson's default input may be wired to nothing.
    """
    with _portaudio(stop) as portaudio:
        chosen = find_device(portaudio.devices, name)
        others = [] if name else _other_cards(portaudio.devices, chosen)
        if source := (_open_if_live if others else _open)(portaudio, name, rate, channels):
            yield source
            return
    for other in others:
        if stop and stop.is_set():
            raise SourceError(*_STALLED)
        with _portaudio(stop) as portaudio:
            if source := _open_if_live(portaudio, other, rate, channels):
                log.info("The default input %r gives no sound, so %r is used", chosen.name, other)
                yield source
                return
    with _portaudio(stop) as portaudio:  # none is live, so the caller reports what is wrong with the default
        yield _open(portaudio, name, rate, channels)


def _other_cards(devices: Sequence[Device], default: Device) -> list[str]:
    """The first input of each other ALSA card, USB first. A Jetson's own card has twenty, too many to wait for."""
    by_card: dict[str, str] = {}
    for device in (default, *devices):
        if card := re.search(r"\((?:plug)?hw:(\d+),\d+\)$", device.name):
            by_card.setdefault(card[1], device.name)
    return sorted((name for name in by_card.values() if name != default.name), key=lambda name: "USB" not in name)


def _open_if_live(portaudio: _PortAudio, name: str, rate: int | None, channels: int | None) -> Source | None:
    with suppress(SourceError, EOFError, BrokenPipeError):
        source, live_chunks = _open(portaudio, name, rate, channels), 0
        for _ in range(WAKE_CHUNKS + _LIVE_CHUNKS):
            live_chunks += not is_dead(source.read().samples)
            if live_chunks == _LIVE_CHUNKS:
                return source
    return None


def _open(portaudio: _PortAudio, name: str, rate: int | None, channels: int | None) -> Source:
    device = find_device(portaudio.devices, name)
    formats = " ".join(f"{each} {count}" for each, count in _formats(device, rate, channels))
    portaudio.requests.write(f"{device.index} {formats}\n".encode())
    if isinstance(reply := _reply(portaudio.replies), str):
        remedy = "Leave out the rate and channels" if rate or channels else _CHECK
        raise SourceError(f"Cannot open the microphone {device.name!r}: {reply}", remedy)
    opened_rate, opened_channels = reply
    chunk_bytes = (1 + opened_rate // CHUNKS_PER_SECOND * opened_channels) * np.float32().nbytes

    def read() -> Chunk:
        try:
            values = np.frombuffer(portaudio.replies.take(chunk_bytes, _STALL_SECONDS), np.float32)
        except EOFError:  # the child ends when a read fails, as on unplugging
            raise SourceError(*_STALLED) from None
        samples = np.rint(values[1:] * 32768).clip(-32768, 32767).astype(np.int16)
        return Chunk(samples.reshape(-1, opened_channels), lost_seconds=float(values[0]))

    return Source(device.name, opened_rate, opened_channels, read)


def _reply(replies: PipeReader) -> Any:
    return ast.literal_eval(replies.line(_START_SECONDS).decode())


def _formats(device: Device, rate: int | None, channels: int | None) -> list[tuple[int, int]]:
    # A stereo input may have its capsule on either side. More channels mean an array or a sound server, whose
    # first channel is the mix.
    counts = [channels] if channels else [2, 1] if device.max_channels == 2 else [1, 2, device.max_channels]
    rates = [rate] if rate else [*_RATES, device.default_rate]
    return list(dict.fromkeys((each, count) for each in rates for count in counts))


@contextmanager
def _portaudio(stop: Event | None) -> Iterator[_PortAudio]:
    found = importlib.util.find_spec("pyaudio")
    if found is None or found.origin is None:
        raise ModuleNotFoundError(name="pyaudio")
    # Without `site` the child is smaller, so it is told where PyAudio is. Version 0.2.11 is one file, not a package.
    folder = Path(found.origin).parents[1 if found.submodule_search_locations else 0]
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("portaudio_child.py"))]
    command += [str(folder), str(CHUNKS_PER_SECOND)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True, pipesize=_PIPE_BYTES
    ) as child:
        assert child.stdin is not None and child.stdout is not None
        try:
            replies = PipeReader(child.stdout.fileno(), _STALLED, stop)
            yield _PortAudio(child.stdin, replies, [Device(*fields) for fields in _reply(replies)])
        except (EOFError, BrokenPipeError):
            raise SourceError("PortAudio has failed", "Check that libportaudio2 is installed") from None
        finally:
            child.kill()

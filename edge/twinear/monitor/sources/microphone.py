"""Microphones, found by name and opened in a format that they have. No call here can hang."""

import ast
import importlib.util
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any

from twinear.errors import suggest
from twinear.monitor.sources.source import (
    CHUNKS_PER_SECOND,
    SAMPLE_BYTES,
    Chunk,
    PipeReader,
    Source,
    SourceError,
    pcm_samples,
)

_STALL_SECONDS = 3
_START_SECONDS = 8  # a busy Pi Zero needs several to start Python and probe its devices
_RATES = (48_000, 44_100, 32_000, 16_000, 8_000)
_CHECK = "Check its cable, and that no other program holds it"


@dataclass(frozen=True)
class Device:
    index: int
    name: str
    max_channels: int
    default_rate: int
    is_default: bool


def list_devices() -> list[Device]:
    with _portaudio(None) as (_, _, devices):
        return devices


def find_device(devices: Sequence[Device], name: str) -> Device:
    """The device whose name is or holds `name`, in any case; the default one for an empty name."""
    if not devices:
        raise SourceError("There is no microphone", "Plug one in, and check that no other program holds it")
    if not name:
        return max(devices, key=lambda device: device.is_default)
    partial = [device for device in devices if name.casefold() in device.name.casefold()]
    matches = [device for device in partial if len(device.name) == len(name)] or partial
    if not matches:
        raise SourceError(f"No free microphone is named {name!r}", suggest(name, (each.name for each in devices)))
    if len(matches) > 1:
        names = ", ".join(repr(device.name) for device in matches)
        raise SourceError(f"Several microphones match {name!r}", f"Choose one of {names}")
    return matches[0]


@contextmanager
def open_microphone(
    name: str = "", rate: int | None = None, channels: int | None = None, *, stop: Event | None = None
) -> Iterator[Source]:
    """Each `read()` gives a tenth of a second, or raises SourceError within a few seconds."""
    with _portaudio(stop) as (child, pipe, devices):
        device = find_device(devices, name)
        formats = " ".join(f"{each} {count}" for each, count in _formats(device, rate, channels))
        assert child.stdin is not None
        child.stdin.write(f"{device.index} {formats}\n".encode())
        if isinstance(answer := _answer(pipe), str):
            remedy = "Leave out the rate and channels" if rate or channels else _CHECK
            raise SourceError(f"Cannot open the microphone {device.name!r}: {answer}", remedy)
        opened_rate, opened_channels = answer
        frames = opened_rate // CHUNKS_PER_SECOND
        last_read = time.monotonic()

        def read() -> Chunk:
            nonlocal last_read
            content = pipe.take(1 + frames * opened_channels * SAMPLE_BYTES, _STALL_SECONDS)
            waited, last_read = time.monotonic() - last_read, time.monotonic()
            # PortAudio says that it dropped audio but not how much, so the wait stands in for that.
            lost = max(waited - 1 / CHUNKS_PER_SECOND, 1 / CHUNKS_PER_SECOND) if content[0] else 0
            return Chunk(pcm_samples(content[1:], opened_channels), lost)

        yield Source(device.name, opened_rate, opened_channels, read)


def _answer(pipe: PipeReader) -> Any:
    return ast.literal_eval(pipe.line(_START_SECONDS).decode())


def _formats(device: Device, rate: int | None, channels: int | None) -> list[tuple[int, int]]:
    # A stereo input may have its capsule on either side. More channels mean an array or a sound server, whose
    # first channel is the mix.
    counts = [channels] if channels else [2, 1] if device.max_channels == 2 else [1, 2, device.max_channels]
    rates = [rate] if rate else [*_RATES, device.default_rate]
    return list(dict.fromkeys((each, count) for each in rates for count in counts))


@contextmanager
def _portaudio(stop: Event | None) -> Iterator[tuple["subprocess.Popen[bytes]", PipeReader, list[Device]]]:
    found = importlib.util.find_spec("pyaudio")
    if found is None or found.origin is None:
        raise ModuleNotFoundError(name="pyaudio")
    # Without `site` the child is smaller, so it is told where PyAudio is.
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("portaudio_child.py"))]
    command += [str(Path(found.origin).parents[1]), str(CHUNKS_PER_SECOND)]
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as child:
        assert child.stdout is not None
        pipe = PipeReader(child.stdout.fileno(), ("The microphone has stopped answering", _CHECK), stop)
        try:
            yield child, pipe, [Device(*fields) for fields in _answer(pipe)]
        except (EOFError, BrokenPipeError):
            raise SourceError("PortAudio has failed", "Check that libportaudio2 is installed") from None
        finally:
            child.kill()

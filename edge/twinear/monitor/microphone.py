"""Microphones, found by name and opened in a format that they have. No call here can hang."""

import importlib.util
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from twinear.errors import suggest
from twinear.monitor import portaudio_child
from twinear.monitor.source import SAMPLE_BYTES, STALL_SECONDS, Chunk, PipeReader, Source, SourceError, pcm_samples

_START_SECONDS = 15  # a busy Pi Zero needs several to start Python and probe its devices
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
    with _portaudio() as (_, _, devices):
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
def open_microphone(name: str = "", rate: int | None = None, channels: int | None = None) -> Iterator[Source]:
    """Each `read()` gives a tenth of a second, or raises SourceError within STALL_SECONDS."""
    with _portaudio() as (child, pipe, devices):
        device = find_device(devices, name)
        assert child.stdin is not None
        child.stdin.write(json.dumps([device.index, _formats(device, rate, channels)]).encode() + b"\n")
        opened = json.loads(pipe.line(_START_SECONDS))
        if "error" in opened:
            remedy = "Leave out the rate and channels" if rate or channels else _CHECK
            raise SourceError(f"Cannot open the microphone {device.name!r}: {opened['error']}", remedy)
        frames = opened["rate"] // portaudio_child.BLOCKS_PER_SECOND
        last_read = time.monotonic()

        def read() -> Chunk:
            nonlocal last_read
            try:
                block = pipe.take(1 + frames * opened["channels"] * SAMPLE_BYTES, STALL_SECONDS)
            except EOFError:
                raise SourceError("The microphone's driver has failed", _CHECK) from None
            waited, last_read = time.monotonic() - last_read, time.monotonic()
            # PortAudio says that it dropped audio but not how much, so the wait stands in for that.
            block_seconds = frames / opened["rate"]
            lost = max(waited - block_seconds, block_seconds) if block[0] else 0
            return Chunk(pcm_samples(block[1:], opened["channels"]), lost)

        yield Source(device.name, opened["rate"], opened["channels"], read)


def _formats(device: Device, rate: int | None, channels: int | None) -> list[tuple[int, int]]:
    # A stereo input may have its capsule on either side. More channels mean an array or a sound server, whose
    # first channel is the mix.
    counts = [channels] if channels else [2, 1] if device.max_channels == 2 else [1, 2, device.max_channels]
    rates = [rate] if rate else [*_RATES, device.default_rate]
    return list(dict.fromkeys((each, count) for each in rates for count in counts))


@contextmanager
def _portaudio() -> Iterator[tuple["subprocess.Popen[bytes]", PipeReader, list[Device]]]:
    found = importlib.util.find_spec("pyaudio")
    if found is None or found.origin is None:
        raise ModuleNotFoundError(name="pyaudio")
    # Without `site` the child is a third smaller, so it is told where PyAudio is.
    command = [sys.executable, "-I", "-S", portaudio_child.__file__, str(Path(found.origin).parents[1])]
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as child:
        assert child.stdout is not None
        pipe = PipeReader(child.stdout.fileno(), "The microphone", _CHECK)
        try:
            yield child, pipe, [Device(*fields) for fields in json.loads(pipe.line(_START_SECONDS))]
        except (EOFError, BrokenPipeError):
            raise SourceError("PortAudio cannot start", "Check that `python -c 'import pyaudio'` works") from None
        finally:
            child.kill()

"""The clips that `detect` cuts from recordings. They share the monitor's folder, so nothing there is ever deleted."""

import hashlib
import logging
import os
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from twinear.audio.decoding import open_audio
from twinear.common.files import check_writable
from twinear.errors import TwinearError
from twinear.events.tracker import Event
from twinear.monitor.outputs.clips import clip_span, spare_bytes, wav_bytes, write_wav
from twinear.monitor.outputs.home_assistant import class_key
from twinear.monitor.settings import Settings

_STEM_BYTES = 100
_OTHERWISE = "or give --no-clips"


def is_clip(path: Path) -> bool:
    return re.fullmatch(r".*_\d+\.\ds_.*_[\da-f]{12}-[\da-f-]+\.wav", path.name) is not None


class FileClips:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._folder = settings, Path(settings.clips.folder)
        check_writable(self._folder, folder=True, remedy=f"Change clips.folder, {_OTHERWISE}")
        self._sizes = {path: path.stat().st_size for path in self._folder.glob("*.wav") if path.is_file()}
        self._used = sum(self._sizes.values())
        self.saved: dict[str, Path] = {}  # by event id

    def save(self, recording: Path, events: Sequence[Event]) -> None:
        """Reads the recording once more. The same command gives the same names again."""
        if not events or recording.resolve().parent == self._folder.resolve():  # a clip already
            return
        if not recording.is_file():
            raise TwinearError(f"{recording} cannot be read a second time", f"Save it as a file, {_OTHERWISE}")
        stem = os.fsencode(recording.stem)[:_STEM_BYTES].decode(errors="ignore").lstrip(".")
        origin = hashlib.sha256(os.fsencode(recording.resolve())).hexdigest()[:12]  # folders may share file names
        with closing(_cut(recording, events, self._settings.clips.max_seconds)) as clips:
            for event, parts, rate in clips:
                name = f"{stem}_{event.start:.1f}s_{class_key(event.label)}_{origin}-{event.id}.wav"
                self._write(self._folder / name, parts, rate)
                self.saved[event.id] = self._folder / name

    def _write(self, path: Path, parts: list[np.ndarray], rate: int) -> None:
        size = wav_bytes(parts)
        used = self._used + size - self._sizes.get(path, 0)
        if used > self._settings.clips.max_mb * 1e6:
            raise TwinearError(f"{self._folder} has reached clips.max_mb", f"Raise that, {_OTHERWISE}")
        if size > spare_bytes(self._folder, self._settings.log):
            raise TwinearError(f"The disk of {self._folder} is nearly full", f"Free some space, {_OTHERWISE}")
        write_wav(path, parts, rate)
        self._used, self._sizes[path] = used, size


def _cut(
    path: Path, events: Sequence[Event], max_seconds: float
) -> Generator[tuple[Event, list[np.ndarray], int], None, None]:
    """Each event's int16 audio and its sample rate, in one pass that holds only the clips in progress."""
    with _without_warnings(), open_audio(path) as recording:
        rate, position = recording.sample_rate, 0
        spans = {
            event: [round(seconds * rate) for seconds in clip_span(event.start, event.end, max_seconds)]
            for event in events
        }
        ahead = sorted(events, key=lambda event: event.start, reverse=True)
        cutting: dict[Event, list[np.ndarray]] = {}
        for block in recording.blocks:
            while ahead and spans[ahead[-1]][0] < position + len(block):
                cutting[ahead.pop()] = []
            for event in list(cutting):
                first, stop = (frame - position for frame in spans[event])
                cutting[event].append(np.rint(block[max(0, first) : stop] * 32768).clip(-32768, 32767).astype("<i2"))
                if stop <= len(block):
                    yield event, cutting.pop(event), rate
            if not (ahead or cutting):
                return
            position += len(block)
        yield from ((event, parts, rate) for event, parts in cutting.items())


@contextmanager
def _without_warnings() -> Iterator[None]:
    """The first reading has given them."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)

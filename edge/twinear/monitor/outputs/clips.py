"""The audio around each event, saved on request and within a cap."""

import re
import wave
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twinear.common.files import atomic_path
from twinear.monitor.faults import Faults
from twinear.monitor.messages import EventRecord, Record
from twinear.monitor.outputs.home_assistant import class_key
from twinear.monitor.outputs.worker import Worker
from twinear.monitor.settings import ClipSettings
from twinear.monitor.sources.capture import Block
from twinear.monitor.sources.source import SAMPLE_BYTES

_MARGIN_SECONDS = 1  # before and after the sound
_LATE_SECONDS = 4  # an event is announced after it began
_OWN_NAME = re.compile(r"(\.partial-\d+-)?\d{8}T\d{6}Z_.*_[\da-f]{12}-\d+\.wav")  # no other file is ever deleted
_WAV_HEADER_BYTES = 44


@dataclass(frozen=True, eq=False)
class _Clip:
    name: str
    parts: list[np.ndarray]
    sample_rate: int


def write_wav(path: Path, parts: list[np.ndarray], sample_rate: int) -> None:
    """`parts` are (frames, channels) int16."""
    with atomic_path(path) as partial, partial.open("wb") as file, wave.open(file, "wb") as wav:
        wav.setparams((parts[0].shape[1], SAMPLE_BYTES, sample_rate, sum(map(len, parts)), "NONE", ""))
        for part in parts:
            wav.writeframesraw(part.tobytes())


class ClipSaver:
    def __init__(self, settings: ClipSettings, min_event_seconds: float, faults: Faults) -> None:
        self._folder, self._max_bytes, self._max_seconds = (
            Path(settings.folder),
            settings.max_mb * 1e6,
            settings.max_seconds,
        )
        self._kept_seconds = max(settings.max_seconds, min_event_seconds + _LATE_SECONDS) + 1
        self._faults = faults
        self._blocks: deque[Block] = deque()
        self._wanted: dict[str, tuple[str, float, float]] = {}  # by event id: the file's name, from and until
        own = [path for path in self._folder.glob("*.wav") if _OWN_NAME.fullmatch(path.name)]
        self._sizes = {path.name: path.stat().st_size for path in sorted(own, key=lambda path: path.stat().st_mtime)}
        self._worker = Worker("clips", self._save, faults, limit=16)

    def feed(self, block: Block) -> None:
        if self._blocks and self._blocks[-1].source is not block.source:
            self.flush()
        self._blocks.append(block)
        self._cut([event_id for event_id, (_, _, until) in self._wanted.items() if until <= block.end])
        while self._blocks[0].end < block.end - self._kept_seconds:
            self._blocks.popleft()

    def send(self, record: Record) -> None:
        if not isinstance(record, EventRecord):
            return
        if record.type == "start":
            time = re.sub("[-:]", "", record.time[:19])
            begin = record.start - min(_MARGIN_SECONDS, self._max_seconds / 4)
            name = f"{time}Z_{class_key(record.label)}_{record.id}.wav"
            self._wanted[record.id] = name, begin, begin + self._max_seconds
        elif record.id in self._wanted:
            name, begin, until = self._wanted[record.id]
            self._wanted[record.id] = name, begin, min(until, record.end + _MARGIN_SECONDS)

    def flush(self) -> None:
        self._cut(list(self._wanted))
        self._blocks.clear()

    def close(self) -> None:
        self.flush()
        self._worker.close(timeout=5)

    def _cut(self, event_ids: Iterable[str]) -> None:
        for event_id in event_ids:
            name, begin, until = self._wanted.pop(event_id)
            if blocks := [block for block in self._blocks if block.end > begin and block.start < until]:
                rate = blocks[0].source.sample_rate
                parts = [
                    block.samples[max(0, round((begin - block.start) * rate)) : round((until - block.start) * rate)]
                    for block in blocks
                ]
                self._worker.wait(0.1, down_to=8)  # piped audio can outrun the disk
                self._worker.add(_Clip(name, parts, rate))

    def _save(self, clips: list[_Clip]) -> None:
        for clip in clips:
            if clip.name in self._sizes:  # saved before a later one failed
                continue
            size = _WAV_HEADER_BYTES + sum(part.nbytes for part in clip.parts)
            if size > self._max_bytes:
                self._faults.report("clip size", "A clip is over clips.max_mb. Raise that.", lasts_seconds=600)
                continue
            while sum(self._sizes.values()) + size > self._max_bytes:
                oldest = next(iter(self._sizes))
                (self._folder / oldest).unlink(missing_ok=True)
                del self._sizes[oldest]
            write_wav(self._folder / clip.name, clip.parts, clip.sample_rate)
            self._sizes[clip.name] = size

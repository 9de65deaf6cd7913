"""Reaches the audio that a header does not own up to: recorders lose power, and pipes cannot seek back."""

import io
import os
import shutil
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

_UNKNOWN_LENGTH = b"\xff\xff\xff\xff"
_MAX_CHUNKS = 1000


def find_stale_length(file: BinaryIO) -> int | None:
    """The offset of the data chunk's length field, if that length is wrong."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(12)
    if head[:4] != b"RIFF" or head[8:] != b"WAVE":
        return None
    for _ in range(_MAX_CHUNKS):
        header = file.read(8)
        if len(header) < 8:
            break
        name, length = struct.unpack("<4sI", header)
        start = file.tell()
        if name == b"data":
            # Writers disagree on whether odd lengths are padded.
            honest = any(_ends_here(file, end, size) for end in (start + length, start + length + length % 2))
            return None if honest else start - 4
        file.seek(length + length % 2, io.SEEK_CUR)
    return None


def _ends_here(file: BinaryIO, position: int, size: int) -> bool:
    """Whether the file ends at `position` or goes on with metadata."""
    file.seek(position)
    header = file.read(8)
    if len(header) < 8:
        return position <= size
    name, length = struct.unpack("<4sI", header)
    is_chunk = all(32 <= byte < 127 for byte in name) and position + 8 + length <= size + 1
    return is_chunk or name.startswith(b"ID3") or (name.startswith(b"TAG") and size - position == 128)


class OpenEndedWav(io.FileIO):
    """The file as it would read with its data length marked unknown, which libsndfile reads to the end."""

    def __init__(self, path: Path, length_offset: int) -> None:
        super().__init__(path)
        self._length_offset = length_offset

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for index, byte in enumerate(_UNKNOWN_LENGTH, self._length_offset - start):
            if 0 <= index < count:
                buffer[index : index + 1] = bytes([byte])
        return count


def unmeasured_mp3_start(file: BinaryIO) -> int | None:
    """Where an MP3's frames begin, if no header states its length."""
    start = file.seek(0)
    while (head := file.read(64)).startswith(b"ID3"):
        start = file.seek(start + 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1])))
    is_mp3 = len(head) == 64 and head[0] == 0xFF and head[1] & 0xE0 == 0xE0 and head[1] & 0x06 != 0
    return start if is_mp3 and not (b"Xing" in head or b"Info" in head) else None


@contextmanager
def piped(path: Path, start: int) -> Iterator[int]:
    """A pipe of a file's bytes. On a file, libsndfile would guess an MP3's length from one frame and stop there."""
    reading, writing = os.pipe()

    def pour(file: BinaryIO) -> None:
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            shutil.copyfileobj(file, pipe)

    with path.open("rb") as file:
        file.seek(start)
        pourer = threading.Thread(target=pour, args=(file,), daemon=True)
        pourer.start()
        try:
            yield reading
        finally:
            os.close(reading)
            pourer.join()

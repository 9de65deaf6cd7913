"""Shows libsndfile a file as it should have been written, leaving the file alone."""

import io
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO


class Reheaded(io.FileIO):
    """The file with `header` in place of its first `replaced` bytes."""

    def __init__(self, path: Path, header: bytes, replaced: int) -> None:
        super().__init__(path)
        self._header, self._shift, self._position = header, replaced - len(header), 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += super().seek(0, io.SEEK_END) - self._shift
        self._position = max(0, offset + self._position * (whence == io.SEEK_CUR))
        return self._position

    def readinto(self, buffer: Any) -> int:
        space = memoryview(buffer)
        head = self._header[self._position : self._position + len(space)]
        space[: len(head)] = head
        super().seek(max(0, self._position + len(head) + self._shift))
        count = len(head) + (super().readinto(space[len(head) :]) or 0)
        self._position += count
        return count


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

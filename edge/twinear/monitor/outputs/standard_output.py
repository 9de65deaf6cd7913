"""Standard output, whose reader may be slow, stuck or gone."""

import os
import select
from collections.abc import Callable
from dataclasses import dataclass
from threading import Event

from twinear.common.formatting import counted
from twinear.errors import TwinearError
from twinear.monitor.faults import Faults
from twinear.monitor.messages import Loss, Record
from twinear.monitor.outputs.worker import Worker

_MOST_LINES = 2000
_STALL_SECONDS = 5


@dataclass
class _Text:
    content: bytes
    written: int = 0  # bytes, so that a second try repeats nothing


class StandardOutput:
    def __init__(self, faults: Faults, on_gone: Callable[[], None] | None = None) -> None:
        self._faults, self._on_gone, self._gone = faults, on_gone, False
        self.worker = Worker(
            "output",
            self._write,
            faults,
            limit=_MOST_LINES,
            stall_seconds=_STALL_SECONDS,
            stall_remedy="Check the program that reads standard output",
        )

    def write(self, text: str) -> None:
        if not self._gone:
            self.worker.add(_Text(text.encode(errors="backslashreplace")))

    def close(self) -> list[str]:
        """The lines that could not be printed whole."""
        waiting = self.worker.close(timeout=2)
        return [text.content.decode().rstrip("\n") for text in waiting if text.written < len(text.content)]

    def _write(self, texts: list[_Text]) -> None:
        try:
            for text in texts:
                while text.written < len(text.content) and not self._gone:
                    select.select([], [1], [])  # the descriptor may have been left non-blocking
                    text.written += os.write(1, text.content[text.written :])
        except (BrokenPipeError, ConnectionError):
            self._gone = True
            if self._on_gone:
                self._on_gone()
            else:
                self._faults.report("reader", "Nothing reads standard output any more. The other outputs go on.")
        except OSError as error:
            raise TwinearError(f"Cannot print: {error.strerror}", "Check free space") from error


class LinePrinter:
    """With `wait_until`, closing waits for a slow reader until that is set."""

    def __init__(
        self, out: StandardOutput, as_line: Callable[[Record], str], *, with_status: bool, wait_until: Event | None
    ) -> None:
        self._out, self._as_line, self._wait_until = out, as_line, wait_until
        self._types = ("start", "event", "level", "health") if with_status else ("start", "event")

    def send(self, record: Record) -> None:
        if record.type in self._types:
            self._out.write(self._as_line(record) + "\n")

    def wait_for_room(self, timeout: float) -> bool:
        return self._out.worker.wait(timeout, down_to=_MOST_LINES // 2)

    def close(self) -> Loss | None:
        while self._wait_until and not self._wait_until.is_set() and not self._out.worker.wait(0.25):
            pass
        lines = self._out.close()
        if not (count := len(lines) + self._out.worker.left_out):
            return None
        return Loss(f"{counted(count, 'line')} could not be printed", "Check where standard output leads", lines)

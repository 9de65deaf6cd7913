"""Standard output, whose reader may be slow, stuck or gone."""

import os
import select
from collections.abc import Callable
from threading import Event

from twinear.errors import TwinearError
from twinear.monitor.faults import Faults
from twinear.monitor.messages import Record
from twinear.monitor.outputs.worker import Worker

_MOST_LINES = 2000


class StandardOutput:
    def __init__(self, faults: Faults, on_gone: Callable[[], None] | None = None) -> None:
        self._faults, self._on_gone, self._gone = faults, on_gone, False
        self.worker = Worker("output", self._write, faults, limit=_MOST_LINES)

    def write(self, text: str) -> None:
        if not self._gone:
            self.worker.add(bytearray(text.encode(errors="backslashreplace")))

    def _write(self, texts: list[bytearray]) -> None:
        try:
            for text in texts:
                while text and not self._gone:
                    select.select([], [1], [])  # the descriptor may have been left non-blocking
                    del text[: os.write(1, text)]  # so that a second try repeats nothing
        except (BrokenPipeError, ConnectionError):
            self._gone = True
            if self._on_gone:
                self._on_gone()
            else:
                self._faults.report("reader", "Nothing reads standard output any more. The other outputs go on.")
        except OSError as error:
            raise TwinearError(f"Cannot print: {error.strerror}", "Check free space") from error


class LinePrinter:
    """With `wait_until`, it waits for a slow reader until that is set, and leaves nothing out."""

    def __init__(
        self, out: StandardOutput, as_line: Callable[[Record], str], *, with_status: bool, wait_until: Event | None
    ) -> None:
        self._out, self._as_line, self._wait_until = out, as_line, wait_until
        self._types = ("start", "event", "level", "health") if with_status else ("start", "event")

    def send(self, record: Record) -> None:
        if record.type in self._types:
            self._wait(down_to=_MOST_LINES - 1)
            self._out.write(self._as_line(record) + "\n")

    def close(self) -> None:
        self._wait(down_to=0)
        self._out.worker.close(timeout=2)

    def _wait(self, down_to: int) -> None:
        stop = self._wait_until
        while stop and not stop.is_set() and not self._out.worker.wait(0.25, down_to=down_to):
            pass

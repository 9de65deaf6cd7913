"""The current faults. Any thread reports them, and the main thread logs each once."""

import logging
import math
import select
import time
from collections import defaultdict, deque
from threading import Lock

from twinear.errors import printable

log = logging.getLogger(__name__)

_MOST_REPORTS, _PER_SECONDS = 10, 600  # of one part, so that a loose cable cannot flood the journal


class Faults:
    def __init__(self) -> None:
        self._lock = Lock()
        self._current: dict[str, tuple[str, float, float]] = {}  # by part: the message, and from when until when
        self._logged: dict[str, bool] = {}  # by part: whether to log its end too
        self._report_times: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_MOST_REPORTS))

    def report(self, part: str, message: object, *, lasts_seconds: float = math.inf, after_seconds: float = 0) -> None:
        """The fault shows until it is cleared. For a momentary one, such as dropped audio, give `lasts_seconds`.

        Before a call that may hang, give `after_seconds`, and clear the fault when the call returns.
        """
        shows = time.monotonic() + after_seconds
        with self._lock:
            self._current[part] = printable(str(message)), shows, shows + lasts_seconds

    def clear(self, part: str) -> None:
        with self._lock:
            self._current.pop(part, None)

    def current(self) -> dict[str, str]:
        return {part: message for part, (message, _) in self._showing().items()}

    def log_changes(self) -> None:
        faults, now = self._showing(), time.monotonic()
        for part in sorted(faults.keys() ^ self._logged.keys()):
            if _is_stderr_full():  # as after `2>&1` into a stalled reader; writing would stop the monitor
                return
            times = self._report_times[part]
            if len(times) == _MOST_REPORTS and now - times[0] < _PER_SECONDS:
                continue
            times.append(now)
            if part in faults:
                message, expiry = faults[part]
                log.warning("%s: %s", part, message)
                self._logged[part] = expiry == math.inf
            elif self._logged.pop(part):
                log.info("%s: working again", part)

    def _showing(self) -> dict[str, tuple[str, float]]:
        now = time.monotonic()
        with self._lock:
            return {part: (text, until) for part, (text, since, until) in self._current.items() if since <= now < until}


def _is_stderr_full() -> bool:
    try:
        return not select.select([], [2], [], 0)[1]
    except OSError:  # it is closed
        return False

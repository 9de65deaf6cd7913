"""Wall-clock time on a board whose clock may be set at any moment. Durations never use it."""

import time

from twinear.monitor.faults import Faults

_JUMP_SECONDS = 1


class WallClock:
    def __init__(self, faults: Faults) -> None:
        self._faults = faults
        self._offset = time.time() - time.monotonic()

    def at(self, monotonic: float) -> float:
        """The Unix time of a past moment, by the clock as it is set now."""
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        jump = wall - before - self._offset
        if abs(jump) > _JUMP_SECONDS + after - before:  # a pause between the readings is no jump
            self._offset += jump
            message = f"The clock jumped by {jump:+.0f} s. Times from now on follow the new setting."
            self._faults.report("clock", message, lasts_seconds=60)
        return monotonic + self._offset

"""A thread for an output that may be slow or failing, behind a bounded queue."""

from collections import deque
from collections.abc import Callable
from threading import Condition, Thread
from typing import Generic, TypeVar

from twinear.errors import TwinearError
from twinear.monitor.faults import Faults

T = TypeVar("T")
RETRY_SECONDS = 2


class Worker(Generic[T]):
    """Calls `work` with all that is waiting. If that raises, the same jobs come again later."""

    def __init__(
        self,
        part: str,
        work: Callable[[list[T]], None],
        faults: Faults,
        *,
        limit: int,
        stall_seconds: float = 30,
        stall_remedy: str = "Check the disk",
    ) -> None:
        self._stall_seconds, self._stall_message = stall_seconds, f"Over {stall_seconds:g} s behind. {stall_remedy}."
        self._part, self._work, self._faults, self._limit = part, work, faults, limit
        self._changed = Condition()
        self._jobs: deque[T] = deque()
        self._failing = self._closing = False
        self.left_out = 0
        self._thread = Thread(target=self._run, name=part, daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> int:
        return len(self._jobs)

    def add(self, job: T) -> None:
        with self._changed:
            if len(self._jobs) < self._limit:
                self._jobs.append(job)
                self._changed.notify_all()
                return
        self.left_out += 1
        message = f"Too far behind; {self.left_out} left out since the start."
        self._faults.report(f"{self._part} backlog", message, lasts_seconds=60)

    def wait(self, timeout: float, *, down_to: int = 0) -> bool:
        """Waits until the jobs are done or have failed, and says whether that happened in time."""
        with self._changed:
            return self._changed.wait_for(lambda: len(self._jobs) <= down_to or self._failing, timeout)

    def close(self, timeout: float) -> list[T]:
        """Makes a last try, and returns the jobs that are not done."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(timeout)
        with self._changed:
            return list(self._jobs)

    def _run(self) -> None:
        while True:
            with self._changed:
                if self._failing:
                    self._changed.wait_for(lambda: self._closing, RETRY_SECONDS)
                self._changed.wait_for(lambda: self._jobs or self._closing)
                jobs, last_try = list(self._jobs), self._closing
            done = not jobs or self._attempt(jobs)
            with self._changed:
                self._failing = not done
                for _ in jobs if done else ():
                    self._jobs.popleft()
                self._changed.notify_all()
            if last_try:
                return

    def _attempt(self, jobs: list[T]) -> bool:
        stall = f"{self._part} stalled"
        self._faults.report(stall, self._stall_message, after_seconds=self._stall_seconds)
        try:
            self._work(jobs)
        except Exception as error:  # even a bug must show as a fault, where a dead thread would not
            self._faults.report(self._part, error if isinstance(error, TwinearError) else repr(error))
            return False
        finally:
            self._faults.clear(stall)
        self._faults.clear(self._part)
        return True

"""Native libraries write notices straight to file descriptor 2, whatever the log settings."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def muted_stderr(*, despite_threads: bool = False) -> Iterator[None]:
    """Does nothing while other threads run: they share the descriptor, and their messages would be lost."""
    if threading.active_count() > 1 and not despite_threads:
        yield
        return
    with open(os.devnull, "wb") as nowhere:
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)

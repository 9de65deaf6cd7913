"""Native libraries write notices straight to file descriptor 2, whatever the log settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

_redirecting = RLock()


@contextmanager
def muted_stderr() -> Iterator[None]:
    with _redirecting, open(os.devnull, "wb") as nowhere:
        saved = os.dup(2)
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)

"""Writing files so that a crash leaves the old content or the new, never a part."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinear.errors import TwinearError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write to, with the same suffix, which replaces `path` on success."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TwinearError(
            f"Cannot write {path}: {error.strerror or error}", "Free some space or choose another place"
        ) from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")

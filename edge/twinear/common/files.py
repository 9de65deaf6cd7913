"""Writing files safely: check an output before the work starts, then write it whole or not at all."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from twinear.errors import TwinearError

_HEAD_BYTES = 1024


class FileKind(NamedTuple):
    """What a command writes. It may replace only a file of the same kind, judged by content."""

    name: str  # with its article, as in "a model file"
    matches: Callable[[Path], bool]
    suffixes: tuple[str, ...] = ()  # the endings allowed, where the name decides the format


def starts_with(pattern: bytes) -> Callable[[Path], bool]:
    """A test of a file's first bytes against a regular expression, for `FileKind.matches`."""

    def matches(path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

    return matches


# A zip file has the name of its first member at byte 30.
MODEL_FILE = FileKind("a model file", starts_with(rb"PK\x03\x04.{26}manifest\.json"))
ARRAYS_FILE = FileKind("a .npz file", starts_with(rb"PK\x03\x04.{26}[\w./-]+\.npy"))
PLOT_FILE = FileKind("a plot", starts_with(rb"\x89PNG|%PDF|<\?xml.*<svg"), (".png", ".svg", ".pdf"))


def check_output(path: Path, kind: FileKind, inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuses a path that cannot be written, is one of the inputs, or holds a file of another kind."""
    if os.path.exists(path):
        if any(given and os.path.exists(given) and os.path.samefile(given, path) for given in inputs):
            raise TwinearError(f"{path} is an input of this command", "Choose another name for the output")
        if not (path.is_file() and (path.stat().st_size == 0 or kind.matches(path))):
            raise TwinearError(
                f"{path} exists and is not {kind.name}, so it is not replaced", "Choose another name for the output"
            )
    if kind.suffixes and path.suffix.lower() not in kind.suffixes:
        raise TwinearError(f"Cannot write {kind.name} to {path}", f"End its name with {', '.join(kind.suffixes)}")
    check_writable(path)


def check_writable(path: Path, *, folder: bool = False, remedy: str = "Choose another place") -> None:
    """Refuses a path where a file, or with `folder` a folder of files, cannot be written. Creates nothing."""
    exists = os.path.exists(path)
    places = path.absolute().parents
    holder = path if exists and folder else next((place for place in places if os.path.lexists(place)), path)
    if exists and not folder and path.is_dir():
        problem = "it is a folder"
    elif not holder.is_dir():
        problem = f"{holder} is not a folder"
    elif not os.access(holder, os.W_OK | os.X_OK) or (exists and not os.access(path, os.W_OK)):
        problem = "permission denied"
    else:
        return
    raise TwinearError(f"Cannot write {path}: {problem}", remedy)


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

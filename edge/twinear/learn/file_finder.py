"""Finds the files that a table lists, even if it was written on another system or gives only their names."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath, PureWindowsPath

from twinear.audio.finding import find_audio
from twinear.errors import TwinearError

_Parts = tuple[str, ...]


def find_files(written: Sequence[str], root: Path, audio: Sequence[Path] | None = None) -> list[Path]:
    """A path for each entry. A missing file keeps its written path, so that reading it reports it.

    `audio` is the audio below `root`, if the caller has listed it already.
    """
    given = [PurePosixPath(text.replace("\\", "/")) for text in written]
    paths = [root / path for path in given]
    exists = list(map(os.path.isfile, paths))
    if all(exists):
        return paths
    # By the whole path after a "/", and by each ending of it; all with and without the file's suffix.
    index: dict[_Parts, list[Path]] = defaultdict(list)
    for path in find_audio(root) if audio is None else audio:
        for parts in {_folded(form.relative_to(root).parts) for form in (path, path.with_suffix(""))}:
            index[("/", *parts)].append(path)
            for start in range(len(parts)):
                index[parts[start:]].append(path)

    absolute = [bool(PureWindowsPath(text).anchor) for text in written]
    for kind in (False, True):
        rows = [row for row in range(len(given)) if absolute[row] == kind]
        wanted = [_folded(given[row].parts) for row in rows]
        for row, found in zip(rows, _look_up(wanted, index, any(exists[row] for row in rows)), strict=False):
            if len(found) > 1 and not exists[row]:
                raise TwinearError(f"{written[row]!r} could be {found[0]} or {found[1]}", "Give its full path")
            if found and not exists[row]:
                paths[row] = found[0]
    return paths


def _look_up(wanted: Sequence[_Parts], index: dict[_Parts, list[Path]], in_place: bool) -> list[list[Path]]:
    """Reads all rows in one way, the strictest that finds any, so that a missing file never takes another's place.

    The ways: from the root, in any subfolder, and from the root without leading folders that all rows share.
    """
    if in_place:
        return [index.get(("/", *parts), []) for parts in wanted]
    levels = zip(*(parts[:-1] for parts in wanted), strict=False)
    shared_folders = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    for start, dropped in [(("/",), 0), ((), 0), *((("/",), count + 1) for count in range(shared_folders))]:
        if any(found := [index.get((*start, *parts[dropped:]), []) for parts in wanted]):
            return found
    return []


def _folded(parts: _Parts) -> _Parts:
    return tuple(unicodedata.normalize("NFC", part).casefold() for part in parts)

"""Reads a CSV of files and labels as people and spreadsheets save one."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePosixPath

from twinear.audio.finding import AUDIO_SUFFIXES, find_audio
from twinear.errors import TwinearError

MAX_TABLE_BYTES = 256 << 20
_HEADER_SEARCH_LINES = 50
# Each column's names, most telling first, without case, spaces or punctuation.
_COLUMNS = {
    "file": ("file", "filename", "path", "filepath", "slicefilename", "fname", "audio", "clip"),
    "label": ("label", "class", "category", "classname"),
    "fold": ("fold",),
    "recording": ("recording", "recordingid", "fsid", "srcfile"),
}


@dataclass(frozen=True)
class Row:
    path: Path
    label: str
    fold: str | None
    recording: str


def read_label_table(table: Path, root: Path) -> list[Row]:
    """Files are looked for below `root`. One that is not there keeps its path, to be reported with the rest."""
    lines = _read_lines(table)
    header_line, separator, columns = _find_header(table, lines)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    finder, rows = _FileFinder(root), []
    try:
        header = next(reader)
        for cells in reader:
            cell = {name: cells[index].strip() if index < len(cells) else "" for name, index in columns.items()}
            if not (cell["file"] or cell["label"]) or cells == header:
                continue
            where = f"{table}, line {header_line + reader.line_num}"
            if any(extra.strip() for extra in cells[len(header) :]):
                raise TwinearError(f"{where} has more cells than the header", "Quote names that hold the separator")
            for name in ("file", "label"):
                if not cell[name] or "\0" in cell[name]:
                    raise TwinearError(f"{where} has no {name}", "Fill it in or delete the row")
            fold, recording = (_plain_number(cell.get(name, "")) for name in ("fold", "recording"))
            rows.append(Row(finder.find(cell["file"], where), cell["label"], fold or None, recording))
    except csv.Error as error:
        raise TwinearError(f"{table}, line {header_line + reader.line_num}: {error}", "Check its quotes") from error
    if not rows:
        raise TwinearError(f"{table} lists no files", "Add a row for each clip under the header")
    return rows


def _read_lines(table: Path) -> list[str]:
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise TwinearError(f"{table} is over {MAX_TABLE_BYTES >> 20} MB", "Give a CSV of files and labels")
        return io.StringIO(table.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        raise TwinearError(f"{table} is not UTF-8 text", "Save it as 'CSV UTF-8'") from error
    except OSError as error:
        raise TwinearError(f"Cannot read {table}: {error.strerror}", "Check the path") from error


def _find_header(table: Path, lines: list[str]) -> tuple[int, str, dict[str, int]]:
    for number, line in enumerate(islice(lines, _HEADER_SEARCH_LINES)):
        for separator in ",;\t|":
            names = [re.sub(r"[\W_]", "", cell).lower() for cell in line.split(separator)]
            columns = {}
            for column, aliases in _COLUMNS.items():
                if name := next((alias for alias in aliases if alias in names), None):
                    if names.count(name) > 1:
                        raise TwinearError(f"{table} has two columns named {name!r}", "Rename or delete one")
                    columns[column] = names.index(name)
            if {"file", "label"} <= columns.keys():
                return number, separator, columns
    raise TwinearError(
        f"{table} has no header with the columns 'file' and 'label'",
        "Add one; 'fold' and 'recording' are optional",
    )


def _plain_number(text: str) -> str:
    """Spreadsheets turn 1 into 1.0 or 01."""
    return match[1] if (match := re.fullmatch(r"0*(\d+)([.,]0+)?", text)) else text


class _FileFinder:
    """Finds a file whose path was written on another system, or is only its name."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for path in find_audio(self._root):
            index[_folded(path.stem)].append(path)
        return index

    def find(self, written: str, where: str) -> Path:
        given = PurePosixPath(written.replace("\\", "/"))
        if os.path.isfile(direct := self._root / given):
            return direct
        if given.suffix.lower() in AUDIO_SUFFIXES:
            named = [path for path in self._by_stem.get(_folded(given.stem), []) if _same_end(path, given, 1)]
        else:
            named = self._by_stem.get(_folded(given.name), [])
        # Folders must agree as far as both go, so that a missing cat/1.wav never becomes dog/1.wav.
        found = [
            path
            for path in named
            if _same_end(path.parent, given.parent, min(len(path.relative_to(self._root).parts), len(given.parts)) - 1)
        ]
        if len(found) > 1:
            raise TwinearError(f"{where}: {written!r} could be {found[0]} or {found[1]}", "Give its full path")
        return found[0] if found else direct


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _same_end(first: Path, second: PurePosixPath, parts: int) -> bool:
    return all(_folded(first.parts[-back]) == _folded(second.parts[-back]) for back in range(1, parts + 1))

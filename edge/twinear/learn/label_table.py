"""Reads a CSV of files and labels as people and spreadsheets save one."""

import csv
import io
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from twinear.audio.finding import is_hidden
from twinear.errors import TwinearError, printable

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 256 << 20
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")  # a workbook is not read, but must not be overlooked
_LABELS_NAME = re.compile("label|annotation", re.IGNORECASE)
_HEADER_SEARCH_LINES = 50
# Each column's names, most telling first, without case, spaces or punctuation.
_COLUMNS = {
    "file": ("file", "filename", "path", "filepath", "slicefilename", "fname", "audio", "clip"),
    "label": ("label", "class", "category", "classname"),
    "fold": ("fold",),
    "recording": ("recording", "recordingid", "fsid", "srcfile"),
    "confidence": ("confidence",),
}


@dataclass(frozen=True)
class Row:
    file: str  # as written
    label: str
    fold: str | None
    recording: str


def find_label_table(folder: Path, audio: Sequence[Path]) -> Path | None:
    """The table of labels in a folder, if it has one. `audio` is the audio below the folder."""
    has_class_folders = len({path.relative_to(folder).parts[0] for path in audio if path.parent != folder}) > 1
    tables, faults = [], []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() not in _TABLE_SUFFIXES or is_hidden(path.name) or not path.is_file():
            continue
        try:
            _, _, columns = _find_header(path, _read_lines(path))
        except TwinearError as error:
            faults.append((path, error))
            continue
        if "confidence" in columns:  # as `classify --csv` and `detect --csv` write
            log.warning("%s holds a model's answers, so it is not read as labels", printable(str(path)))
        else:
            tables.append(path)
    if len(tables) > 1:
        raise TwinearError(
            f"{folder} has several tables of labels: {', '.join(path.name for path in tables)}",
            "Give the one to use in place of the folder",
        )
    for path, fault in faults:
        # Going on would turn folders such as monday/ and tuesday/ into classes.
        if not tables and (_LABELS_NAME.search(path.stem) or not has_class_folders):
            raise fault
        log.warning("Not read as labels: %s", printable(fault.cause))
    return tables[0] if tables else None


def read_label_table(table: Path) -> list[Row]:
    lines = _read_lines(table)
    header_line, separator, columns = _find_header(table, lines)
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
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
            rows.append(Row(cell["file"], cell["label"], fold or None, recording))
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

"""Reads a CSV of files, labels and times as people and spreadsheets save one."""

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
from twinear.learn.marks import parse_seconds, parse_times

log = logging.getLogger(__name__)

MAX_TABLE_BYTES = 256 << 20
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")  # a workbook is not read, but must not be overlooked
_LABELS_NAME = re.compile("label|annotation", re.IGNORECASE)
_HEADER_SEARCH_LINES = 50
_STARTS, _ENDS = (
    tuple(word + ending for word in words for ending in ("", "s", "time", "times"))
    for words in (("start", "onset", "begin"), ("end", "stop"))
)
_LIKE_A_START = re.compile("start|onset|begin")
# Each column's names, most telling first, without case, spaces or punctuation.
_COLUMNS = {
    "file": ("file", "filename", "path", "filepath", "slicefilename", "fname", "audio", "clip"),
    "label": ("label", "class", "category", "classname", "eventlabel", "labels"),
    "start": (*_STARTS, "startsec", "startseconds", "offset", "offsets"),
    "end": (*_ENDS, "endsec", "endseconds", "offset", "offsets"),
    "duration": ("duration", "durations", "durationsec", "durationseconds"),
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
    times: tuple[float, float] | None  # None for the whole file
    where: str  # the table and line, for errors


def find_label_table(folder: Path, audio: Sequence[Path], *, has_tracks: bool = False) -> Path | None:
    """The table of labels in a folder, if it has one. `audio` is the audio below the folder."""
    has_class_folders = len({path.relative_to(folder).parts[0] for path in audio if path.parent != folder}) > 1
    tables, faults = [], []
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() not in _TABLE_SUFFIXES or is_hidden(path.name) or not path.is_file():
            continue
        try:
            _, _, columns = _find_header(path, read_lines(path))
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
        if not (tables or has_tracks) and (_LABELS_NAME.search(path.stem) or not has_class_folders):
            raise fault
        log.warning("Not read as labels: %s", printable(fault.cause))
    return tables[0] if tables else None


def read_label_table(table: Path) -> list[Row]:
    lines = read_lines(table)
    header_line, separator, columns = _find_header(table, lines)
    columns = _with_checked_times(table, lines[header_line].split(separator), columns)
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
            several = column_key(header[columns["label"]]) == "labels"
            for label in re.findall(r"[^,;|\s][^,;|]*", cell["label"]) if several else [cell["label"]]:
                rows.append(Row(cell["file"], label, fold or None, recording, _times(cell, where), where))
    except csv.Error as error:
        raise TwinearError(f"{table}, line {header_line + reader.line_num}: {error}", "Check its quotes") from error
    if not rows:
        raise TwinearError(f"{table} lists no files", "Add a row for each clip under the header")
    return rows


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _with_checked_times(table: Path, header: Sequence[str], columns: dict[str, int]) -> dict[str, int]:
    """Times that cannot be read are an error, or the model would learn the whole file."""
    names = list(map(column_key, header))
    untimed = {name: index for name, index in columns.items() if name not in ("start", "end", "duration")}
    if {"slicefilename", "fsid"} & set(names):  # UrbanSound8K's times say where each clip was cut from
        return untimed
    if columns.get("start") == columns.get("end"):  # neither, or only `offset`, which is a start beside a duration
        columns = {name: index for name, index in columns.items() if name != "end"}
    if "start" in columns and columns.keys() & {"end", "duration"}:
        return columns
    if unclear := [index for index, name in enumerate(names) if _LIKE_A_START.match(name) or name in _ENDS]:
        raise TwinearError(
            f"{table} has the column {header[unclear[0]].strip()!r}, but not both 'start' and 'end'",
            "Give both, in seconds, or rename it to label whole files",
        )
    return untimed


def _times(cell: dict[str, str], where: str) -> tuple[float, float] | None:
    if not (cell.get("start") or cell.get("end")):
        return None
    if "end" in cell:
        return parse_times(cell["start"], cell["end"], where)
    start = parse_seconds(cell["start"], where)
    return parse_times(cell["start"], str(start + parse_seconds(cell["duration"], where)), where)


def read_lines(table: Path) -> list[str]:
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise TwinearError(f"{table} is over {MAX_TABLE_BYTES >> 20} MB", "Give a CSV of files and labels")
        return io.StringIO(table.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError as error:
        encoding = "UTF-8" if table.suffix.lower() == ".txt" else "'CSV UTF-8'"
        raise TwinearError(f"{table} is not UTF-8 text", f"Save it as {encoding}") from error
    except OSError as error:
        raise TwinearError(f"Cannot read {table}: {error.strerror}", "Check the path") from error


def _find_header(table: Path, lines: list[str]) -> tuple[int, str, dict[str, int]]:
    for number, line in enumerate(islice(lines, _HEADER_SEARCH_LINES)):
        for separator in ",;\t|":
            names = list(map(column_key, line.split(separator)))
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
        "Add one; 'start', 'end', 'fold' and 'recording' are optional",
    )


def _plain_number(text: str) -> str:
    """Spreadsheets turn 1 into 1.0 or 01."""
    return match[1] if (match := re.fullmatch(r"0*(\d+)([.,]0+)?", text)) else text

"""Reads Audacity label tracks and Raven selection tables, and finds the recording that each belongs to."""

import csv
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from twinear.audio.decoding import open_audio
from twinear.errors import TwinearError, printable
from twinear.learn.file_finder import find_files
from twinear.learn.label_table import column_key, read_lines
from twinear.learn.marks import Mark, is_time, parse_seconds, parse_times

log = logging.getLogger(__name__)

Marks = dict[Path, list[Mark]]  # by recording
_HEAD_BYTES = 4096
_RAVEN_HEADER = re.compile(r"begin.?time", re.IGNORECASE)
# Editors turn tabs into spaces. Only times with decimals count then, since transcripts have lines of whole numbers.
_AUDACITY_LINE = re.compile(r'^ *"?-?\d[\d.,:e+-]*"? *\t *"?-?\d|^ *\d+[.,]\d+[ ;,]+\d+[.,]\d+', re.MULTILINE)
_NAME_ENDING = re.compile(r"(\.[^\W\d][^.]*(\.\d+)?|[ _-]+(labels?|label track|annotations?|selections?|marks))$")
_AUDACITYS_OWN_NAME = re.compile(r"labels?( track)?( ?\d+)?")
# Raven's users name the column of labels themselves. The most telling come first.
_ANNOTATIONS = (
    *("label", "class", "species", "commonname", "speciescode", "annotation", "annotations"),
    *("category", "soundtype", "calltype", "sound", "call", "type", "tags", "tag"),
)
_NOT_ANNOTATIONS = re.compile(r"selection|view|channel|(begin|end) .*|notes?|comments?|.*\(.*\)|", re.IGNORECASE)


def is_track(path: Path) -> bool:
    """By its content, so that notes and transcripts beside the audio are left alone."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff").replace("\r", "\n")
    return not head.strip() or bool(_RAVEN_HEADER.search(head) or _AUDACITY_LINE.search(head))


def read_tracks(tracks: Sequence[Path], root: Path, audio: Sequence[Path]) -> Marks:
    """Several tracks of one recording add up. An empty one says that nothing happens in its recording."""
    by_name = defaultdict(list)
    for path in audio:
        for name in {_folded(path.stem), _folded(path.name)}:
            by_name[name].append(path)
    marks: Marks = {}
    for track in tracks:
        lines = read_lines(track)
        header = next((number for number, line in enumerate(lines[:50]) if _RAVEN_HEADER.search(line)), None)
        entries = list(_audacity(track, lines) if header is None else _raven(track, lines, header))
        if any(file for file, _, _ in entries):
            for path, mark in _in_named_files(entries, root, audio):
                marks.setdefault(path, []).append(mark)
        elif recordings := _recordings_of(track, by_name, audio):
            for path in recordings:
                marks.setdefault(path, []).extend(mark for _, mark, _ in entries)
        elif entries:
            log.warning("%s", printable(f"Left out {track}: no recording has its name"))
    return marks


def duration(path: Path) -> float:
    """Counted, since headers can be wrong."""
    with open_audio(path) as recording:
        return sum(map(len, recording.blocks)) / recording.sample_rate


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _recordings_of(track: Path, by_name: dict[str, list[Path]], audio: Sequence[Path]) -> list[Path]:
    """yard.txt, yard.wav.txt, yard_labels.txt and yard.Table.1.selections.txt all belong to yard.wav."""
    name = _folded(track.stem)
    while name not in by_name and (shorter := _NAME_ENDING.sub("", name)) != name:
        name = shorter
    found = by_name.get(name, [])
    if not found and _AUDACITYS_OWN_NAME.fullmatch(name):
        found = [path for path in audio if path.parent == track.parent]
    found = [path for path in found if path.parent == track.parent] or found
    if len({path.with_suffix("") for path in found}) > 1:
        raise TwinearError(
            f"{track} could belong to {found[0]} or {found[-1]}", "Put it beside its recording, under the same name"
        )
    return found


_Entry = tuple[str, Mark, str]  # with the files in which the mark begins and ends, if the track names them


def _audacity(track: Path, lines: Sequence[str]) -> Iterator[_Entry]:
    started = False
    for number, line in enumerate(lines, 1):
        text, where = line.strip(), f"{track}, line {number}"
        # A line that starts with a backslash gives the frequencies of the label above it.
        if not text.strip(";,") or text.lstrip('"').startswith("\\"):
            continue
        separator = r"\t" if "\t" in text else ";" if ";" in text else r" +" if re.match(r"\S*\d +\S", text) else ","
        start, end, label = (_unquoted(cell) for cell in [*re.split(separator, text, maxsplit=2), "", ""][:3])
        if not (started := started or is_time(start) or (is_time(end) and bool(label))):
            continue  # a title or a header
        times = parse_times(start, end, where)
        if not label:
            raise TwinearError(f"{where} has no label", "Type the sound's name into that label, or delete it")
        yield "", Mark(label, *times, where), ""


def _unquoted(cell: str) -> str:
    """A spreadsheet may have saved the track."""
    cell = cell.replace("\0", "").strip()
    return cell[1:-1].replace('""', '"').strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _raven(track: Path, lines: Sequence[str], header_line: int) -> Iterator[_Entry]:
    """A selection has a row for each view, and Raven may annotate only one of them."""
    separator = max("\t;,", key=lines[header_line].count)
    try:
        header, *rows = ([cell.strip() for cell in row] for row in csv.reader(lines[header_line:], delimiter=separator))
    except csv.Error as error:
        raise TwinearError(f"{track}: {error}", "Check its quotes") from error
    keys = list(map(column_key, header))
    table = {
        f"{track}, line {number}": defaultdict(str, zip(keys, row, strict=False))
        for number, row in enumerate(rows, header_line + 2)
        if any(row) and row != header
    }
    if not table:
        return
    column = _annotation_column(track, header, list(table.values()))
    labels = {(row["selection"], row["begintimes"]): row[column] for row in table.values() if row[column]}
    files = {row["beginpath"] or row["beginfile"] for row in table.values()}
    if len(files) > 1 and "fileoffsets" not in keys:
        raise TwinearError(
            f"{track} covers several files", "In Raven, add the measurement 'File Offset' and save again"
        )
    for where, row in table.items():
        if not (label := row[column] or labels.get((row["selection"], row["begintimes"]))):
            raise TwinearError(f"{where} has no label", "Annotate that selection, or delete it")
        start, end = parse_times(row["begintimes"] or row["begintime"], row["endtimes"] or row["endtime"], where)
        file, last_file = row["beginpath"] or row["beginfile"], row["endpath"] or row["endfile"]
        if row["fileoffsets"]:  # Begin Time counts from the start of the whole sequence of files
            offset = parse_seconds(row["fileoffsets"], where)
            if not file and abs(offset - start) > 0.01:
                raise TwinearError(f"{track} covers several files", "In Raven, add the measurement 'Begin File'")
            start, end = offset, offset + end - start
        if "" in files and len(files) > 1 and not file:
            raise TwinearError(f"{where} names no file", "Fill it in or delete the row")
        yield file, Mark(label, start, end, where), last_file


def _annotation_column(track: Path, header: Sequence[str], rows: Sequence[dict[str, str]]) -> str:
    def has_words(key: str) -> bool:
        return any(re.search(r"[^\W\d]", row[key]) for row in rows)

    if usual := next((key for key in _ANNOTATIONS if any(row[key] for row in rows)), None):
        return usual
    own = [name for name in header if not _NOT_ANNOTATIONS.fullmatch(name) and has_words(column_key(name))]
    if len(own) != 1:
        cause = f"has several columns that could hold labels: {', '.join(own)}" if own else "has no column of labels"
        raise TwinearError(f"{track} {cause}", "Put the sounds' names in a column named 'Annotation'")
    return column_key(own[0])


def _in_named_files(entries: Sequence[_Entry], root: Path, audio: Sequence[Path]) -> Iterator[tuple[Path, Mark]]:
    names = list({name: None for first, _, last in entries for name in (first, last) if name})
    paths = dict(zip(names, find_files(names, root, audio), strict=True))
    for first, mark, last in entries:
        yield paths[first], mark
        runs_on = last and paths[last].name != paths[first].name and paths[first].is_file()
        if runs_on and (rest := mark.end - duration(paths[first])) > 0:
            yield paths[last], replace(mark, start=0.0, end=rest)

"""When a recording began, from its metadata or its name. A file's own dates are never used: copying changes them."""

import logging
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from pathlib import Path

from twinear.errors import TwinearError, printable
from twinear.history.times import in_zone, parse_iso, parse_zone

log = logging.getLogger(__name__)

_EARLIEST_YEAR = 1990  # a recorder whose clock was never set starts in 1970 or 1980
_SLACK = timedelta(minutes=1)
_MOST_CHUNKS, _MOST_BYTES = 1000, 1 << 20
_WANTED = (b"guan", b"LIST", b"bext", b"ds64")
_BEXT_TIME = slice(320, 338)  # OriginationDate and OriginationTime of EBU Tech 3285
_IN_NAME = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_T$ ]| at )?(\d\d)[-_.:h]?(\d\d)[-_.:m]?(\d\d)(?!\d)"
    r"(?:\s?(?P<half>[AP]M)(?![a-z]))?(?P<zone>(?:Z|[_ ]?UTC)(?![a-z+-])|(?:[_ ]?UTC[+-]\d+|\+\d{4})(?!\d))?",
    re.IGNORECASE,
)
_IN_BEXT = re.compile(rb"(\d{4})\D(\d\d)\D(\d\d)(\d\d)\D(\d\d)\D(\d\d)")
_IN_GUANO = re.compile(rb"^\s*Timestamp\s*:([^\n\0]+)", re.MULTILINE)
_IN_AUDIOMOTH = re.compile(rb"Recorded at (\d\d:\d\d:\d\d \d\d/\d\d/\d{4}) \((UTC[-+:\d]*)\)")


class StartTimes:
    """A time that states its offset is taken as it is. Any other is read in `zone`, or else in this machine's."""

    def __init__(self, zone: tzinfo | None, given: str | None = None, *, prefer_name: bool = False) -> None:
        self._zone, self._prefer_name = zone, prefer_name
        self._given = None if given is None else _parse_given(given)
        self._said: set[str] = set()

    def of(self, path: Path) -> datetime:
        named, stated = _from_name(path), next(_from_metadata(path), None)
        moment = self._given or ((named or stated) if self._prefer_name else (stated or named))
        if moment is None:
            raise TwinearError(
                f"{path}: when did it begin? Neither its metadata nor its name says",
                "Give --start-time, or name it like 20260601_225950.wav",
            )
        if named and moment is stated and not moment.tzinfo and abs(moment - named.replace(tzinfo=None)) > _SLACK:
            self._say_once(
                "conflict",
                f"{path}: its metadata says {moment}, which is used, but its name says {named}. "
                "If names are right, give --time-from-name --replace.",
            )
        return moment if moment.tzinfo else self._in_zone(moment, path)

    def _in_zone(self, moment: datetime, path: Path) -> datetime:
        first, second = (moment.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        if first != second:
            raise TwinearError(
                f"{path}: {moment} {'came twice' if first < second else 'was skipped'}, as the clocks changed",
                "Give the recorder's offset, such as --timezone +02:00",
            )
        start = in_zone(moment, self._zone)
        if self._zone is None and self._given is None:
            self._say_once(
                "zone",
                f"Times that state no zone are read in this machine's ({start:%Z}). "
                "If the recorder kept another, give --timezone ZONE --replace.",
            )
        return start

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", printable(message))


def _parse_given(text: str) -> datetime:
    with suppress(ValueError):
        if ":" in text and _EARLIEST_YEAR <= (moment := parse_iso(text)).year < 3000:
            return moment
    raise TwinearError(f"{text!r} is not a date with a time", "Write it like '2026-06-01 22:59:50'")


def _from_name(path: Path) -> datetime | None:
    """The first, since a name with two gives the start and then the end."""
    for match in _IN_NAME.finditer(path.stem):
        year, month, day, hour, minute, second = map(int, match.groups()[:6])
        if match["half"]:
            hour = hour % 12 + 12 * (match["half"].upper() == "PM")
        with suppress(ValueError, TwinearError):
            zone = parse_zone(match["zone"].strip("_ ")) if match["zone"] else None
            if year >= _EARLIEST_YEAR:
                return datetime(year, month, day, hour, minute, second, tzinfo=zone)
    return None


def _from_metadata(path: Path) -> Iterator[datetime]:
    """GUANO, an AudioMoth's comment, then bext, which has no place for a zone."""
    chunks = _chunks(path)
    for read, name in (_guano_time, b"guan"), (_audiomoth_time, b"LIST"), (_bext_time, b"bext"):
        with suppress(ValueError, TwinearError):
            if (moment := read(chunks.get(name, b""))) and _EARLIEST_YEAR <= moment.year < 3000:
                yield moment


def _guano_time(chunk: bytes) -> datetime | None:
    match = _IN_GUANO.search(chunk)
    return parse_iso(match[1].decode()) if match and b":" in match[1] else None


def _audiomoth_time(chunk: bytes) -> datetime | None:
    if match := _IN_AUDIOMOTH.search(chunk):
        return datetime.strptime(match[1].decode(), "%H:%M:%S %d/%m/%Y").replace(tzinfo=parse_zone(match[2].decode()))
    return None


def _bext_time(chunk: bytes) -> datetime | None:
    match = _IN_BEXT.fullmatch(chunk[_BEXT_TIME])
    return datetime.strptime(b" ".join(match.groups()).decode(), "%Y %m %d %H %M %S") if match else None


def _chunks(path: Path) -> dict[bytes, bytes]:
    """The metadata of a WAV file, from before and after its samples."""
    chunks: dict[bytes, bytes] = {}
    with path.open("rb") as file:
        head = file.read(12)
        if head[:4] not in (b"RIFF", b"RF64", b"BW64") or head[8:] != b"WAVE":
            return chunks
        for _ in range(_MOST_CHUNKS):
            if len(header := file.read(8)) < 8:
                break
            (name, length), start = struct.unpack("<4sI", header), file.tell()
            if name == b"data" and b"ds64" in chunks:
                length = min(int.from_bytes(chunks[b"ds64"][8:16], "little"), path.stat().st_size)
            elif name in _WANTED and length + sum(map(len, chunks.values())) < _MOST_BYTES:
                chunks[name] = chunks.get(name, b"") + file.read(length)
            file.seek(start + length)
            if length % 2 and file.read(1) != b"\0":  # writers disagree on whether odd lengths are padded
                file.seek(start + length)
    return chunks

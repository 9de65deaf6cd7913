"""Finds the audio that a header does not own up to: recorders lose power, pipes cannot seek back, files get joined."""

import io
import struct
from typing import BinaryIO, NamedTuple

from twinear.errors import AudioError

_LARGEST_LENGTH = 0xFFFFFFFF
_MAX_CHUNKS = 1000
_MAX_METADATA_BYTES = 16 << 20  # so that samples are hardly ever mistaken for a chunk's header
_LONGEST_OGG_PAGE = 65_307
_OGG_PAGE, _OGG_END_FLAG = b"OggS\0", 4


class Repair(NamedTuple):
    header: bytes
    replaced: int  # bytes at the start of the file


class Mp3(NamedTuple):
    start: int  # of the frames
    stop: int | None  # where a header says that they end


def has_chunks(head: bytes) -> bool:
    """Whether a file that starts so is WAV, RF64 or AIFF."""
    return head[:4] + head[8:12] in (b"RIFFWAVE", b"RF64WAVE", b"FORMAIFF", b"FORMAIFC")


def repair(file: BinaryIO, head: bytes) -> Repair | None:
    """A header that takes in all the samples of a file with chunks, if its own has the wrong length."""
    size, layout = file.seek(0, io.SEEK_END), struct.Struct(">4sI" if head.startswith(b"FORM") else "<4sI")
    place, formats, long_length = 12, b"", None
    for _ in range(_MAX_CHUNKS):
        file.seek(place)
        if len(header := file.read(layout.size)) < layout.size:
            break
        (name, length), start = layout.unpack(header), place + layout.size
        if name in (b"data", b"SSND"):
            length = length if long_length is None else long_length
            # Writers disagree on whether odd lengths are padded.
            if any(_ends_here(file, start + length + pad, size, layout) for pad in {0, length % 2}):
                return None
            return Repair(_header(head, formats, size - start), start)
        if name in (b"fmt ", b"COMM") and length < _MAX_METADATA_BYTES:
            formats = header + file.read(length + length % 2)
        elif name == b"ds64":
            long_length = int.from_bytes(file.read(16)[8:], "little")
        place = start + length + length % 2
    return None


def _ends_here(file: BinaryIO, position: int, size: int, layout: struct.Struct) -> bool:
    """Whether the file ends at `position` or goes on with metadata."""
    if position + layout.size > size:
        return position <= size
    file.seek(position)
    name, length = layout.unpack(file.read(layout.size))
    fits = length <= size + 1 - position - layout.size
    is_chunk = fits and is_metadata(name, length)
    return is_chunk or name.startswith(b"ID3") or (name.startswith(b"TAG") and size - position == 128)


def is_metadata(name: bytes, length: int) -> bool:
    """Whether this can be the header of a chunk that follows the samples."""
    return length <= _MAX_METADATA_BYTES and all(32 <= byte < 127 for byte in name)


def _header(head: bytes, formats: bytes, length: int) -> bytes:
    whole = len(formats) + length + 12
    if head.startswith(b"FORM"):
        if whole > _LARGEST_LENGTH:
            raise AudioError("an AIFF file cannot hold over 4 GB", "Record as WAV or FLAC")
        return struct.pack(">4sI4s", b"FORM", whole, head[8:12]) + formats + struct.pack(">4sI", b"SSND", length)
    if whole <= _LARGEST_LENGTH:
        return struct.pack("<4sI4s", b"RIFF", whole, b"WAVE") + formats + struct.pack("<4sI", b"data", length)
    # Seven hours of CD audio overflow a WAV's lengths. RF64 keeps them in a chunk of 64-bit numbers.
    sizes = struct.pack("<4sI4s4sIQQQI", b"RF64", _LARGEST_LENGTH, b"WAVE", b"ds64", 28, whole + 36, length, 0, 0)
    return sizes + formats + struct.pack("<4sI", b"data", _LARGEST_LENGTH)


def find_mp3(file: BinaryIO) -> Mp3 | None:
    start = file.seek(0)
    while (head := file.read(64)).startswith(b"ID3"):
        start = file.seek(start + 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1])))
    if len(head) < 64 or not _starts_mp3_frame(head):
        return None
    if (tag := max(head.find(b"Xing"), head.find(b"Info"))) < 0:
        return Mp3(start, None)
    return Mp3(start, start + int.from_bytes(head[tag + 12 : tag + 16], "big"))  # after the flags and the frame count


def _starts_mp3_frame(head: bytes) -> bool:
    return len(head) > 1 and head[0] == 0xFF and head[1] & 0xE0 == 0xE0 and head[1] & 0x06 != 0


def is_joined(file: BinaryIO, head: bytes, mp3: Mp3 | None) -> bool:
    """Whether another recording follows the first, where libsndfile would stop: saved radio streams do this."""
    if mp3 and mp3.stop:
        file.seek(mp3.stop)
        following = file.read(132)
        following = following[128:] if following.startswith(b"TAG") else following
        return following.startswith(b"ID3") or _starts_mp3_frame(following)
    if head.startswith(_OGG_PAGE):  # each page names its stream
        last_page = _ogg_tail(file).rpartition(_OGG_PAGE)[2]
        return len(last_page) >= 13 and last_page[9:13] != head[14:18]
    return False


def is_cut_off(file: BinaryIO, head: bytes) -> bool:
    """For the formats in which libsndfile takes whatever is there for the whole: Ogg, AU, W64 and CAF."""
    if head.startswith(_OGG_PAGE):
        return _lacks_last_ogg_page(file)
    stated = 0  # a file written to a pipe states the largest number that it can
    if head.startswith(b".snd") and head[8:12] != b"\xff" * 4:
        stated = int.from_bytes(head[4:8], "big") + int.from_bytes(head[8:12], "big")
    elif head.startswith(b"riff"):
        stated = int.from_bytes(head[16:24], "little")
    elif head.startswith(b"caff") and (data := head.find(b"data")) > 0:
        stated = data + 12 + int.from_bytes(head[data + 4 : data + 12], "big")
    return file.seek(0, io.SEEK_END) < stated < 1 << 48


def lacks_ogg_pages(file: BinaryIO, head: bytes) -> bool:
    """Whether pages are missing or damaged before the end, which libsndfile would close up. Pages are numbered."""
    if not head.startswith(_OGG_PAGE):
        return False
    place = 0
    latest: dict[bytes, int] = {}
    while file.seek(place) == place and len(page := file.read(27 + 255)) >= 27:
        serial, number = page[14:18], int.from_bytes(page[18:22], "little")
        if not page.startswith(_OGG_PAGE):
            return file.seek(0, io.SEEK_END) - place > _LONGEST_OGG_PAGE  # less may be a tag
        # A saved radio stream has its headers, which hold no sound, and then joins in at any page.
        if number != latest.get(serial, number - 1) + 1:
            return True
        if any(page[6:14]):
            latest[serial] = number
        place += 27 + page[26] + sum(page[27 : 27 + page[26]])
    return False


def _lacks_last_ogg_page(file: BinaryIO) -> bool:
    """Ogg states no length, but flags its last page."""
    page = _ogg_tail(file).rpartition(_OGG_PAGE)[2]  # from its flags on
    if len(page) < 22 or not page[0] & _OGG_END_FLAG:
        return True
    segments = page[21]
    return len(page) < 22 + segments + sum(page[22 : 22 + segments])


def _ogg_tail(file: BinaryIO) -> bytes:
    file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST_OGG_PAGE))
    return file.read()

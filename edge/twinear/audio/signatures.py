"""Tells an encoded file from raw PCM by its first bytes."""

import re

HEAD_BYTES = 4096  # enough for every test here

# These are compiled on first use, which most commands never come to.
_MAGIC = (
    rb"(?s)RIF[FX]|RF64|BW64|riff\x2e\x91|FORM|\.snd|caff|fLaC|OggS|ID3[\x02-\x04]\0|wvpk|MAC |TTA1|#!AMR|NIST_1A"
    rb"|Creative Voice|\x1a\x45\xdf\xa3|FLV\x01|\x30\x26\xb2\x75\x8e\x66|DHAV|nut/mul|\x06\x0e\x2b\x34\x02\x05"
    rb"|....(?:ftyp|styp|moov|moof|mdat|wide)"
)
_PROGRAM_STREAM = rb"(?s)\0\0\x01\xba.{8,17}\0\0\x01[\xbb-\xef]"
_FRAME_SYNC = rb"(?=\xff[\xe2-\xfd]|\x0b\x77)"
_FRAMES_IN_A_ROW = 3
_MPEG_RATES = 44_100, 48_000, 32_000
_LAYER_2_KBITS = 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384
_LAYER_3_KBITS = 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320
_LOW_RATE_KBITS = 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160
_AC3_KBITS = (*_LAYER_3_KBITS, 384, 448, 512, 576, 640)


def is_encoded(head: bytes) -> bool:
    """Formats without a header of their own are also known when the bytes begin in the middle, as a radio's do."""
    return bool(re.match(_MAGIC, head)) or is_mpeg_container(head) or _has_frames(head)


def is_mpeg_container(head: bytes) -> bool:
    """Whether these bytes start a transport stream or a program stream."""
    if re.match(_PROGRAM_STREAM, head):
        return True
    for size in 188, 192:
        for start in range(size):
            # Every packet opens with a G. So might the samples of a steady tone, but a packet's counter changes.
            marks = head[start::size]
            if len(marks) >= 8 and not marks.strip(b"G") and len(set(head[start + 3 :: size])) > 2:
                return True
    return False


def _has_frames(head: bytes) -> bool:
    """Quiet PCM is full of sync words, so each frame must lead to one of its kind, up to the end of `head`."""
    for sync in re.finditer(_FRAME_SYNC, head):
        place, count = sync.start(), 0
        kind = head[place : place + 2]
        while len(header := head[place : place + 6]) == 6 and header[:2] == kind and (size := _frame_size(header)):
            place, count = place + size, count + 1
        if count >= _FRAMES_IN_A_ROW and len(header) < 6:
            return True
    return False


def _frame_size(header: bytes) -> int:
    """Of a frame of AC-3, AAC (ADTS), MP2 or MP3; 0 if the header is not valid."""
    if header[0] == 0x0B:
        return _ac3_frame_size(header)
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    if layer == 4:
        is_valid = version >= 2 and header[2] >> 2 & 15 <= 12
        return int.from_bytes(header[3:6], "big") >> 5 & 0x1FFF if is_valid else 0
    bitrate, rate, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if layer == 1 or version == 1 or bitrate in (0, 15) or rate == 3:
        return 0
    kbits = _LOW_RATE_KBITS if version < 3 else _LAYER_3_KBITS if layer == 3 else _LAYER_2_KBITS
    samples = 576 if layer == 3 and version < 3 else 1152
    return samples * 125 * kbits[bitrate - 1] // (_MPEG_RATES[rate] // {3: 1, 2: 2, 0: 4}[version]) + padding


def _ac3_frame_size(header: bytes) -> int:
    rate, code = header[4] >> 6, header[4] & 63
    if rate == 3 or code >= 2 * len(_AC3_KBITS):
        return 0
    words = 96_000 * _AC3_KBITS[code // 2] // (48_000, 44_100, 32_000)[rate]
    return 2 * (words + (rate == 1) * (code % 2))

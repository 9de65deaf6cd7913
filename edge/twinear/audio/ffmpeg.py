"""Decoding, through the ffmpeg program, the files that libsndfile cannot read."""

import itertools
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from twinear.audio import matroska
from twinear.audio.samples import BLOCK_SAMPLES, Recording
from twinear.audio.signatures import is_mpeg_container
from twinear.errors import AudioError, printable

log = logging.getLogger(__name__)

# Only formats that hold their own audio. Playlists and scripts (hls, dash, concat, sdp, imf) name other files or hosts.
SELF_CONTAINED_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dhav,dsf,dss,dts,dv,eac3,flac,flv,g722,gsm,live_flv,loas,matroska,mov,mp3,"
    "mpc,mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,rm,shn,tak,truehd,tta,voc,w64,wav,wv"
)
NO_AUDIO_TRACK = "does not contain any stream"  # in ffmpeg's words
_AS_TIMED_FLOATS = ("-vn", "-sn", "-dn", "-map_metadata", "-1", "-map_chapters", "-1", "-c:a", "pcm_f32le")
_SHORTEST_GAP_SECONDS = 0.1  # less is a codec's delay, or jitter
_MAX_MISSING_HOURS = 6
_CHECK = "Check that the file plays to its end"


def is_installed() -> bool:
    return shutil.which("ffmpeg") is not None


@contextmanager
def decoded(
    path: Path, head: bytes, *, ignore_length: bool = False, rate: int | None = None
) -> Iterator[Recording | None]:
    """The sound of a file that starts with `head`, timed as a player would; None if ffmpeg finds none in it."""
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(
            _command(path, head, ignore_length, rate), stdout=subprocess.PIPE, stderr=complaints
        ) as ffmpeg,
    ):

        def blocks(first: matroska.Packet) -> Iterator[np.ndarray]:
            yield from _timed_blocks(itertools.chain([first], packets), path)
            if ffmpeg.wait():
                raise AudioError(f"{path}: ffmpeg stopped before the end", _CHECK)
            if complaints.tell():
                log.warning("%s: a part cannot be decoded; reading the rest", printable(str(path)))

        assert ffmpeg.stdout is not None
        try:
            packets = matroska.packets(ffmpeg.stdout)
            if first := next(packets, None):
                yield Recording(first.sample_rate, first.channels, blocks(first))
                return
            ffmpeg.wait()
            complaints.seek(0)
            words = complaints.read(1 << 16).decode(errors="replace")
            if NO_AUDIO_TRACK in words:
                raise AudioError("the file has no sound track", "Record with the microphone on, or leave the file out")
            if "not on whitelist" in words:
                raise AudioError("a playlist, or another format that is not read", "Give the recording itself, as WAV")
            yield None
        finally:
            ffmpeg.kill()


def _command(path: Path, head: bytes, ignore_length: bool, rate: int | None) -> list[str]:
    options = ["-protocol_whitelist", "file", "-format_whitelist", SELF_CONTAINED_FORMATS]
    outputs = [*_AS_TIMED_FLOATS, *(["-ar", str(rate)] if rate else []), "-f", "matroska", "-write_crc32", "0", "-"]
    if ignore_length:
        options += ["-ignore_length", "1"]
    if is_mpeg_container(head):
        # These have no index, and their sound may begin long after the picture.
        options += ["-analyzeduration", "120M", "-probesize", "50M"]
        # ffmpeg would close up gaps of over 10 s, taking them for a clock that was set.
        options += ["-dts_delta_threshold", "3600"]
        # Time starts with the first track in use, so the picture must be in use.
        outputs += ["-map", "0:v:0?", "-map", "0:a:0?", "-c", "copy", "-f", "null", "-"]
    return ["ffmpeg", "-nostdin", "-v", "error", *options, "-i", f"file:{path}", *outputs]


def _timed_blocks(packets: Iterable[matroska.Packet], path: Path) -> Iterator[np.ndarray]:
    """Silence stands in for what is missing.

    ffmpeg's `aresample` could add it, but holds a whole gap in memory, and starts over when the format changes.
    """
    frames, missing_seconds, waiting = 0, 0.0, bytearray()
    for rate, channels, seconds, pcm in packets:
        gap = round(seconds * rate) - frames
        is_late = gap > _SHORTEST_GAP_SECONDS * rate
        if waiting and (is_late or len(waiting) >= 4 * BLOCK_SAMPLES):
            yield np.frombuffer(waiting, "<f4").reshape(-1, channels)
            waiting = bytearray()
        if is_late:
            if (missing_seconds := missing_seconds + gap / rate) > _MAX_MISSING_HOURS * 3600:
                raise AudioError(
                    f"{path}: by its clock, over {_MAX_MISSING_HOURS} hours of its audio are missing",
                    "To read it without the gaps, convert it: ffmpeg -i FILE OUT.wav",
                )
            step = BLOCK_SAMPLES // channels
            yield from (np.zeros((min(step, gap - done), channels), np.float32) for done in range(0, gap, step))
            frames += gap
        waiting += pcm
        frames += len(pcm) // (4 * channels)
    if waiting:
        yield np.frombuffer(waiting, "<f4").reshape(-1, channels)
    if missing_seconds:
        log.warning("%s: %.1f s of audio are missing; reading them as silence", printable(str(path)), missing_seconds)

"""Decoding, through the ffmpeg program, the files that libsndfile cannot read."""

import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twinear.errors import AudioError, printable

log = logging.getLogger(__name__)
# The lists keep a playlist under an audio name from opening other files or the network.
_ALLOWED = ("-protocol_whitelist", "file", "-format_whitelist", "mov,aac,amr,matroska,asf,wav,mp3,flac,ogg,caf,au")
_AS_FLOAT_STREAM = ("-vn", "-map_metadata", "-1", "-c:a", "pcm_f32be", "-f", "au", "-")  # AU has no size limit


def is_installed() -> bool:
    return shutil.which("ffmpeg") is not None


@contextmanager
def decoded(path: Path) -> Iterator[int]:
    """A pipe of the file's sound, to be read to its end."""
    command = ["ffmpeg", "-nostdin", "-v", "error", *_ALLOWED, "-i", f"file:{path}", *_AS_FLOAT_STREAM]
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints) as ffmpeg,
    ):
        assert ffmpeg.stdout is not None
        try:
            yield ffmpeg.stdout.fileno()
            ffmpeg.stdout.close()
            if ffmpeg.wait():
                raise AudioError(f"{path}: ffmpeg stopped before the end", "Check that the file plays to its end")
        finally:
            ffmpeg.kill()
        if complaints.tell():
            log.warning("%s: a part cannot be decoded; reading the rest", printable(str(path)))
